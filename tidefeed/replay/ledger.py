"""Who touched what and when. It lives on disk, so the log may be larger than memory."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from tidefeed.config import Config
from tidefeed.replay.metrics import Catalogue
from tidefeed.replay.systems import wanted_rows
from tidefeed.replay.timeline import Entry
from tidefeed.streams.events import Item
from tidefeed.streams.records import Activity, hash_id

MEMORY_LIMIT = "512MB"
SKETCH_WIDTH = 512

_FIRST_TOUCHES = """
    CREATE TABLE first_touches AS
    SELECT who, item, min(row) AS row, arg_min(wanted, row) AS wanted FROM touches GROUP BY ALL
"""
_ELIGIBLE = """
    CREATE TABLE eligible AS
    SELECT row, who, item FROM first_touches
    JOIN (SELECT who, min(row) AS debut FROM first_touches GROUP BY who) USING (who)
    WHERE row >= $start AND row > debut AND wanted
"""
_PICKED = """
    CREATE TABLE picked AS
    FROM (SELECT *, row_number() OVER (ORDER BY row) - 1 AS rank FROM eligible)
    SEMI JOIN picks USING (rank)
"""
_SEGMENTS = """
    WITH pauses AS (
        SELECT who, row, time - lag(time) OVER (PARTITION BY who ORDER BY row) AS pause
        FROM touches SEMI JOIN picked USING (who)
    ), comebacks AS (SELECT who, min(row) AS comeback FROM pauses WHERE pause > $idle GROUP BY who),
    debuts AS (SELECT item, min(row) AS debut FROM first_touches GROUP BY item)
    SELECT coalesce(comeback <= row, false), debut >= $start
    FROM picked LEFT JOIN comebacks USING (who) JOIN debuts USING (item) ORDER BY row
"""
# Each user adds 1 or -1 to one column, both chosen by the user's hash.
_SKETCHES = f"""
    SELECT slot, who % {SKETCH_WIDTH} AS col, sum(1 - 2 * (who >> 63)::INT)::FLOAT AS total,
        count(*) AS users
    FROM first_touches JOIN asked USING (item) GROUP BY ALL
"""


class Ledger:
    """Takes the whole log through `add`, then `pick_probes` once, then any questions."""

    def __init__(self, path: Path, config: Config) -> None:
        self._config = config
        self._described: set[str] = set()
        self._db = duckdb.connect(path, config={"memory_limit": MEMORY_LIMIT})
        self._db.execute("SET enable_progress_bar = false")
        self._db.execute(
            "CREATE TABLE touches (row BIGINT, time DOUBLE, who UBIGINT, item UBIGINT, wanted BOOL)"
        )
        self.rows = 0

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Activity):
            self._add_touches(entry)
        elif isinstance(entry, Item):
            self._described.add(str(entry.item_id))

    def pick_probes(self, start: int, most: int, seed: int | None) -> NDArray[np.int64]:
        """Rows, from `start` on, where a known user wants an item that is new to them.

        They are evenly spaced, or with a seed, drawn at random.
        """
        self._db.execute(_FIRST_TOUCHES)
        self._db.execute(_ELIGIBLE, {"start": start})
        eligible = self._count("eligible")
        if seed is None:
            ranks = np.linspace(0, eligible - 1, min(most, eligible)).astype(int)
        else:
            ranks = np.random.default_rng(seed).choice(eligible, min(most, eligible), replace=False)
        self._db.register("picks", {"rank": ranks})
        self._db.execute(_PICKED)
        return self._columns("SELECT row FROM picked ORDER BY row")[0]

    def first_time(self) -> float:
        return float(self._columns("SELECT min(time) FROM touches")[0][0])

    def segments(self, start: int) -> dict[str, NDArray[np.bool_]]:
        """Which probes come in a user's first visit, and which are on items new since `start`."""
        idle = self._config.learning.session_minutes * 60
        returning, new_items = self._columns(_SEGMENTS, start=start, idle=idle)
        return {"new_users": ~returning, "returning_users": returning, "new_items": new_items}

    def catalogue(self, item_ids: Sequence[str]) -> Catalogue:
        """What the whole log says of these items."""
        self._db.register("described", {"item": _hashes(self._described)})
        self._db.register("asked", {"slot": np.arange(len(item_ids)), "item": _hashes(item_ids)})
        slot, column, total, users = self._columns(_SKETCHES)
        sketches = np.zeros((len(item_ids), SKETCH_WIDTH), np.float32)
        sketches[slot, column] = total
        sketches /= np.maximum(np.linalg.norm(sketches, axis=1, keepdims=True), 1)
        all_users = self._count("(SELECT DISTINCT who FROM first_touches)")
        return Catalogue(
            size=self._count("(SELECT item FROM first_touches UNION FROM described)"),
            audiences=sketches,
            reach=np.maximum(np.bincount(slot, users, len(item_ids)), 1) / all_users,
        )

    def close(self) -> None:
        self._db.close()

    def _add_touches(self, batch: Activity) -> None:
        rows = batch.rows
        columns: dict[str, NDArray[Any]] = {
            "row": np.arange(self.rows, self.rows + len(rows)),
            "time": rows["time"],
            "who": _hashes(batch.users)[rows["user"]],
            "item": _hashes(batch.items)[rows["item"]],
            "wanted": wanted_rows(batch, self._config),
        }
        touched = rows["position"] == 0
        self._db.register("batch", {name: column[touched] for name, column in columns.items()})
        self._db.execute("INSERT INTO touches FROM batch")
        self.rows += len(rows)

    def _columns(self, query: str, **parameters: float) -> list[NDArray[Any]]:
        return list(map(np.asarray, self._db.execute(query, parameters).fetchnumpy().values()))

    def _count(self, table: str) -> int:
        return int(self._columns(f"SELECT count(*) FROM {table}")[0][0])


def _hashes(ids: Collection[str]) -> NDArray[np.uint64]:
    return np.fromiter(map(hash_id, ids), np.uint64, len(ids))
