"""A stretch of the sorted table as the parts of a log record."""

from typing import Any

import msgspec
import numpy as np

from tidefeed.streams.events import Event, Interaction
from tidefeed.streams.files.workspace import Workspace
from tidefeed.streams.records import Activity, Part, pack

_decode_event = msgspec.json.Decoder(Event).decode
_OPTIONAL = ("event_type", "event_id", "session_id", "slate_id")


def read_parts(workspace: Workspace, stretch: str, arrived: float) -> list[Part]:
    """`stretch` is the `FROM ... WHERE ...` of the rows."""
    counts = ", ".join(f"count({name})" for name in ("document", *_OPTIONAL))
    documents, *used = workspace.run(f"SELECT {counts} {stretch}").fetchone()
    if documents:
        return pack(_events(workspace, stretch), arrived).parts
    names = ["user_id", "item_id", *(name for name, n in zip(_OPTIONAL, used, strict=True) if n)]
    columns = workspace.run(
        f"SELECT {', '.join(names)}, timed, place, coalesce(value, 'nan') AS value {stretch}"
    ).fetchnumpy()
    texts: dict[str, Any] = {name: columns[name].tolist() for name in names}
    activity = Activity.from_columns(
        texts["user_id"],
        texts["item_id"],
        texts.get("event_type", [None]),
        np.where(columns["timed"], columns["place"] / 1e3, arrived),
        values=columns["value"],
        event_ids=texts.get("event_id", ()),
        session_ids=texts.get("session_id", ()),
        slate_ids=texts.get("slate_id", ()),
    )
    return [activity]


def _events(workspace: Workspace, stretch: str) -> list[Event]:
    found = workspace.run(
        f"""SELECT document, user_id, item_id, event_type, CASE WHEN timed THEN place / 1e3 END,
            event_id, session_id, value, slate_id {stretch}"""
    ).fetchall()
    return [_decode_event(row[0]) if row[0] else Interaction(*row[1:]) for row in found]
