"""The slate log as a flat table, with a row for each item served."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from tidefeed.errors import StorageError
from tidefeed.experiments.slate_log import LoggedSlate, SlateLog
from tidefeed.experiments.staging import bit_of
from tidefeed.streams.actions import ACTIONS
from tidefeed.streams.files.workspace import literal

COLUMNS = {
    "slate_id": "VARCHAR",
    "user_id": "VARCHAR",
    "timestamp": "DOUBLE",
    "placement": "VARCHAR",
    "after": "VARCHAR",
    "context": "MAP(VARCHAR, VARCHAR)",
    "variants": "MAP(VARCHAR, VARCHAR)",
    "models": "VARCHAR[]",
    "position": "INTEGER",
    "item_id": "VARCHAR",
    "sources": "VARCHAR[]",
    "score": "DOUBLE",
    "probability": "DOUBLE",
    "pool": "VARCHAR[]",
    "shown": "BOOLEAN",
    "shown_position": "INTEGER",
    "clicked": "BOOLEAN",
    "actions": "VARCHAR[]",
    "features": "FLOAT[]",
}
_BITS = {action: bit_of(action) for action in ACTIONS}


def write_lines(log: SlateLog, out: BinaryIO) -> tuple[int, int]:
    """Write JSON Lines. Returns how many slates and rows there were."""
    encode, slates, count = msgspec.json.Encoder().encode_lines, 0, 0
    for slate in log:
        rows = list(rows_of(slate, log.has_impressions))
        out.write(encode(rows))
        slates, count = slates + 1, count + len(rows)
    return slates, count


def write_file(log: SlateLog, path: Path) -> tuple[int, int]:
    """Parquet if the name says so, and else JSON Lines."""
    workspace = log.workspace
    made = workspace.new_file()
    with workspace.reading("the slate log"):
        with made.open("wb") as out:
            counts = write_lines(log, out)
        if path.suffix.lower() == ".parquet":
            lines, made = made, workspace.new_file()
            workspace.run(f"""
                COPY (FROM read_json({literal(lines)}, format = 'nd', columns = {COLUMNS}))
                TO {literal(made)} (FORMAT parquet, ROW_GROUP_SIZE 50_000)""")
    try:
        shutil.copyfile(made, path)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from None
    return counts


def rows_of(slate: LoggedSlate, has_impressions: bool) -> Iterator[dict[str, Any]]:
    """An empty slate, such as a holdout's, has one row with no item."""
    served = slate.served
    common = dict.fromkeys(COLUMNS) | {
        "slate_id": served.slate_id,
        "user_id": served.user_id,
        "timestamp": served.time,
        "placement": served.placement,
        "after": served.after,
        "context": served.context or {},
        "variants": served.variants,
        "models": served.models,
    }
    if not served.items:
        yield common
        return
    features = np.frombuffer(served.features, "<f4").reshape(len(served.items), -1).tolist()
    pools = dict(enumerate(served.draws.pools if served.draws else ()))
    for index, clicked in enumerate(slate.rewards("clicks")):
        pool = pools.get(index, [served.items[index]]) if pools else None
        yield common | {
            "position": index + 1,
            "item_id": served.items[index],
            "sources": served.sources[index].split(),
            "score": served.scores[index],
            "probability": 1 / len(pool) if pool else None,
            "pool": pool,
            "shown": slate.shown_at[index] > 0 if has_impressions else None,
            "shown_position": slate.shown_at[index] or None,
            "clicked": clicked,
            "actions": [action for action, bit in _BITS.items() if slate.deeds[index] & bit],
            "features": features[index],
        }
