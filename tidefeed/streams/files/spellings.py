"""Numbers and times as people and spreadsheets write them. Nothing ambiguous is guessed."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

from tidefeed.errors import InputError
from tidefeed.streams.files.options import FileOptions

# How exports spell an absent value.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "None", "\\N")

_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{thousands}\s']\d{{3}})+|\d+)([{decimal}]\d*)?|[{decimal}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for decimal, thousands in (".,", ",.")
}
_EPOCH = re.compile(r"-?\d+([.,]\d*)?([eE]\+?\d+)?")
# Eight digits that ISO 8601 reads as a date.
COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    r"(?:[a-z]{3,9}, )?(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d{1,2}|[a-z]{3,9})[-/., ]+(\d{1,4})"
    r"(?:(?:T|,? +)(\d{1,2})(:[\d:.,]+)\s*([ap]m)?\s*(Z|UTC|GMT|[-+][\d:]+)?)?",
    re.IGNORECASE,
)
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:n]: month for month, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30)


class AmbiguousError(InputError):
    """A spelling has two readings. It stops the file, since other rows may be misread too."""


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _NUMBERS.values())


def read_number(text: str, decimal: str | None) -> float | None:
    """Read `12.5`, `12,5`, `1,234.5` or `1 234,5`. None if the text is no number."""
    marks = [mark for mark in decimal or ".," if _NUMBERS[mark].fullmatch(text)]
    if len(marks) == 2 and "," in text:
        raise AmbiguousError(
            f"{text!r} may have a decimal comma or a thousands comma:"
            " add --decimal , or --decimal ."
        )
    if not marks:
        return None
    return float(re.sub(rf"[^-+\deE{marks[0]}]", "", text).replace(",", "."))


class TimeReader:
    """Reads one file's times. `all_texts` is called only to tell the day from the month."""

    def __init__(self, options: FileOptions, all_texts: Callable[[], Iterable[object]]) -> None:
        self._format = options.time_format
        self._zone = ZoneInfo(options.timezone)
        self._all_texts = all_texts

    def read(self, given: object) -> object:
        """A number or a zoned datetime, or what was given for validation to judge."""
        if type(given) not in (str, int, float) or not (self._format or type(given) is str):
            return given
        try:
            instant = self._parse(str(given))
        except AmbiguousError:
            raise
        except (ValueError, OverflowError, re.error):
            return given
        if isinstance(instant, datetime) and instant.tzinfo is None:
            return instant.replace(tzinfo=self._zone)
        return instant

    def _parse(self, text: str) -> datetime | float:
        if self._format and "%" in self._format:
            return datetime.strptime(text, self._format)
        if _EPOCH.fullmatch(text) and (self._format or not re.fullmatch(COMPACT_DATE, text)):
            number = float(text.replace(",", "."))
            if self._format == "spreadsheet":
                return _SPREADSHEET_DAY_ZERO + timedelta(days=number)
            return number
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        return datetime.fromisoformat(self._as_iso(text))

    def _as_iso(self, text: str) -> str:
        if not (match := _DATE.fullmatch(text)):
            raise ValueError(text)
        first, _, second, third, hour, rest, half, zone = match.groups("")
        if first.isdecimal() and len(first) == 4:
            year, month, day = first, second, third
        elif first.isalpha() or not (second.isalpha() or self._is_day_first(text)):
            month, day, year = first, second, third
        else:
            day, month, year = first, second, third
        if len(year) == 2:
            year = f"{20 if int(year) < 70 else 19}{year}"
        hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
        date = f"{year}-{_MONTH.get(month.lower(), month):0>2}-{day:0>2}"
        return f"{date}T{hours:02}{rest}{'Z' if zone.isalpha() else zone}"

    def _is_day_first(self, text: str) -> bool:
        if self._format in ("day-first", "month-first"):
            return self._format == "day-first"
        if len(self._orders_seen) != 1:
            raise AmbiguousError(
                f"the day and the month are ambiguous in dates such as {text!r}:"
                " add --time-format day-first or --time-format month-first"
            )
        return "day-first" in self._orders_seen

    @cached_property
    def _orders_seen(self) -> set[str]:
        """A number over 12 is a day, and dates with points always start with the day."""
        orders = set()
        for text in self._all_texts():
            match = _DATE.fullmatch(str(text))
            if match and len(match[1]) <= 2 and (match[1] + match[3]).isdecimal():
                first, second = int(match[1]), int(match[3])
                if second <= 12 and (first > 12 or match[2] == "."):
                    orders.add("day-first")
                elif first <= 12 < second:
                    orders.add("month-first")
        return orders
