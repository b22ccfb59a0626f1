"""Who touched what and when. It lives on disk, so the log may be larger than memory."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from tidefeed.config import Config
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
    SELECT row FROM first_touches
    JOIN (SELECT who, min(row) AS debut FROM first_touches GROUP BY who) USING (who)
    WHERE row >= $start AND row > debut AND wanted
"""
_PICKED = """
    SELECT row FROM (SELECT row, row_number() OVER (ORDER BY row) - 1 AS rank FROM eligible)
    SEMI JOIN picks USING (rank) ORDER BY row
"""
# Each user adds 1 or -1 to one column, both chosen by the user's hash.
_SKETCHES = f"""
    SELECT slot, who % {SKETCH_WIDTH} AS col, sum(1 - 2 * (who >> 63)::INT)::FLOAT AS total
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
            "CREATE TABLE touches (row BIGINT, who UBIGINT, item UBIGINT, wanted BOOL)"
        )
        self.rows = 0

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Activity):
            self._add_touches(entry)
        elif isinstance(entry, Item):
            self._described.add(str(entry.item_id))

    def pick_probes(self, start: int, most: int) -> NDArray[np.int64]:
        """Evenly spaced rows, from `start` on, where a known user wants an item new to them."""
        self._db.execute(_FIRST_TOUCHES)
        self._db.execute(_ELIGIBLE, {"start": start})
        eligible = self._count("eligible")
        self._db.register(
            "picks", {"rank": np.linspace(0, eligible - 1, min(most, eligible)).astype(int)}
        )
        return np.asarray(self._db.execute(_PICKED).fetchnumpy()["row"], np.int64)

    def count_items(self) -> int:
        """Distinct items, touched or described."""
        self._db.register("catalogue", {"item": _hashes(self._described)})
        return self._count("(SELECT item FROM first_touches UNION FROM catalogue)")

    def audiences(self, item_ids: Sequence[str]) -> NDArray[np.float32]:
        """A unit vector per item, or zeros for one that nobody touched.

        They are count sketches: a dot product estimates the cosine of two items' sets of users.
        """
        self._db.register("asked", {"slot": np.arange(len(item_ids)), "item": _hashes(item_ids)})
        slot, column, total = map(np.asarray, self._db.execute(_SKETCHES).fetchnumpy().values())
        sketches = np.zeros((len(item_ids), SKETCH_WIDTH), np.float32)
        sketches[slot, column] = total
        sketches /= np.maximum(np.linalg.norm(sketches, axis=1, keepdims=True), 1)
        return sketches

    def close(self) -> None:
        self._db.close()

    def _add_touches(self, batch: Activity) -> None:
        rows = batch.rows
        columns: dict[str, NDArray[Any]] = {
            "row": np.arange(self.rows, self.rows + len(rows)),
            "who": _hashes(batch.users)[rows["user"]],
            "item": _hashes(batch.items)[rows["item"]],
            "wanted": wanted_rows(batch, self._config),
        }
        touched = rows["position"] == 0
        self._db.register("batch", {name: column[touched] for name, column in columns.items()})
        self._db.execute("INSERT INTO touches FROM batch")
        self.rows += len(rows)

    def _count(self, table: str) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0])


def _hashes(ids: Collection[str]) -> NDArray[np.uint64]:
    return np.fromiter(map(hash_id, ids), np.uint64, len(ids))
