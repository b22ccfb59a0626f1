"""From a JSON object to an event: the mapping that JSON Lines files and source topics share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

from tidefeed.streams.events import Event
from tidefeed.streams.files import rows
from tidefeed.streams.files.fields import EVENT_FIELDS, recognise
from tidefeed.streams.files.options import FileOptions
from tidefeed.streams.files.spellings import TimeReader


class JsonMapping:
    """The keys of interactions are recognised as columns are. Other kinds are as if posted.

    `whole` reads a file from its start. A stream has none, so its dates must be unambiguous.
    """

    def __init__(self, options: FileOptions, whole: Callable[[], Iterable[bytes]] | None = None):
        self._options, self._whole = options, whole
        self._times = TimeReader(options, partial(self._all, "timestamp"))
        self._paths = {name for name in (*options.columns.values(), *options.where) if "." in name}
        self._fields_of = lru_cache(1024)(self._recognise)

    def read(self, document: bytes) -> dict[str, Any]:
        """The object, with each nested path that the options name added as a key."""
        raw = rows.json_object(document)
        for path in self._paths - raw.keys():
            if (value := _follow(raw, path)) is not None:
                raw[path] = value
        return raw

    def passes(self, raw: dict[str, Any]) -> bool:
        return all(raw.get(path) in allowed for path, allowed in self._options.where.items())

    def fields(self, raw: dict[str, Any]) -> dict[str, str]:
        return self._fields_of(tuple(raw))

    def kind(self, raw: dict[str, Any]) -> object:
        key = self.fields(raw).get("kind")
        return self._options.constants.get("kind", key and raw[key])

    def event(self, raw: dict[str, Any]) -> Event:
        options, found = self._options, self.fields(raw)
        if (kind := self.kind(raw)) in rows.INTERACTION_KINDS:
            cells = {field: raw[key] for field, key in found.items() if raw[key] is not None}
            if "user_id" not in found and self._has_users:
                found = {**found, "user_id": ""}  # as in a table, where the cell would be empty
            return rows.interaction(cells | options.constants, found, options, self._times)
        named = {field: raw[key] for field, key in options.columns.items() if key in raw}
        cells = raw | named | options.constants | {"kind": kind}
        if "timestamp" in cells:
            cells["timestamp"] = self._times.read(cells["timestamp"])
        return rows.checked(cells)

    def _recognise(self, keys: tuple[str, ...]) -> dict[str, str]:
        return recognise(keys, EVENT_FIELDS, self._options.columns)

    @cached_property
    def _has_users(self) -> bool:
        return not self._whole or any(user is not None for user in self._all("user_id"))

    def _all(self, field: str) -> Iterator[object]:
        for document in self._whole() if self._whole else ():
            with suppress(rows.RowError):
                raw = self.read(document)
                yield raw.get(self.fields(raw).get(field, ""))


def _follow(value: Any, path: str) -> Any:
    """`a.b.0` is the first element of `b` in `a`."""
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value.get(step)
        else:
            return None
    return value
