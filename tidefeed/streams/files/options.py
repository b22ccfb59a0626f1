"""What a user can say about how files are to be read."""

import io
from typing import Any, Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from tidefeed.config import Source
from tidefeed.errors import ConfigError, InputError
from tidefeed.streams.events import MAX_TYPE_LENGTH
from tidefeed.streams.files.fields import EVENT_FIELDS, ITEM_FIELDS, SLATE_FIELDS

CATALOGUE_ITEM_ID = "items.item_id"
TIME_FORMATS = ("day-first", "month-first", "spreadsheet", "epoch")


class FileOptions(Struct, frozen=True, omit_defaults=True):
    columns: dict[str, str] = {}  # field to column; "" leaves the field out
    event_type: str | None = None  # of every row
    event_types: dict[str, str] = {}  # the file's name to the one to use
    timezone: str = "UTC"
    since: float | None = None  # epoch seconds; rows before it are skipped
    time_format: str | None = None  # one of TIME_FORMATS, or a `strptime` pattern
    decimal: Literal[".", ","] | None = None
    header: bool = True
    encoding: str = "utf-8"
    # For JSON alone, where a column may also be a path such as `actor.id`.
    constants: dict[str, Any] = {}  # field to its value in every event
    where: dict[str, list[Any]] = {}  # column to the values that let a row pass

    def __post_init__(self) -> None:
        known = dict.fromkeys([*EVENT_FIELDS, *SLATE_FIELDS, *ITEM_FIELDS, CATALOGUE_ITEM_ID])
        for field in {*self.columns, *self.constants} - {*known}:
            raise InputError(f"--column: {field!r} is no field. The fields: {', '.join(known)}")
        for name in (self.event_type, *self.event_types.values()):
            if name is not None and not 0 < len(name) <= MAX_TYPE_LENGTH:
                raise InputError(f"--event-type: a type has 1 to {MAX_TYPE_LENGTH} characters")
        if self.time_format not in (None, *TIME_FORMATS) and "%" not in str(self.time_format):
            raise InputError(
                f"--time-format takes {', '.join(TIME_FORMATS)} or a pattern such as %d/%m/%Y"
            )
        if self.decimal not in (None, ".", ","):
            raise InputError("--decimal takes a point or a comma")
        try:
            ZoneInfo(self.timezone)
        except (LookupError, ValueError, OSError):
            raise InputError(
                f"--timezone: {self.timezone!r} is not a zone name such as Europe/Berlin"
            ) from None
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(f"--encoding: {self.encoding!r} is not a text encoding") from None


def source_options(source: Source) -> FileOptions:
    """The mapping of a source topic."""
    try:
        return FileOptions(
            columns=source.columns,
            constants=source.constants,
            where={key: v if isinstance(v, list) else [v] for key, v in source.where.items()},
            event_types=source.event_types,
            timezone=source.timezone,
            time_format=source.time_format,
        )
    except InputError as error:
        cause = str(error).removeprefix("--")
        raise ConfigError(f"bad setting: the source {source.topic}: {cause}") from None
