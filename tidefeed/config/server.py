"""The settings of the HTTP server."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from tidefeed.config.fields import Section

KEY_ADVICE = "make one with `openssl rand -hex 32`"
# A token is signed with a key, so whoever holds a token could try out short keys at leisure.
_KEY = re.compile(r"[A-Za-z0-9_+/=~-]{32,256}")
_ORIGIN = re.compile(r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d{1,5})?", re.IGNORECASE)


class Server(Section, frozen=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    names: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    read_keys: tuple[str, ...] = ()
    write_keys: tuple[str, ...] = ()
    admin_keys: tuple[str, ...] = ()
    token_minutes: Annotated[float, Meta(ge=0.1, le=1440)] = 15.0
    pending_megabytes: Annotated[int, Meta(ge=17, le=10**6)] = 64
    busy_seconds: Annotated[float, Meta(gt=0, le=3600)] = 1.0
    open_feeds: Annotated[int, Meta(ge=0, le=10**6)] = 10_000
    heartbeat_seconds: Annotated[float, Meta(ge=0.5, le=3600)] = 15.0
    log_format: Literal["text", "json"] = "text"
    log_calls: bool = False

    def __post_init__(self) -> None:
        for name in ("read_keys", "write_keys", "admin_keys"):
            if not all(map(_KEY.fullmatch, getattr(self, name))):
                raise ValueError(
                    f"each of `{name}` must be 32 to 256 characters of hex or base64; {KEY_ADVICE}"
                )
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(
                    f"`origins` has {origin!r}; give a scheme and a host with no path or wildcard, "
                    "as in 'https://shop.example'"
                )

    def __repr__(self) -> str:
        """Leaves out the keys."""
        return f"Server(host={self.host!r}, port={self.port!r}, ...)"
