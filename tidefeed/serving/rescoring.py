"""The trained ranker's stage: the online ranker's best, scored by a placement's objective."""

from typing import TYPE_CHECKING

import numpy as np

from tidefeed.config import Placement, Ranker
from tidefeed.config.objective import STEPS, objective_of
from tidefeed.config.ranker import MOST_ATTRIBUTES
from tidefeed.errors import ConfigError
from tidefeed.models.kernels import Array
from tidefeed.models.trained.rankers import inputs, scores
from tidefeed.models.trained.rankers.predictor import chained
from tidefeed.models.trained.rankers.slates import Lists
from tidefeed.serving.page import Entry
from tidefeed.serving.scope import Scope, UserScope
from tidefeed.state.impressions.table import WIDEST, Described
from tidefeed.state.live_ranker import LiveRanker
from tidefeed.state.memory import Memory

if TYPE_CHECKING:
    from tidefeed.serving.shortlist import Shortlist

_BLANK = bytes(2 * inputs.INPUTS)  # the inputs of an item that was never heard of
_ABSENT = np.zeros(0)


def check_objective(placement: Placement, settings: Ranker, key: str) -> None:
    """A misspelt name would otherwise be an attribute that is 0 for every item."""
    if placement.objective is None:
        return
    if not settings.model:
        raise ConfigError(f"bad setting: `{key}.objective` needs a `ranker.model`")
    for name in objective_of(placement.objective).attributes:
        if name not in settings.attributes:
            raise ConfigError(
                f"bad setting: {name!r} is none of {', '.join(STEPS)}, nor in "
                f"`ranker.attributes` - at `{key}.objective`"
            )


def describe(scope: Scope, columns: Array) -> tuple[Array, Array]:
    """The items and inputs of some columns of the shortlist, which has been ranked."""
    memory = scope.memory
    amounts = [_amounts(memory, name) for name in memory.notes.settings.ranker.attributes]
    amounts += [_ABSENT] * (MOST_ATTRIBUTES - len(amounts))
    items, rows = np.empty(len(columns), np.int32), np.empty((len(columns), inputs.INPUTS), "<i2")
    counts, arms = memory.tables.counters, memory.tables.arms
    if len(columns):
        inputs.describe(counts, arms, memory.work, scope.ties, tuple(amounts), columns, items, rows)
    return items, rows


def setting_of(scope: Scope) -> Array:
    setting = np.zeros(1, inputs.SETTING)
    inputs.describe_setting(scope.memory.work, scope.ties, setting)
    return setting


def described(scope: Scope, columns: Array) -> Described:
    return Described(setting_of(scope), *describe(scope, columns))


def add_inputs(scope: Scope, entries: list[Entry], columns: Array) -> None:
    if scope.memory.notes.settings.ranker.model and isinstance(scope, UserScope):
        for entry, row in zip(entries, describe(scope, columns)[1], strict=True):
            entry.inputs = row.tobytes()


def slate_inputs(scope: Scope, rows: list[bytes]) -> bytes:
    """What a `Served` row carries for the training table."""
    if not scope.memory.notes.settings.ranker.model:
        return b""
    return setting_of(scope).tobytes() + b"".join([row or _BLANK for row in rows[:WIDEST]])


def ranker_for(scope: Scope) -> LiveRanker | None:
    """None leaves the list to the online ranker."""
    ranker = scope.memory.models.ranker
    if ranker is None or ranker.attributes != scope.memory.notes.settings.ranker.attributes:
        return None
    return ranker if scope.placement.uses(ranker.weights.model) else None


def best_columns(shortlist: "Shortlist", length: int) -> Array:
    """Those that a trained ranker scores, for a list of this length."""
    ranked, scope = shortlist.ranked(), shortlist.scope
    most = max(scope.memory.notes.settings.ranker.rescored, 2 * length)
    return ranked if scope.candidates is not None else ranked[:most]


def rescore(shortlist: "Shortlist", length: int) -> None:
    """Give the best their objective as a score. The others keep their order, below those."""
    scope = shortlist.scope
    if (ranker := ranker_for(scope)) is None or not len(columns := best_columns(shortlist, length)):
        return
    memory, objective = scope.memory, objective_of(scope.placement.objective or STEPS[0])
    setting, items, rows = described(scope, columns)
    lists = Lists(rows[None], items[None], setting["tags"], setting["recalled"])
    rates = chained(ranker.logits(lists, memory.tables.content["vector"], objective.steps)[0])
    names = dict(zip(STEPS, rates.T, strict=False))
    for name in objective.attributes:
        column = _amounts(memory, name)
        amounts = column[items] if len(column) else np.zeros(len(items))
        names[name] = np.where(amounts == amounts, amounts, 0)
    with np.errstate(all="ignore"):
        values = np.array(objective.value(names), float)
    scores.take_over(memory.work, columns, values, rates)


def _amounts(memory: Memory, name: str) -> Array:
    return memory.catalogue.amounts(name) if memory.catalogue.has_amounts(name) else _ABSENT
