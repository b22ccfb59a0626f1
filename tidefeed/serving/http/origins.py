"""Which web pages may call: the server's own, and those of the configured origins."""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp import web

from tidefeed.config.server import Server
from tidefeed.serving.http.replies import Forbidden

PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Content-Encoding, Last-Event-ID",
    "Access-Control-Allow-Private-Network": "true",
    "Access-Control-Max-Age": "7200",
}
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")  # which browsers leave out


class Origins:
    def __init__(self, settings: Server, has_keys: bool) -> None:
        self._origins = {_USUAL_PORT.sub(r"\1\2", one.lower()) for one in settings.origins}
        self._names = frozenset(map(str.lower, ["localhost", *settings.names]))
        self._has_keys = has_keys

    def admit(self, request: web.BaseRequest, is_public: bool) -> dict[str, str]:
        """Returns the headers that let the calling page read the reply."""
        headers = request.headers
        host, origin = headers.get("Host"), headers.get("Origin")
        # A page can point its own name at this machine and pass for the same origin.
        if not self._has_keys and host is not None and not _is_own(host, self._names):
            raise Forbidden(f"the host {host[:100]!r} is not in `server.names`")
        if origin is None:
            # An image or a link on another site names no origin, and could still open a feed.
            if not is_public and headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
                raise Forbidden("web pages of other sites may not link to this call or embed it")
            return {}
        if origin in self._origins:
            return {
                "Access-Control-Allow-Origin": origin,
                "Access-Control-Expose-Headers": "Retry-After",
                "Vary": "Origin",
            }
        if origin not in (f"http://{host}", f"https://{host}"):
            raise Forbidden(f"the origin {origin[:100]!r} is not in `server.origins`")
        return {}


@lru_cache(maxsize=64)
def _is_own(host: str, names: frozenset[str]) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name not in names:
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
