"""The commands, on one log of the simulated shop that is still open for writing."""

import json
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from dpp_users import take
from scenes import act, shown
from typer.testing import CliRunner

from tidefeed import Recommender
from tidefeed.cli import app
from tidefeed.config import load_config
from tidefeed.errors import InputError
from tidefeed.experiments.off_policy import Drawn, judge, randomised
from tidefeed.experiments.origin import open_origin
from tidefeed.experiments.slate_log import open_slate_log
from tidefeed.experiments.understudy import Choice, open_understudy
from tidefeed.replay.closed_loop import serve
from tidefeed.streams.simulator import Shop

CONFIG = {
    "randomise": {"share": 1, "placements": ["default"]},
    "experiments": {
        "[b]worth\x1b": {
            "variants": {"control": {"share": 0.7}, "none": {"share": 0.3, "holdout": True}}
        },
        "makers": {
            "by": "producer",
            "placements": ["cart"],
            "variants": {"control": {"share": 0.5}, "new": {"share": 0.5}},
        },
    },
}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    shop = Shop()
    with Recommender(tmp_path_factory.mktemp("shop"), CONFIG) as recommender:
        recommender.ingest(shop.organic(3000))
        list(serve(recommender, shop, 1, filter={"price": {"lt": 150}}))
        list(serve(recommender, shop, 0.2, placement="cart"))
        yield recommender


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def written(path, text):
    path.write_text(text)
    return path


def test_a_holdout_shows_what_the_lists_are_worth(live, tmp_path):
    worth, makers = run("experiments", "--data", live.folder, "--json")["experiments"]
    assert not worth["sample_ratio"]["mismatch"]
    change = worth["variants"][1]["changes"]["clicks_per_user"]
    assert (change["lift"], change["significant"]) == (-1, True)
    assert len(makers["producers"]) == 10
    group = written(tmp_path / "group", "Alder\r\nBrio\r\n")
    text = run("experiments", "--data", live.folder, "--producers", group)
    assert "Corva" not in text
    assert all(part in text for part in (r"[b]worth\x1b", "incremental purchases", "Alder"))


def test_the_logged_config_is_found_to_change_nothing(live, tmp_path):
    same = written(tmp_path / "same.toml", "")
    verdict = run("off-policy", same, "--data", live.folder, "--json")
    assert (verdict["in_the_same_slot"], verdict["changed_slots"], verdict["caveats"]) == (1, 0, [])
    assert verdict["evaluation"]["changes"]["cross_fitted"]["mean"] == 0


def test_another_config_is_judged_and_one_without_support_is_refused(live, tmp_path):
    near = written(tmp_path / "near.toml", "diversity.kernel = 'off'\nweights.click = 2")
    text = run("off-policy", near, "--data", live.folder, "--reward", "carts")
    assert "carts per slate" in text
    assert "changes 0.0%" not in " ".join(text.split())
    far = written(tmp_path / "far.toml", "placements.default.filter = {category = 'Yoga'}")
    with pytest.raises(InputError, match="no support"):
        run("off-policy", far, "--data", live.folder)


def test_the_replay_serves_with_the_logs_trained_model_while_its_file_is_kept(make, tmp_path):
    text = "training.models = ['item-knn']\nrandomise.share = 1"
    recommender, shop = make(**tomllib.loads(text)), Shop()
    recommender.ingest(shop.organic(3000))
    assert recommender.train().activated
    list(serve(recommender, shop, 0.5))
    command = "off-policy", written(tmp_path / "same.toml", text), "--data", recommender.folder
    verdict = run(*command, "--json")
    assert (verdict["in_the_same_slot"], verdict["caveats"]) == (1, [])
    for file in recommender.folder.glob("models/*.safetensors"):
        file.unlink()
    assert "without a trained model" in run(*command, "--json")["caveats"][0]


def test_a_config_that_only_swaps_the_top_items_is_refused():
    swapper = SimpleNamespace(
        follow=lambda records, drawn: [SimpleNamespace(slate_id="s")],
        choose=lambda served: Choice(picks=["a", "b"], own=["b", "a"]),
    )
    with pytest.raises(InputError, match="mostly reorders"):
        judge({"s": Drawn(1, [["a", "c"], ["b", "d"]], ["a", "d"], 1)}, swapper, [])


def test_a_log_whose_start_is_gone_borrows_the_catalogue(live):
    with (
        open_origin(live.folder, live.config) as origin,
        open_understudy(live.config, live.engine.memory, is_whole=False) as understudy,
    ):
        records = list(origin.records())[2:200]
        drawn = [one.slate_id for r in records for one in r.parts if getattr(one, "draws", None)]
        choices = list(map(understudy.choose, understudy.follow(records, drawn)))
    assert {len(choice.own) for choice in choices} == {3}  # the price filter finds its items
    assert "start is gone" in understudy.caveats.pop()


def test_a_log_that_was_not_randomised_or_was_reordered_is_refused(make):
    def drawn(recommender):
        recommender.ingest([act("other", item) for item in range(40)])
        slate = recommender.recommend("u")
        backwards = [item.item_id for item in reversed(slate.items)]
        recommender.ingest(shown("u", backwards, slate_id=slate.slate_id))
        with (
            open_origin(recommender.folder, recommender.config) as origin,
            open_slate_log(origin.records(), recommender.config) as log,
        ):
            randomised(log, "clicks")

    with pytest.raises(InputError, match="none of the log's 1 slates was randomised"):
        drawn(make())
    with pytest.raises(InputError, match="another order"):
        drawn(make(randomise={"share": 1}))


def test_an_export_can_be_read_back_as_impressions(live, tmp_path):
    path = tmp_path / "slates.parquet"
    assert run("slates", "--data", live.folder, "--out", path, "--json")["slates"] > 500
    as_logged = "--column", "target=probability", "--where", "probability=0.25"
    found = run("off-policy-file", path, *as_logged, "--json")
    assert found["values"]["pi"]["mean"] == found["logged"]["mean"] > 0


def test_the_random_policy_is_estimated_from_a_skewed_log(tmp_path):
    random, rates, chances = np.random.default_rng(0), [0.6, 0.2, 0.1], [0.7, 0.2, 0.1]
    rows = [
        f"{item},{int(random.random() < rates[item])},{chances[item]},ours"
        for item in random.choice(3, 5000, p=chances)
    ]
    lines = ["item_id,click,p,who's", *rows, "9,x,,theirs"]
    path = written(tmp_path / "log[1].csv", "\n".join(lines))
    flags = "--uniform", "--column", "propensity=p", "--where", "who's=ours"
    found = run("off-policy-file", path, *flags, "--json")
    assert all(one["low"] < 0.3 < one["high"] < 0.4 for one in found["values"].values())
    assert "effective sample size" in run("off-policy-file", path, *flags)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("click,propensity\n1,0.5", "no column for `target`.*--uniform"),
        ("click,propensity,target\n1,0.5,1\n1,0,1", "row 2: `propensity` must be above 0"),
        ("click,propensity,target\nnan,0.5,1", "row 1: `reward` must be a number"),
        ('{"click": true, "propensity": 0.5, "target": 2}', "row 1: `target` must be from 0 to 1"),
        ("slate_id,position,click,propensity,target\ns,1,1,1,1\ns,1,1,1,1", "row 2: its slate"),
        ("click,propensity,target\n", "no rows"),
    ],
)
def test_a_bad_file_of_impressions_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        run("off-policy-file", written(tmp_path / "log", text))


def test_a_fitted_kernel_is_printed_as_settings_that_serve(make):
    recommender, shop, random = make(diversity={"kernel": "off"}), Shop(), np.random.default_rng(0)
    recommender.ingest(shop.organic(3000))
    with pytest.raises(InputError, match="too little data"):
        run("fit-dpp", "--data", recommender.folder)
    clicks = []
    for user in range(1200):
        shelf = [f"sku-{n}" for n in random.choice(30, 3, replace=False) * 18 + user % 17 + 1]
        slate = recommender.recommend(user, candidates=[*shelf, "sku-18"], placement="a b")
        ids = np.array([item.item_id for item in slate.items])
        vectors = recommender.engine.vectors(ids.tolist())
        (taken,) = take((1 - vectors @ vectors.T)[None], np.ones((1, 4)), 0.9, 0.8, random)
        clicks += [act(user, item) for item in ids[taken].tolist()]
    recommender.ingest(clicks)
    text = run("fit-dpp", "--data", recommender.folder, "--shown", 4, "--placement", "a b")
    fitted = load_config(tomllib.loads(text)).placement("a b").diversity
    assert (fitted.alpha, fitted.sigma, fitted.window) == pytest.approx((0.9, 0.8, 4), abs=0.2)
