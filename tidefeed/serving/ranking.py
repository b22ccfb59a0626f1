"""The stages that the trained models take part in: their candidates, and the scores."""

from typing import NamedTuple

import numpy as np

from tidefeed.config import Placement
from tidefeed.config.placements import ONLINE_SOURCES
from tidefeed.models import nomination, stages
from tidefeed.models.kernels import Array
from tidefeed.models.online import blend
from tidefeed.models.online.pool import Reach
from tidefeed.models.trained import History, Reading
from tidefeed.models.trained.reader import largest
from tidefeed.serving.scope import Scope
from tidefeed.state import sequence_reader
from tidefeed.state.live_model import LiveModel, history_of
from tidefeed.state.memory import Memory
from tidefeed.state.users import NOBODY

NOMINEES_PER_PLACE, MOST_NOMINEES, MOST_PASSED_OVER = 3, 200, 1000
NEWCOMERS = 8
# With less say than the first, a model is not worth a reading. With less than the second, it could
# not lift an item that no other source has found. The stream goes on testing it all the same.
HEEDED, NOMINATING = 0.05, 0.2
_NO_ITEMS = np.zeros(0, np.int32)
# The learned weights are for a model beside the online ranker. With no such ranker, it has these.
_ALONE = 2 * np.eye(blend.TERMS, dtype=np.float32)[blend.LIFT]


class Opinion(NamedTuple):
    name: str
    model: LiveModel
    weights: Array
    history: History
    reading: Reading | None  # None while it is not heeded


def consult(scope: Scope, reach: Reach, length: int) -> list[Opinion]:
    """Let the trained models read the user's past, and add their candidates to the shortlist."""
    memory, placement, lineup = scope.memory, scope.placement, scope.memory.models
    if not lineup.seats:
        return []
    nomination.recall(memory.work, scope.asker, scope.ties, lineup.past)
    history, opinions = history_of(lineup.past), []
    is_alone, seats = not _has_online_sources(placement), lineup.seats
    most = min(NOMINEES_PER_PLACE * length, MOST_NOMINEES // max(len(seats) // 3, 1))
    for name, (model, weights, number) in seats.items():
        if not placement.uses(name):
            continue
        say, reading = lineup.roster.trust.say(number), None
        has_other_use = name == "stein" or (name == "dice" and placement.conformity != 1)
        if is_alone or has_other_use or say >= HEEDED:
            if (reading := model.read(history, placement.conformity)) is None:
                continue
            # Under a filter the other sources may have found little.
            if is_alone or say >= NOMINATING or len(reach.allowed):
                _nominate(scope, reach, model, reading, most)
        opinions.append(Opinion(name, model, _ALONE if is_alone else weights, history, reading))
    return opinions


def newcomers(scope: Scope, reach: Reach, opinions: list[Opinion]) -> Array:
    """Items with no events yet that `stein` would have exploration try on this user."""
    for name, model, _, _, reading in opinions:
        if name == "stein" and reading and reading.query is not None:
            memory, found = scope.memory, np.empty(NEWCOMERS, np.int32)
            given = model.vectors, model.familiarity, reading.query, found
            return found[: nomination.newcomers(memory.tables, memory.work, reach, *given)]
    return _NO_ITEMS


def rank(scope: Scope, opinions: list[Opinion]) -> None:
    """Fill the sheet's chances for a shortlist that is not empty."""
    memory = scope.memory
    if opinions:
        pool = memory.work[0]["pool"]
        items = pool["item"].take(pool["shortlist"][: pool["candidates"]])
        for name, model, weights, history, reading in opinions:
            # Even unheeded, it has its share of the terms by which the ranker gives way.
            logits = model.score(reading, items) if reading else np.zeros(len(items), np.float32)
            said = history.items, items, logits, model.familiarity
            blend.hear(memory.models.mixings, *said, weights, 0, stages.TRAINED[name])
    stages.rank(memory.tables, memory.work, scope.asker)
    if scope.placement.conformity != 1 and _has_online_sources(scope.placement):
        for opinion in (one for one in opinions if one.name == "dice"):
            _turn_dial(memory, opinion, items)


def versions(scope: Scope) -> list[str]:
    """The model versions that have a say in this list."""
    in_use = scope.memory.models.in_use
    return [version for model, version in in_use.items() if scope.placement.uses(model)]


def warm(memory: Memory) -> None:
    """Compile the kernels that only a trained model calls, on a throwaway memory."""
    lineup, reach, nobody = memory.models, memory.reach(), memory.users.alone(NOBODY)
    row, table, items = np.zeros(1, np.float32), np.zeros((1, 1), np.float32), np.zeros(0, int)
    nomination.recall(memory.work, nobody, memory.users.ties(NOBODY), lineup.past)
    nomination.by_vectors(memory.work, reach, table, row, row, items, 0)
    nomination.in_order(memory.work, reach, items, 0)
    items, terms = items.astype(np.int32), np.zeros((blend.TERMS, blend.LESSON_SIZE), np.float32)
    nomination.newcomers(memory.tables, memory.work, reach, table, row, row, items)
    blend.dots(table, row, items, row)
    lineup.mixings["heard"], lineup.past["candidates"] = 0, 1
    blend.hear(lineup.mixings, items, items, row, row, _ALONE, 0, 0)
    blend.rehearse(lineup.mixings, lineup.past, terms)
    curvature = np.eye(blend.TERMS)
    blend.differentiate(lineup.mixings, lineup.past, terms, curvature[0], curvature, 1.0)
    sequence_reader.warm()


def _has_online_sources(placement: Placement) -> bool:
    return placement.sources is None or any(map(placement.uses, ONLINE_SOURCES))


def _nominate(scope: Scope, reach: Reach, model: LiveModel, reading: Reading, most: int) -> None:
    work = scope.memory.work
    if (query := model.query_of(reading)) is not None:
        items = model.near(query, reach.allowed)
        nomination.by_vectors(work, reach, model.vectors, model.familiarity, query, items, most)
        return
    count = most + min(len(scope.ties) + len(scope.barred), MOST_PASSED_OVER)
    if len(reach.allowed):
        items = np.flatnonzero(reach.allowed)
        items = items[model.reader.knows(items)]
        items = items[largest(np.nan_to_num(model.score(reading, items)), count)]
    else:
        items = model.best(reading, count)
    nomination.in_order(work, reach, items, most)


def _turn_dial(memory: Memory, dice: Opinion, items: Array) -> None:
    """DICE's scores are log odds, so the dial's change to them holds however far it is trusted.

    An item that it does not know counts as its least popular candidate does.
    """
    model, known = dice.model, dice.model.reader.knows(items)
    if known.any() and dice.reading and (usual := model.read(dice.history)):
        plain = model.score(usual, items)
        change = np.nan_to_num(model.score(dice.reading, items) - plain)
        change[~known] = change[known][model.familiarity[items[known]].argmin()]
        chances = memory.work[0]["sheet"]["chances"][: len(items)]
        chances *= np.exp((change - change.max()).clip(-20))
        chances /= chances.sum()
