"""The slate log: what was served, joined to what was shown and to what users then did."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from typing import BinaryIO, NamedTuple

import msgspec

from tidefeed.config import Config
from tidefeed.experiments.staging import TAKEN, Staging, bit_of
from tidefeed.streams.files.workspace import Workspace
from tidefeed.streams.records import Record, Served

# What counts as each reward, for an item of a slate. An action of positive weight is a click,
# and so is a low rating: the item was opened.
REWARDS = {"clicks": TAKEN, "carts": bit_of("cart"), "purchases": bit_of("purchase")}
_decode = msgspec.msgpack.Decoder(Served).decode

_JOINS = """
CREATE MACRO living(source) AS TABLE
    SELECT * FROM (
        SELECT own.*, coalesce(spans.person, own.usr) AS person
        FROM query_table(source) AS own
        ASOF LEFT JOIN spans ON own.usr = spans.usr AND own.part >= spans.start
    ) WHERE person != 0;

CREATE TABLE slates AS FROM living('served')
    WHERE part IN (SELECT min(part) FROM served GROUP BY slate);

DELETE FROM reported WHERE event != 0 AND rowid NOT IN (
    SELECT min(rowid) FROM reported WHERE event != 0 GROUP BY event, position);
CREATE TABLE deeds AS FROM living('reported');
DROP TABLE reported;

CREATE VIEW offers AS FROM offered JOIN slates USING (part);
CREATE TABLE outcomes AS
    WITH joined AS (
        SELECT offers.part, offers.position, deeds.position AS seen_at, bits,
            deeds.time - offers.time AS delay
        FROM deeds JOIN offers USING (slate, item)
        UNION ALL
        SELECT offers.part, offers.position, deeds.position, bits, deeds.time - offers.time
        FROM (FROM deeds WHERE slate = 0) AS deeds ASOF JOIN offers
            ON deeds.person = offers.person AND deeds.item = offers.item
            AND deeds.time >= offers.time
    )
    SELECT part, position, coalesce(min(seen_at) FILTER (seen_at > 0), 0) AS shown_at,
        coalesce(bit_or(bits) FILTER (seen_at = 0), 0) AS bits
    FROM joined WHERE abs(delay) <= {window} GROUP BY part, position;
"""


class LoggedSlate(NamedTuple):
    served: Served
    person: int  # the same for all of a user's merged ids
    shown_at: list[int]  # for each item, its position in a reported impression, from 1, or 0
    deeds: list[int]  # for each item, the bits of the actions on it

    def rewards(self, reward: str) -> list[bool]:
        return [bool(bits & REWARDS[reward]) for bits in self.deeds]


class SlateLog:
    """Its tables leave out forgotten users, repeated events, and slates that were served again.

    An action or impression joins a slate by `slate_id`, or else joins the latest slate that gave
    that user that item, within the attribution window.
    """

    def __init__(
        self, records: Iterable[Record], config: Config, workspace: Workspace, scratch: BinaryIO
    ) -> None:
        staging = Staging(workspace, config, scratch)
        staging.read(records)
        self.workspace, self._scratch = workspace, scratch
        self.learning, self.phases = staging.settings.learning, list(staging.phases.values())
        workspace.run(_JOINS.format(window=self.learning.attribution_minutes * 60))
        shown = workspace.run("FROM outcomes WHERE shown_at > 0 LIMIT 1").fetchone()
        self.has_impressions = shown is not None

    def __iter__(self) -> Iterator[LoggedSlate]:
        """In the order of the log. Only one pass may be under way at a time."""
        rows = self.workspace.rows("""
            SELECT part, person, position, shown_at, bits
            FROM served LEFT JOIN slates USING (part) LEFT JOIN outcomes USING (part) ORDER BY part
        """)
        self._scratch.seek(0)
        for (_, person), outcomes in groupby(rows, lambda row: row[:2]):
            packed = self._scratch.read(int.from_bytes(self._scratch.read(4)))
            if person is not None:
                served = _decode(packed)
                shown_at, deeds = [0] * len(served.items), [0] * len(served.items)
                for _, _, position, shown, bits in outcomes:
                    if position is not None:
                        shown_at[position], deeds[position] = shown, bits
                yield LoggedSlate(served, person, shown_at, deeds)


@contextmanager
def open_slate_log(records: Iterable[Record], config: Config) -> Iterator[SlateLog]:
    with closing(Workspace()) as workspace, workspace.new_file().open("w+b") as scratch:
        with workspace.reading("the slate log"):
            log = SlateLog(records, config, workspace, scratch)
        yield log
