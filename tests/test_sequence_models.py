"""The backbone's forms, against the forward pass that its docstring states."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import corpus_of, walks
from torch.nn import functional

from tidefeed.models.trained import Budget, SequenceOptions, Weights, item_vectors, layers, tokenise
from tidefeed.models.trained.histories import NOWHERE, Histories
from tidefeed.models.trained.packing import Form, pack
from tidefeed.models.trained.ranking import MOST_RIVALS, Holdout
from tidefeed.models.trained.samplers import NegativeSampler, WindowSampler
from tidefeed.models.trained.sequence import Bert4Rec, SasRec
from tidefeed.models.trained.trainer import fit

SMALL = SequenceOptions(width=32, blocks=1)


def busy_corpus():
    """Users with many repeats, and items and users with all, some or none of their features."""
    rng = np.random.default_rng(0)
    return corpus_of(
        rng.integers(12, size=300),
        rng.integers(1, 31, size=300),
        rng.integers(8, size=300),
        item_tokens=np.array([tokenise("a b c"[: 2 * (n % 4)], range(n % 3)) for n in range(31)]),
        item_embeddings=rng.normal(size=(31, 5)).astype("f4") * (np.arange(31) % 2)[:, None],
        user_tokens=np.array([tokenise(None, range(n)) for n in range(12)]),
    )


def live_context(histories, place, length):
    """The places that the engine's history would hold: a repeat moves its item to the end."""
    latest = {}
    for earlier in range(histories.starts[place], place):
        latest.pop(histories.items[earlier], None)
        latest[histories.items[earlier]] = earlier
    return list(latest.values())[-length:]


def reference_query(weights, user_tokens, vectors, actions):
    arrays, form = weights.arrays, SequenceOptions(**weights.metadata)

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * arrays[f"{name}.weight"] + arrays[f"{name}.bias"]

    def affine(x, name):
        return x @ arrays[f"{name}.weight"].T + arrays[f"{name}.bias"]

    x = [arrays["user_tokens"][t] for t in user_tokens[:8] if t] if form.two_tower else []
    x += list(form.width**0.5 * vectors + arrays["backbone.actions"][actions])
    x = np.array(x + [arrays["backbone.marker"]] * (form.two_tower or weights.model == "bert4rec"))
    gaps = np.subtract.outer(range(len(x)), range(len(x)))
    for b in (f"backbone.blocks.{n}" for n in range(form.blocks)):
        qkv = affine(norm(x, f"{b}.attention_norm"), f"{b}.qkv")
        q, k, v = qkv.reshape(len(x), 3, form.heads, -1).transpose(1, 2, 0, 3)
        s = q @ k.mT / np.sqrt(form.width / form.heads)
        s += arrays[f"{b}.distance_bias"][:, form.length + gaps.clip(-form.length, form.length)]
        shares = np.exp(s) * ((gaps >= 0) | (weights.model == "bert4rec"))
        attended = shares / shares.sum(-1, keepdims=True) @ v
        x = x + affine(np.hstack(attended), f"{b}.out")
        x = x + affine(affine(norm(x, f"{b}.feed_norm"), f"{b}.up").clip(0), f"{b}.down")
    return norm(x[-1], "backbone.norm")


@torch.no_grad()
def random_model(kind, histories, options):
    torch.manual_seed(0)
    model = kind(histories, 0, options).eval()
    for parameter in model.parameters():
        parameter.normal_(0, 0.3)[0] *= len(parameter) < 31
    return model


@pytest.mark.parametrize("two_tower", [False, True])
@pytest.mark.parametrize("kind", [SasRec, Bert4Rec])
@torch.no_grad()
def test_packed_batches_equal_the_stated_pass_over_each_live_context(kind, two_tower):
    corpus, options = busy_corpus(), SequenceOptions(length=5, width=8, two_tower=two_tower)
    histories, items = Histories(corpus), np.arange(31)
    model = random_model(kind, histories, options)
    weights = Weights(kind.__name__.lower(), model.export(), vars(options))
    vectors = item_vectors(weights, items, corpus.item_tokens, corpus.item_embeddings)
    places = np.flatnonzero(histories.has_past)
    for place, scores in zip(places, model.scorer(items[1:])(places), strict=True):
        context = live_context(histories, place, 5)
        tokens = corpus.user_tokens[histories.users[place]]
        read = vectors[histories.items[context]], histories.actions[context]
        expected = vectors[1:] @ reference_query(weights, tokens, *read)
        np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("two_tower", [False, True])
@torch.no_grad()
def test_targets_that_share_a_window_are_predicted_as_if_alone(two_tower):
    histories, options = Histories(busy_corpus()), SequenceOptions(30, width=8, two_tower=two_tower)
    model, items = random_model(SasRec, histories, options), np.arange(1, 31)
    sampler = WindowSampler(histories, histories.wanted & histories.has_past, 30)
    (windows,) = sampler.shared(np.random.default_rng(0), 1000)
    assert windows.asked.sum(axis=1).max() > 3
    packed = pack(histories, windows, Form(30, True, two_tower))
    queries = model._encode(packed, model.items(histories.items[packed.places]))
    alone = model.scorer(items)(windows.places[windows.asked])
    np.testing.assert_allclose(queries @ model.items(items).T, alone, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_pass_asks_for_each_target_once_after_the_end_of_its_live_context(seed):
    histories, asked = Histories(busy_corpus()), []
    targets = histories.wanted & histories.has_past
    for windows in WindowSampler(histories, targets, 4).shared(np.random.default_rng(seed), 20):
        for row, column in zip(*windows.asked.nonzero(), strict=True):
            *before, place = (one for one in windows.places[row, : column + 1] if one != NOWHERE)
            assert before == live_context(histories, place, 4)[-len(before) :] != []
            asked.append(place)
    assert sorted(asked) == np.flatnonzero(targets).tolist()


def test_repeats_and_dislikes_are_no_targets():
    histories = Histories(corpus_of([0] * 5, [1, 2, 1, 3, 4], [0, 0, 4, 7, 1]))
    assert histories.probes(0, 10).tolist() == [1, 4]


def test_little_of_a_batch_is_padding():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(300), rng.geometric(0.15, 300))
    histories = Histories(corpus_of(users, 1 + np.arange(len(users))))
    windows = next(WindowSampler(histories, histories.has_past, 16).shared(rng, 768))
    packed = pack(histories, windows, Form(16, True, False))
    assert len(packed.places) > 0.95 * packed.distances[:, 0].size


def test_log_q_is_each_candidates_chance_to_be_drawn():
    rng, events = np.random.default_rng(0), np.array([1] * 6 + [2] * 3 + [3])
    sampler, drawn, chances = NegativeSampler(np.arange(1, 9), events, 2), np.zeros(9), np.zeros(9)
    for _ in range(2000):
        candidates, log_q = sampler.draw(rng, rng.choice(events, 3))
        drawn[candidates] += 1 / 2000
        chances[candidates] = np.exp(log_q)
    np.testing.assert_allclose(drawn, chances, atol=0.03)
    candidates, log_q = NegativeSampler(np.arange(1, 9), events, 99).draw(rng, events[:3])
    assert (len(candidates), log_q.any()) == (8, False)


def test_the_fused_loss_equals_cross_entropy():
    torch.manual_seed(0)
    inputs = queries, rivals = [torch.randn(size, 4, requires_grad=True) for size in (3, 70)]
    bias, targets = torch.randn(70), torch.tensor([5, 0, 69])
    hidden = torch.tensor([0, 2]), torch.tensor([1, 7])
    logits = (queries @ rivals.T + bias).index_put(hidden, torch.tensor(-torch.inf))
    losses = [
        functional.cross_entropy(functional.pad(logits, (0, 1)), targets),
        layers.softmax_loss(queries, rivals, bias, targets, hidden),
    ]
    torch.testing.assert_close(*((one, torch.autograd.grad(2 * one, inputs)) for one in losses))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    kept = layers.dropout(torch.ones(9999, 7), 0.25, training=True)
    assert (kept == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert kept.mean() == pytest.approx(1, abs=0.02)


def test_a_large_catalogue_is_tested_against_its_latest_items():
    corpus = walks(1 + np.arange(60_000).reshape(-1, 2), item_count=10**6)
    holdout = Holdout(Histories(corpus), 59_000)
    assert holdout.candidates.tolist() == list(range(60_001 - MOST_RIVALS, 60_001))


def test_the_action_changes_the_prediction():
    actions = np.random.default_rng(0).choice([0, 4], 400)
    rows = [[1, 2 + action] for action in actions]
    corpus = walks(rows, actions=np.repeat(actions, 2))
    assert fit("sasrec", corpus, 700, Budget(80), options=SMALL).score.ndcg == 1


@pytest.mark.parametrize("name", ["sasrec", "bert4rec"])
def test_the_two_tower_form_reads_user_features(name):
    groups = np.random.default_rng(0).integers(4, size=300)
    tokens = np.array([tokenise(categories=[group]) for group in groups])
    corpus = walks([[1, 2 + group] for group in groups], user_tokens=tokens)
    options = replace(SMALL, two_tower=True)
    assert fit(name, corpus, 500, Budget(80), options=options).score.ndcg == 1


@pytest.mark.parametrize("content", ["item_tokens", "item_embeddings"])
def test_items_newer_than_training_are_read_and_ranked_by_content(content):
    """Users stay on one of 8 shelves. Held-out users touch only items that have no events."""
    rng, shelves = np.random.default_rng(0), np.arange(105) % 8

    def visits(users, first, depth):
        picks = rng.random((users, depth)).argsort(axis=1)[:, :3]
        return first + rng.integers(8, size=(users, 1)) + 8 * picks

    table = np.eye(8, dtype="f4")[shelves]
    if content == "item_tokens":
        table = np.array([tokenise(f"Thing {n}", [shelf]) for n, shelf in enumerate(shelves)])
    corpus = walks([*visits(400, 1, 10), *visits(40, 81, 3)], item_count=104, **{content: table})
    fitted = fit("sasrec", corpus, 1200, Budget(80), options=SMALL)
    assert np.mean(fitted.score.ranks <= 12) > 0.9  # a shelf has 13 items
    described = {content.removeprefix("item_"): table[[1, 2, 1]]}
    old, other, newest = item_vectors(fitted.weights, np.array([1, 2, 9999]), **described)
    assert newest @ old > newest @ other + 0.3
    assert not item_vectors(fitted.weights, np.array([9999])).any()


def test_tokens_ignore_case_and_punctuation_and_group_like_numbers():
    assert tokenise("Red, red SHOE!").tolist() == tokenise("red shoe").tolist()
    assert tokenise("shoe")[0] != tokenise(None, ["shoe"])[0]
    assert np.count_nonzero(tokenise("红色 鞋", ["a"], {"sizes": [1, 40], "gone": None})) == 6
    cheap, alike, dear = (tokenise(attributes={"price": price})[0] for price in (20, 21.5, 200))
    assert cheap == alike != dear
    assert tokenise("a title", range(64)).all()
    assert tokenise("shoe")[0] == 36700  # saved weights depend on the hash
