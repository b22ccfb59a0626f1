"""What every online model must do, seen through the feature that it gives the ranker."""

import numpy as np
import pytest
from scenes import act, item, shown, tastes

import tidefeed
from tidefeed.models.online import counters, features, pool

MODELS = {
    "counters": features.POPULARITY + counters.STEADY,
    "cohorts": pool.IN_GROUP,
    "bandit": features.REWARD_RATE,
    "neighbours": pool.NEAR_RECENT,
    "sessions": pool.VOTES,
    "factors": features.INTENT,
    "ratings": features.RATING,
    "content": features.CONTENT,
    "ranker": None,
}
pytestmark = pytest.mark.parametrize("model", MODELS)


def planted():
    """Group a is the most visited, best rated and most clicked when shown. User u0 likes it."""
    events = [item(f"{group}{n}", categories=[group]) for group in "abc" for n in range(20)]
    events += [{"kind": "user", "user_id": f"u{user}", "group": user % 4} for user in range(600)]
    for event in tastes("aabc", users=600):
        user, name, when = event["user_id"], event["item_id"], event["timestamp"]
        events.append(shown(user, [name, f"b{when % 20}", f"c{when % 20}"], timestamp=when))
        events.append(act(user, name, "rating", value=5 if name[0] == "a" else 3, timestamp=when))
    return events


def scores(rec, model, user):
    rec.recommend(user, 60, now=0, record=False)
    memory = rec.engine.memory
    found, sheet = memory.work[0]["pool"], memory.work[0]["sheet"]
    numbers = found["item"][found["shortlist"][: found["candidates"]]]
    values = sheet["scores"] if MODELS[model] is None else sheet["features"][MODELS[model]]
    return {memory.catalogue.ids[n]: float(v) for n, v in zip(numbers, values, strict=False)}


def test_empty_and_unknown_input(rec, model):
    assert scores(rec, model, "nobody") == {}
    rec.ingest([item("untouched"), act("u", "touched")])
    for user in "nobody", "u":
        assert np.isfinite(scores(rec, model, user)["untouched"])


def test_it_finds_a_planted_pattern_and_scoring_changes_no_state(rec, model):
    rec.ingest(planted())
    digest, scored = rec.engine.digest(), scores(rec, model, "u0")
    best = sorted(scored, key=scored.get, reverse=True)[:10]
    assert {name[0] for name in best} == {"a"}
    assert scored[best[-1]] > max(value for name, value in scored.items() if name[0] != "a")
    assert rec.engine.digest() == digest


def test_saving_and_restoring_equals_never_stopping(rec, tmp_path, model):
    events = planted()
    rec.ingest(events)
    for half in events[:3000], events[3000:]:
        with tidefeed.Recommender(tmp_path / "restarted") as restarted:
            restarted.ingest(half)
            scored = scores(restarted, model, "u0")
    assert scored == scores(rec, model, "u0")
