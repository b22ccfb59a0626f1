"""A file of impressions with propensities, from any system, as a sample for the estimators."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from tidefeed.errors import InputError
from tidefeed.experiments.estimators import Sample
from tidefeed.streams.files.workspace import Workspace, literal

MOST_SLOTS = 50
FIELDS = {
    "reward": ("reward", "click", "clicked"),
    "propensity": ("propensity", "propensity_score", "probability"),
    "target": ("target", "target_propensity"),
    "item_id": ("item_id",),
    "slate_id": ("slate_id",),
    "position": ("position",),
    "user_id": ("user_id",),
}
_READERS = {
    "parquet": "read_parquet({}, hive_partitioning = false)",
    "json": "read_json({}, format = 'nd', sample_size = -1, hive_partitioning = false)",
    "delimited": "read_csv({}, header = true, all_varchar = true, hive_partitioning = false)",
}
_VALID = {
    "reward": ("isfinite(reward) AND abs(reward) < 1e100", "a number"),
    "propensity": ("propensity BETWEEN 1e-12 AND 1", "above 0 and at most 1"),
    "target": ("target BETWEEN 0 AND 1", "from 0 to 1"),
    "slate_id": ("slate_id IS NOT NULL", "given"),
    "position": ("position IS NOT NULL", "given"),
}


def read_impressions(
    path: Path, named: Mapping[str, str], where: Mapping[str, str], uniform: bool
) -> Sample:
    """Without a `slate_id`, each row stands alone. `uniform` targets an even draw of any item."""
    with closing(Workspace()) as workspace, workspace.reading(path):
        source = workspace.fetch(path, "utf-8")
        workspace.run(
            f"CREATE VIEW file AS FROM {_READERS[source.format].format(literal(source.copy))}"
        )
        columns = [row[0] for row in workspace.run("DESCRIBE file").fetchall()]
        cells = _cells(path, columns, named, uniform)
        tests = [f"{_cell(path, columns, name)} = {literal(text)}" for name, text in where.items()]
        workspace.run(f"""
            CREATE TABLE rows AS SELECT row, {cells}
            FROM (SELECT row_number() OVER () AS row, COLUMNS(*)::VARCHAR FROM file)
                AS cells(row, {", ".join(f"c{index}" for index in range(len(columns)))})
            WHERE {" AND ".join(["true", *tests])}""")
        if uniform:
            workspace.run("UPDATE rows SET target = 1 / (SELECT count(DISTINCT item_id) FROM rows)")
        return _sample(workspace, path)


def _cells(path: Path, columns: list[str], named: Mapping[str, str], uniform: bool) -> str:
    for field in named.keys() - FIELDS.keys():
        raise InputError(f"--column: there is no field {field!r}, only {', '.join(FIELDS)}")
    usual = {field: name for field in FIELDS for name in FIELDS[field][::-1] if name in columns}
    found = {field: _cell(path, columns, name) for field, name in (usual | dict(named)).items()}
    needed = ["reward", "propensity", "item_id" if uniform else "target"]
    for field in needed + ["position"] * ("slate_id" in found):
        if field not in found:
            raise InputError(
                f"{path} has no column for `{field}`; name one with --column {field}=NAME"
                + ", or estimate the random policy with --uniform" * (field == "target")
            )
    if "slate_id" not in found:
        found |= {"slate_id": "row", "position": "1"}
    for field in ("reward", "propensity", "target", "position"):
        cell = found.get(field, "NULL")
        found[field] = f"coalesce(TRY_CAST({cell} AS DOUBLE), TRY_CAST({cell} AS BOOLEAN)::DOUBLE)"
    return ", ".join(f"{found.get(field, 'NULL::VARCHAR')} AS {field}" for field in FIELDS)


def _cell(path: Path, columns: list[str], name: str) -> str:
    if name not in columns:
        raise InputError(f"{path} has no column {name!r}, only {', '.join(columns)[:500]}")
    return f"c{columns.index(name)}"


def _sample(workspace: Workspace, path: Path) -> Sample:
    for field, (test, wanted) in _VALID.items():
        if row := workspace.run(f"SELECT min(row) FROM rows WHERE ({test}) IS NOT true").fetchone()[
            0
        ]:
            raise InputError(f"{path}, row {row}: `{field}` must be {wanted}")
    twice = "SELECT max(row) FROM rows GROUP BY slate_id, position HAVING count(*) > 1 ORDER BY 1"
    if repeat := workspace.run(twice).fetchone():
        raise InputError(f"{path}, row {repeat[0]}: its slate already has an item at that position")
    found = workspace.run("""
        SELECT dense_rank() OVER (ORDER BY slate_id) - 1 AS slate, target / propensity AS ratio,
            dense_rank() OVER (ORDER BY position) - 1 AS slot, reward,
            if(user_id != '', hash(user_id), hash(slate_id, 0)) AS who
        FROM rows""").fetchnumpy()
    if not len(slates := found["slate"]):
        raise InputError(f"{path} has no rows that match")
    if (slots := found["slot"].max() + 1) > MOST_SLOTS:
        raise InputError(f"{path} has {slots:,} positions, and at most {MOST_SLOTS} can be used")
    ratios, people = np.ones((slates.max() + 1, slots)), np.zeros(slates.max() + 1, np.uint64)
    ratios[slates, found["slot"]], people[slates] = found["ratio"], found["who"]
    rewards = np.bincount(slates, found["reward"]).astype(float)
    return Sample(ratios, rewards, np.unique(people, return_inverse=True)[1])
