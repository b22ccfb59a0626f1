"""The log of a process that serves or trains: one line a record, as text or as JSON."""

import json
import logging
import time
from datetime import UTC, datetime

from tidefeed.cli.common import printable

REPEAT_SECONDS = 30.0


class _Lines(logging.Formatter):
    """A record may bring values of its own, as `extra={"fields": {...}}`."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message, fields = record.getMessage(), getattr(record, "fields", {})
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            entry = {"time": when, "level": record.levelname.lower(), "logger": record.name}
            entry |= {"message": message, **fields} | ({"traceback": trace} if trace else {})
            return json.dumps(entry)
        pairs = "".join(f" {name}={value}" for name, value in fields.items())
        # Users' text may be in either, and must not pass for a line of its own.
        lines = [f"{when} {record.levelname} {record.name}: {message}{pairs}", *trace.splitlines()]
        return "\n  ".join(map(printable, lines))


def log_to_stderr(log_format: str = "text") -> None:
    logged_at: dict[tuple[str, int], float] = {}

    def is_news(record: logging.LogRecord) -> bool:
        """The libraries repeat themselves many times a second while a broker is down."""
        if record.name.startswith("tidefeed") or record.exc_info:
            return True
        place, now = (record.pathname, record.lineno), time.monotonic()
        if place in logged_at and now < logged_at[place] + REPEAT_SECONDS:
            return False
        logged_at[place] = now
        return True

    handler = logging.StreamHandler()
    handler.addFilter(is_news)
    handler.setFormatter(_Lines(log_format == "json"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("tidefeed").setLevel(logging.INFO)
