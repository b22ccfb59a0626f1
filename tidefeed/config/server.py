"""The settings of the HTTP server."""

from typing import Annotated

from msgspec import Meta

from tidefeed.config.fields import Section


class Server(Section, frozen=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    names: tuple[str, ...] = ()
    pending_megabytes: Annotated[int, Meta(ge=17, le=10**6)] = 64
