"""The live forward pass against torch's, and the index."""

import numpy as np
import pytest
from planted import ring

from tidefeed.models import nearest
from tidefeed.models.online.blend import LESSON
from tidefeed.models.trained import Budget, History, SequenceOptions, trainer
from tidefeed.models.trained.histories import Histories
from tidefeed.state.live_model import LiveModel
from tidefeed.training.candidates import equip


@pytest.mark.parametrize("two_tower", [False, True])
@pytest.mark.parametrize("name", ["sasrec", "bert4rec"])
def test_the_live_forward_pass_equals_the_trained_one(name, two_tower):
    rng, users, visits = np.random.default_rng(0), 60, 20
    traits = rng.integers(0, 4, (users, 8)).astype(np.uint16)
    corpus = ring(users, 40, visits, actions=rng.integers(0, 6, users * visits), user_tokens=traits)
    options = SequenceOptions(two_tower=two_tower)
    weights = trainer.fit(name, corpus, len(corpus), Budget(steps=20), options=options).weights
    numbers, places = np.arange(41), np.array([1, 2, 7, 16, 19])  # all of the first user
    with trainer.scoring(weights, Histories(corpus), numbers[1:]) as scorer:
        expected = scorer(places)
    equip(weights, corpus, np.zeros(0, LESSON))
    model = LiveModel(weights)
    for place, logits in zip(places, expected, strict=True):
        # A dislike is no part of the context.
        items = np.append(corpus.items[:place], 40).astype("i4")
        actions = np.append(corpus.actions[:place], 7).astype("u1")
        reading = model.read(History(items, actions, np.full(len(items), np.nan), traits[0]))
        assert model.score(reading, numbers[1:]) == pytest.approx(logits, abs=2e-3)


@pytest.mark.parametrize(("clusters", "spread"), [(100, 0.7), (8, 0.02)])
def test_the_index_reaches_its_recall_on_other_queries_and_takes_new_items(clusters, spread):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(clusters, 63))

    def draw(count):
        drawn = centres[rng.integers(clusters, size=count)] + spread * rng.normal(size=(count, 63))
        return (drawn / np.linalg.norm(drawn, axis=1, keepdims=True)).astype(np.float32)

    vectors = draw(20_001)
    index = nearest.Index(nearest.build(vectors, np.arange(1, 20_001), draw(64)))
    found = [np.isin(np.argsort(-vectors @ one)[:100], index.search(one)) for one in draw(50)]
    assert np.mean(found) >= 0.95
    new = draw(1)
    index.add(new, np.array([30_000]))
    assert 30_000 in index.search(new[0])[: 1 if clusters == 100 else None]
    index.remove(np.array([30_000]))
    assert 30_000 not in index.search(new[0])
