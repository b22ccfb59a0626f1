"""The SQL that reads plain rows, so that they cost no Python.

It only accepts: a row that it is unsure of gets no `place`, and its cells go to `rows.py` as
a JSON `document`. For the rows that it accepts, the two agree.
"""

import time
from collections.abc import Mapping

from tidefeed.errors import InputError
from tidefeed.streams.events import MAX_ID_LENGTH, MAX_TYPE_LENGTH
from tidefeed.streams.files.fields import EVENT_FIELDS, anonymous_prefix, implied_event_type
from tidefeed.streams.files.options import FileOptions
from tidefeed.streams.files.spellings import COMPACT_DATE
from tidefeed.streams.files.tables import Table
from tidefeed.streams.files.workspace import literal
from tidefeed.streams.times import DAY, MICROSECONDS_BELOW, MILLISECONDS_BELOW, SECONDS_BELOW

UNTIMED = 2**62  # a row with no time takes its arrival time, so its place is last
_ISO = r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?%s)"
_TIME_OF_DAY = r"\d\d?:\d\d.*|\d{1,6}"
_ISO_ZONE = r"(Z|[-+](0\d|1[0-4])(:[0-5]\d)?)"


def plain_rows_query(table: Table, found: Mapping[str, str], options: FileOptions) -> str:
    for field, column in found.items():
        if field != "context" and table.is_nested(column):
            raise InputError(f"{table.source.path}: {column!r} is nested, so it cannot be {field}")
    texts = dict.fromkeys(EVENT_FIELDS, "NULL::VARCHAR")
    texts |= {field: table.text(column) for field, column in found.items()}
    if "date" in found:
        texts["timestamp"] = _dated(texts["date"], texts["timestamp"])
    cells = ", ".join(f'{text} AS "{field}"' for field, text in texts.items())
    raw = ", ".join(f"'{field}', \"{field}\"" for field in (*found, "flaw"))
    has_time, milliseconds = _time(table, found.get("timestamp"), options)
    return f"""
        WITH cells AS (SELECT *, {cells} FROM ({table.query})),
        parsed AS (
            SELECT *, {has_time} AS timed, {milliseconds} AS ms, {_value(options)} AS number,
                coalesce(user_id, {literal(anonymous_prefix(found))} || session_id) AS person,
                {_event_type(found, options)} AS action
            FROM cells),
        judged AS (
            SELECT *, flaw IS NULL AND context IS NULL AND coalesce(kind = 'interaction', true)
                AND strlen(person) <= {MAX_ID_LENGTH} AND strlen(item_id) <= {MAX_ID_LENGTH}
                AND {_short("action", MAX_TYPE_LENGTH)} AND {_short("event_id")}
                AND {_short("session_id")} AND {_short("slate_id")}
                AND (value IS NULL OR isfinite(number))
                AND (NOT timed OR ms <= {(time.time() + DAY) * 1e3}) AS plain
            FROM parsed)
        SELECT row, timed, CASE WHEN plain THEN coalesce(ms::BIGINT, {UNTIMED}) END AS place,
            CASE WHEN plain THEN NULL ELSE json_object({raw})::VARCHAR END AS document,
            person AS user_id, item_id, action AS event_type, number AS value,
            event_id, session_id, slate_id
        FROM judged"""


def _dated(date: str, moment: str) -> str:
    return f"""CASE WHEN {moment} IS NULL OR regexp_full_match({moment}, '{_TIME_OF_DAY}')
        THEN nullif(concat_ws(' ', {date}, {moment}), '') ELSE {moment} END"""


def _short(column: str, limit: int = MAX_ID_LENGTH) -> str:
    return f"({column} IS NULL OR strlen({column}) <= {limit})"


def _event_type(found: Mapping[str, str], options: FileOptions) -> str:
    implied = implied_event_type(found)
    stated = f"coalesce(event_type, {literal(implied)})" if implied else "event_type"
    other = literal(options.event_type) if options.event_type else stated
    renamed = " ".join(
        f"WHEN {literal(theirs)} THEN {literal(ours)}"
        for theirs, ours in options.event_types.items()
    )
    return f"CASE {stated} {renamed} ELSE {other} END" if renamed else other


def _value(options: FileOptions) -> str:
    pattern = r"-?\d+" if options.decimal == "," else r"-?\d+(\.\d+)?"
    return f"CASE WHEN regexp_full_match(value, '{pattern}') THEN TRY_CAST(value AS DOUBLE) END"


def _time(table: Table, column: str | None, options: FileOptions) -> tuple[str, str]:
    """SQL for whether the row has a time, and for that time in ms if it is plain."""
    has_time = '"timestamp" IS NOT NULL'
    if column is None or options.time_format not in (None, "epoch"):
        return has_time, "NULL::DOUBLE"
    cell, kind = table.cell(column), table.type_of(column)
    is_utc = options.timezone == "UTC"
    if "INT" in kind and kind != "INTERVAL":
        return f"{cell} IS NOT NULL", _milliseconds(f"{cell}::DOUBLE")
    if kind.endswith("WITH TIME ZONE") or (kind == "TIMESTAMP" and is_utc):
        return f"{cell} IS NOT NULL", _moment(cell)
    iso = _ISO % f"{_ISO_ZONE}?" + "?" if is_utc else _ISO % _ISO_ZONE
    return (
        has_time,
        f"""CASE
        WHEN strlen("timestamp") = 8 AND regexp_full_match("timestamp", '{COMPACT_DATE}') THEN NULL
        WHEN regexp_full_match("timestamp", '[0-9]+([.][0-9]+)?')
            THEN {_milliseconds('TRY_CAST("timestamp" AS DOUBLE)')}
        WHEN regexp_full_match("timestamp", '{iso}')
            THEN {_moment('TRY_CAST("timestamp" AS TIMESTAMPTZ)')} END""",
    )


def _moment(timestamp: str) -> str:
    return _milliseconds(f"least(epoch_us({timestamp}) / 1e6, {SECONDS_BELOW - 1})")


def _milliseconds(number: str) -> str:
    """`times.to_seconds`, step for step, so that both round alike."""
    return f"""round_even(CASE WHEN {number} < 0 THEN NULL
        WHEN {number} < {SECONDS_BELOW} THEN {number} * 1e3
        WHEN {number} < {MILLISECONDS_BELOW} THEN {number}
        WHEN {number} < {MICROSECONDS_BELOW} THEN {number} / 1e3 END, 0)"""
