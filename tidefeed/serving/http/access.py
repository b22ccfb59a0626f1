"""Who may do what: API keys with scopes, and the tokens that browsers get for one user."""

import hashlib
import ipaddress
import math
import time
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

import jwt

from tidefeed.config.server import KEY_ADVICE, Server
from tidefeed.errors import ConfigError
from tidefeed.serving.http.replies import Forbidden, Unauthorized
from tidefeed.streams.events import Event, Forget, Impression, Interaction

Scope = Literal["read", "write", "admin"]
EVERY_SCOPE = frozenset[Scope](get_args(Scope))
CLOCK_SLACK = 60.0  # seconds by which a token's signer may be ahead of this machine
_HMAC = "HS256"
# With no keys a token gives nothing that a caller lacks without it, so this need be no secret.
_OPEN_KEY = "a server with no keys signs with this"


class Grant(NamedTuple):
    scopes: frozenset[Scope]
    key: str = _OPEN_KEY  # which signs the tokens that this caller asks for
    user_id: str | None = None  # a token's
    expires_at: float = math.inf

    def __repr__(self) -> str:
        """Leaves out the key."""
        return f"Grant({sorted(self.scopes)}, user_id={self.user_id!r})"

    def require(self, scope: Scope) -> None:
        if scope not in self.scopes:
            raise Forbidden(f"this call needs a key of `server.{scope}_keys`")

    def require_user(self, user_id: object) -> None:
        if self.user_id is not None and user_id != self.user_id:
            raise Forbidden("this token is for another user")

    def require_events(self, events: list[Event]) -> None:
        if self.user_id is None:
            if "admin" not in self.scopes and Forget in set(map(type, events)):
                raise Forbidden("`forget` needs a key of `server.admin_keys`; nothing was kept")
            return
        for event in events:
            if not isinstance(event, Interaction | Impression):
                raise Forbidden("a token posts only interactions and impressions; nothing was kept")
            self.require_user(event.user_id)


NO_GRANT = Grant(frozenset())


class Access:
    def __init__(self, settings: Server) -> None:
        scopes: dict[str, frozenset[Scope]] = {}
        for scope in EVERY_SCOPE:
            for key in getattr(settings, f"{scope}_keys"):
                held = scopes.get(key, frozenset()) | {scope}
                scopes[key] = EVERY_SCOPE if "admin" in held else held
        self.has_keys = bool(scopes)
        if not self.has_keys and not _is_loopback(settings.host):
            raise ConfigError(
                f"others can reach {settings.host}, so it needs API keys: set `server.admin_keys` "
                f"or TIDEFEED_SERVER_ADMIN_KEYS; {KEY_ADVICE}"
            )
        self._token_seconds = settings.token_minutes * 60
        # By digest, so that the time of a look-up says nothing of a key.
        self._keys = {_digest(key): Grant(held, key) for key, held in scopes.items()}
        self._open = Grant(EVERY_SCOPE)
        self._verified = lru_cache(maxsize=4096)(self._verify)

    def grant(self, authorization: str | None, token_in_url: str | None) -> Grant:
        if authorization is not None:
            scheme, _, secret = authorization.partition(" ")
            if scheme.lower() == "bearer":
                return self._keys.get(_digest(secret.strip())) or self._of_token(secret.strip())
        if token_in_url is not None:
            return self._of_token(token_in_url)
        if self.has_keys:
            raise Unauthorized("send a key or token in the header `Authorization: Bearer ...`")
        return self._open

    def issue(self, grant: Grant, user_id: str, seconds: float | None) -> tuple[str, int]:
        """A token and when it expires. Any server that has the grant's key accepts it."""
        expires_at = math.ceil(time.time() + min(seconds or math.inf, self._token_seconds))
        claims = {"sub": user_id, "exp": expires_at}
        return jwt.encode(claims, jwt.Key.load(grant.key, _HMAC), _HMAC), expires_at

    def _of_token(self, token: str) -> Grant:
        if not token.isascii() or token.count(".") != 2:
            raise Unauthorized(
                "the key is unknown, or is in the URL, where only a token may be"
                if self.has_keys
                else "this server has no keys, so send none"
            )
        grant = self._verified(token)
        if (left := grant.expires_at - time.time()) <= 0:
            raise Unauthorized("the token has expired")
        if left > self._token_seconds + CLOCK_SLACK:
            raise Unauthorized("the token lasts longer than `server.token_minutes`")
        return grant

    def _verify(self, token: str) -> Grant:
        for signer in self._keys.values() or [self._open]:
            with suppress(jwt.InvalidTokenError, ValueError, TypeError, OverflowError):
                claims = jwt.decode(
                    token,
                    jwt.Key.load(signer.key, _HMAC),
                    [_HMAC],
                    options={"require": ["sub", "exp"], "verify_exp": False},
                    leeway=CLOCK_SLACK,
                )
                return Grant(
                    signer.scopes - {"admin"}, "", claims["sub"], float(int(claims["exp"]))
                )
        raise Unauthorized("the token is not signed with a key of this server, or lacks a claim")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
