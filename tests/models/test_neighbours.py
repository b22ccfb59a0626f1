"""Item-item neighbours and session kNN, against batch computations."""

from collections import defaultdict

import numpy as np
import pytest
from scenes import START, act, ids

from tidefeed.models.online import neighbours, pool, sessions

ITEMS = 60


@pytest.fixture
def visits(rec):
    """One session for each user, as item numbers."""
    rng = np.random.default_rng(1)
    drawn = [rng.choice(ITEMS, rng.integers(2, 9), replace=False) for _ in range(70)]
    rec.ingest(act(user, int(name)) for user, names in enumerate(drawn) for name in names)
    return [rec.engine.memory.catalogue.known(names) for names in drawn]


def follow_counts(visits, half_life=np.inf):
    after, total = np.zeros((ITEMS + 1, ITEMS + 1)), sum(map(len, visits))
    clock = 0
    for session in visits:
        for place, later in enumerate(session):
            clock += 1
            for distance, earlier in enumerate(session[:place][::-1][: neighbours.WINDOW], 1):
                after[earlier, later] += 0.5 ** ((total - clock) / half_life) / distance
    return after


def stored(rec, direction, half_life):
    memory, matrix = rec.engine.memory, np.zeros((ITEMS + 1, ITEMS + 1))
    for number, row in enumerate(memory.tables.neighbours[: ITEMS + 1]):
        kept = 0.5 ** ((memory.totals["clock"] - row["stamp"]) / half_life)
        matrix[number, row["items"]] = row["counts"][:, direction] * kept
    return matrix


def test_lists_equal_the_exact_batch_counts(rec, visits):
    slow, fast = neighbours.HALF_LIFE, neighbours.SHORT_HALF_LIFE
    assert stored(rec, neighbours.AFTER, slow) == pytest.approx(follow_counts(visits, slow), 1e-4)
    assert stored(rec, neighbours.BEFORE, slow) == pytest.approx(
        follow_counts(visits, slow).T, 1e-4
    )
    assert stored(rec, neighbours.LATELY, fast) == pytest.approx(follow_counts(visits, fast), 1e-4)


def test_counts_survive_being_restamped(rec):
    rec.ingest([act("early", "a"), act("early", "b")])
    rec.ingest(act(user, "filler") for user in range(110_000))
    rec.ingest([act("late", "a"), act("late", "b")])
    expected = 1 + 0.5 ** (110_002 / neighbours.HALF_LIFE)
    assert stored(rec, neighbours.AFTER, neighbours.HALF_LIFE)[1, 2] == pytest.approx(
        expected, 1e-4
    )
    assert stored(rec, neighbours.LATELY, neighbours.SHORT_HALF_LIFE)[1, 2] == pytest.approx(
        1, 1e-4
    )


def test_similar_scores_are_the_shrunk_cosine(rec, visits):
    after, catalogue = follow_counts(visits), rec.engine.memory.catalogue
    sizes = np.sqrt(np.bincount(np.concatenate(visits)) + neighbours.SHRINKAGE)
    cosine = ((after + after.T) / np.outer(sizes, sizes))[1]
    slate = rec.similar(catalogue.ids[1], 5)
    numbers = catalogue.known(ids(slate))
    assert [entry.score for entry in slate.items] == pytest.approx(cosine[numbers], abs=0.011)
    assert cosine[numbers] == pytest.approx(np.sort(cosine)[::-1][:5], abs=0.02)


@pytest.mark.parametrize(
    ("second", "count"),
    [
        ({"timestamp": START + 1800}, 1),
        ({"timestamp": START + 1801}, neighbours.OTHER_SESSION),
        ({"timestamp": START + 9999, "session_id": "s"}, 1),
        ({"timestamp": START + 1, "session_id": "t"}, neighbours.OTHER_SESSION),
    ],
)
def test_a_session_is_its_id_or_ends_after_thirty_idle_minutes(rec, second, count):
    first = {"timestamp": START, "session_id": "s" if "session_id" in second else None}
    rec.ingest([act("u", "a", **first), act("u", "b", **second)])
    assert stored(rec, neighbours.AFTER, neighbours.HALF_LIFE)[1, 2] == pytest.approx(count)


def test_session_votes_equal_a_plain_vsknn(rec, visits):
    recent, expected = [3, 9, 20], defaultdict(float)
    for session in visits:
        if ages := [age for age, number in enumerate(recent) if number in session]:
            vote = sum(1 / (1 + age) for age in ages) / np.sqrt(len(session)) / (1 + ages[0])
            for number in set(session) - set(recent):
                expected[number] += vote
    assert len(visits) < sessions.VOTERS
    memory = rec.engine.memory
    rec.recommend("x", context_items=[memory.catalogue.ids[n] for n in recent[::-1]], record=False)
    found = memory.work[0]["pool"]
    votes = zip(found["item"][: found["found"]], found["evidence"][:, pool.VOTES], strict=False)
    assert {number: vote for number, vote in votes if number and vote} == pytest.approx(expected)
