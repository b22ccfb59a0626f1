"""Items that nobody has touched: Stein path alignment, `--split cold`, and serving them."""

import json

import numpy as np
import pytest
import torch
from planted import clubs, walks
from scenes import START, act, item
from typer.testing import CliRunner

from tidefeed import InputError
from tidefeed.cli import app
from tidefeed.models.trained import (
    TOKENS,
    Budget,
    History,
    options_for,
    reader_of,
    stein_path,
    tokenise,
)
from tidefeed.models.trained.trainer import fit
from tidefeed.replay.cold import split_cold


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_particles_reach_the_target_distribution():
    ends = stein_path.transport(3 + 0.5 * normal(100, 1), lambda points: -points, 400, 0.3)
    assert (ends.mean().item(), ends.var().item()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize("loss_of", [stein_path.path_loss, stein_path.proxy_path_loss])
def test_the_loss_draws_cold_items_to_the_warm_and_leaves_those_alone(loss_of):
    warm, shift = normal(200, 4).requires_grad_(), torch.ones(4, requires_grad=True)
    far, near = (loss_of(normal(200, 4, seed=1) + by, warm) for by in (shift, 0))
    far.backward()
    assert far > 3 * near
    assert (shift.grad > 0).all()
    assert warm.grad is None
    assert loss_of(torch.ones(5, 4), warm).isfinite()
    assert loss_of(torch.ones(1, 4), torch.zeros(9, 4)).isfinite()


def test_supplied_embeddings_place_an_item_newer_than_the_weights():
    embeddings = np.vstack([np.zeros(6), np.eye(6).repeat(10, axis=0)]).astype("f4")
    corpus, options = clubs(item_embeddings=embeddings), options_for("stein", {"width": 16})
    reader = reader_of(fit("stein", corpus, len(corpus), Budget(60), options=options).weights)
    new = reader.embed(np.arange(70, 77), np.zeros((7, TOKENS), "u2"), np.eye(7, 6, dtype="f4"))
    query = reader.read(History(np.array([21, 22]), np.zeros(2, int), np.full(2, np.nan))).query
    assert (new @ query).argmax() == 2
    assert not new[6].any()


@pytest.mark.parametrize(
    ("alignment", "is_learned"), [("proxy", True), ("full", True), ("none", False)]
)
def test_only_alignment_teaches_a_category_that_no_warm_item_has(alignment, is_learned):
    tokens = np.array(
        [tokenise(f"club{(n - 1) // 10 % 6}", ["old" if n <= 60 else "new"]) for n in range(81)]
    )
    corpus, options = (
        clubs(item_count=80, item_tokens=tokens),
        options_for("stein", {"alignment": alignment}),
    )
    weights = fit("stein", corpus, len(corpus), Budget(8), options=options).weights
    assert weights.arrays["items.tokens"][tokens[80, 0]].any() == is_learned
    served = reader_of(weights).embed(np.arange(61, 81), tokens[61:], np.zeros((20, 1)))
    assert served == pytest.approx(weights.arrays["vectors"][61:], abs=1e-5)


def test_a_cold_test_sees_the_warm_past_alone_and_training_sees_no_cold_item():
    split = split_cold(walks([[9, 1, 8, 2], [3, 4, 5, 9], [8, 9, 8, 9]]), np.array([8, 9]))
    tests = split.split.tests
    assert split.split.histories.items[tests].tolist() == [8, 9]
    assert [one.items.tolist() for one in split.contexts.before(split.asked[tests], 9)] == [
        [1],
        [3, 4, 5],
    ]
    assert not np.isin(split.split.known.items, split.cold).any()


def shop():
    """Users keep to one topic, which titles tell. Every fifth item is a record, not a book."""
    corpus = clubs(200, visits=8)
    return [
        *(
            item(n, title=f"topic{(n - 1) // 10}", categories=["book" if n % 5 else "record"])
            for n in range(1, 61)
        ),
        *(
            act(user, n, timestamp=START + row)
            for row, (user, n) in enumerate(
                zip(corpus.users.tolist(), corpus.items.tolist(), strict=True)
            )
        ),
    ]


def evaluate(path, *arguments):
    arguments = ["evaluate", str(path), "--split", "cold", *arguments]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_evaluate_holds_out_a_category_and_shows_the_baselines(tmp_path):
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, shop())))
    report = json.loads(evaluate(path, "--category", "record", "--json"))
    assert (report["model"], report["items"]) == ("stein", 12)
    ndcgs = {name: one["ndcg@10"] for name, one in report["baselines"].items()}
    assert list(ndcgs) == ["stein, alignment=proxy", "content only", "random"]
    assert min(report["ndcg@10"], ndcgs["content only"]) > 0.75 > 0.55 > ndcgs["random"]
    assert "content only" in evaluate(path, "--model", "item-knn")
    with pytest.raises(InputError, match="largest categories: 'book', 'record'"):
        evaluate(path, "--category", "Book")
    path.write_text("\n".join(map(json.dumps, shop()[60:])))
    with pytest.raises(InputError, match="needs items with content"):
        evaluate(path)


def test_an_item_of_a_new_category_is_shown_at_once_to_those_whom_it_suits(make, in_process):
    alone = {"sources": ["stein"], "filter": {"category": "film"}, "diversity": {"kernel": "off"}}
    rec = make(
        training={"models": ["stein"], "steps": 60},
        placements={"new": alone},
        explore={"share": 0.2},
    )
    rec.ingest(shop())
    rec.train()
    rec.ingest(item(f"new{n}", title=f"topic{n % 6}", categories=["film"]) for n in range(90))
    slates = [
        rec.recommend(n, 6, context_items=[1 + n % 60], now=START, record=False)
        for n in range(600, 660)
    ]
    tried = [
        int(entry.item_id[3:]) % 6 == n // 10
        for n, slate in enumerate(slates)
        for entry in slate.items
        if entry.reasons == ["exploring: new, and suits your history (stein)"]
    ]
    assert len(tried) > 15
    assert np.mean(tried) > 0.9
    best = rec.recommend(2, 3, now=START, placement="new").items
    assert [int(entry.item_id[3:]) % 6 for entry in best] == [2, 2, 2]
