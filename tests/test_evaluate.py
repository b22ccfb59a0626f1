import json
import math
import re

import numpy as np
import pytest
from planted import corpus_of, critics, ring, walks
from typer.testing import CliRunner

from tidefeed import InputError, TrainingError
from tidefeed.cli import app
from tidefeed.cli.model_options import model_names, model_options
from tidefeed.config import Config, Training
from tidefeed.models.trained import MODELS, tokenise
from tidefeed.replay.dataset import gather
from tidefeed.replay.evaluation import accuracy, split_flat, split_last, split_time
from tidefeed.streams.events import Forget, Impression, Interaction, Item, Merge, User
from tidefeed.streams.records import pack

SMALL = ("--option", "width=16", "--option", "blocks=1")


def evaluate(*arguments):
    return (
        CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False).stdout
    )


def write(path, rows, header="user_id,item_id"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def dataset_of(*events, event_types=None):
    return gather(pack(events, 0).parts, event_types or {})


@pytest.fixture
def letters(tmp_path):
    """Each pair of letters is a user and an item."""
    return write(tmp_path / "letters.csv", ["Aa", "Ab", "Ac", "Ba", "Bb", "Ca", "Cd", "Dc"])


def test_the_figures_are_those_of_the_predictions(tmp_path):
    corpus, out = ring(users=150), tmp_path / "out.jsonl"
    rows = [
        (f"u{user}", f"{item:03}") for user, item in zip(corpus.users, corpus.items, strict=True)
    ]
    log = write(tmp_path / "log.csv", rows, "who,item_id")
    options = ("--column", "user_id=who", "--predictions", out, "--json")
    report = json.loads(evaluate(log, "--model", "sasrec", "--split", "last", *options, *SMALL))
    gains = []
    for line in read_lines(out):
        *earlier, last = (item for user, item in rows if user == line["user_id"])
        assert len(set(line["items"]) - set(earlier)) == 10
        gains.append(1 / math.log2(2 + line["items"].index(last)) if last in line["items"] else 0)
    assert len(gains) == report["tests"] == 150
    assert report["ndcg@10"] == pytest.approx(np.mean(gains))
    assert report["hit@10"] == pytest.approx(np.mean(np.array(gains) > 0))
    assert report["ndcg@10"] > 0.85 > 0.3 > report["popular"]["ndcg@10"]


def test_popular_counts_no_test_event_and_ranks_the_whole_catalogue(letters, tmp_path):
    items = write(tmp_path / "items.csv", [("z", "Unsold")], "item_id,title")
    shown = evaluate(
        letters, "--model", "popular", "--items", items, "--predictions", tmp_path / "p"
    )
    assert read_lines(tmp_path / "p") == [
        {"user_id": "A", "items": ["c", "z", "d"]},
        {"user_id": "B", "items": ["b", "c", "z", "d"]},
        {"user_id": "C", "items": ["b", "c", "z", "d"]},
    ]
    assert "Ranked 5 items for each of 3 tests." in shown
    assert re.search(r"popular +1\.0000 +0\.8102", shown)


def test_a_catalogue_lets_a_model_rank_items_that_it_never_trained_on(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (user, f"{user % 12}-{pick + 4 * (user >= 160)}")
        for user in range(200)
        for pick in rng.permutation(4)[:3]
    ]
    shelved = [(f"{shelf}-{pick}", f"shelf{shelf}") for shelf in range(12) for pick in range(8)]
    log, items = (
        write(tmp_path / "log.csv", rows),
        write(tmp_path / "i.csv", shelved, "item_id,category"),
    )
    options = (
        "--split",
        "time",
        "--json",
        "--model",
        "bert4rec",
        "--option",
        "two_tower=true",
        *SMALL,
    )
    report = json.loads(evaluate(log, "--items", items, *options))
    assert (report["tests"], report["popular"]["hit@10"]) == (80, 0)
    assert report["hit@10"] > 0.8


def test_the_last_split_hides_the_last_new_item_and_all_that_follows():
    split = split_last(corpus_of([0, 1, 0, 0, 0, 0], [1, 5, 2, 2, 1, 3], [0, 0, 0, 4, 4, 7]))
    assert split.histories.items[split.tests].tolist() == [2]
    assert split.known.items.tolist() == [1, 5]


def test_early_stopping_uses_no_test_event():
    corpus = ring()
    last, by_time = split_last(corpus), split_time(corpus)
    assert sorted(last.known.times % 5) == np.repeat([0, 1, 2, 3], 300).tolist()
    assert (last.known.times[last.holdout_from :] % 5).tolist() == [3] * 75
    assert (by_time.holdout_from, len(by_time.known)) == (1140, 1200)
    assert by_time.histories.rows[by_time.tests].tolist() == [n for n in range(1200, 1500) if n % 5]


def test_a_log_is_read_as_the_engine_reads_it():
    corpus, users, items, _ = dataset_of(
        Interaction("visitor", "hat", "Add-To-Cart", event_id="1"),
        Interaction("visitor", "hat", "Add-To-Cart", event_id="1"),
        Impression("ann", ["mug"]),
        Interaction("bob", "hat"),
        Merge("ann", "visitor"),
        Merge("visitor", "ann"),
        Forget("bob"),
        Interaction("bob", "cap", "kauf"),
        event_types={"kauf": "purchase"},
    )
    rows = zip(corpus.users, corpus.items, corpus.actions, strict=True)
    assert [(users[u], items[i], a) for u, i, a in rows] == [("ann", "hat", 3), ("bob", "cap", 4)]
    assert corpus.item_tokens is corpus.item_embeddings is corpus.user_tokens is None


def test_item_and_user_events_become_features():
    corpus, *_ = dataset_of(
        Item("hat", title="Hat", attributes={"red": True, "size": "S"}, embedding=[1, 2]),
        Item("cap"),
        Item("hat", categories=["heads"], attributes={"size": None}),
        User("ann", group="north"),
    )
    assert corpus.item_tokens[1].tolist() == tokenise("Hat", ["heads"], {"red": True}).tolist()
    assert corpus.item_embeddings.tolist() == [[0, 0], [1, 2], [0, 0]]
    assert corpus.user_tokens.tolist() == [tokenise(None, ["north"]).tolist()]
    with pytest.raises(InputError, match="embeddings must be of one length, and have 1 to 2"):
        dataset_of(Item("hat", embedding=[1]), Item("cap", embedding=[1, 2]))


def test_bad_input_names_its_cause(letters, tmp_path):
    for arguments, message in [
        ((letters, "--model", "gru"), "no model. The models: sasrec, bert4rec, .*popular"),
        ((letters, "--option", "length=0"), "length must be a whole number from 1"),
        ((letters, "--predictions", tmp_path / "no" / "p"), "--predictions: cannot write"),
        ((letters, "--option", "depth=2"), "sasrec has no option 'depth'. Its options: seed"),
        ((letters, "--option", "ials.width=8"), "is for none of the models: sasrec"),
        ((letters, "--option", "width"), "--option takes KEY=VALUE"),
        ((letters, "--conformity", "nan"), "--conformity must be from 0 to 100"),
        ((letters, "--model", "slim,ials", "--predictions", tmp_path / "p"), "takes one model"),
        ((letters, "--predictions", letters), "would overwrite the input"),
        ((letters, "--split", "time", "--event-type", "skip"), "nothing to test"),
        ((write(tmp_path / "one.csv", ["Aa", "Aa", "Bb"]),), "nothing to test on: among 3"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(*arguments)


def test_several_models_are_compared_and_ratings_give_an_error(tmp_path):
    corpus = critics()
    rows = zip(corpus.users, corpus.items, 1 + 4 * corpus.ratings, strict=True)
    log = write(tmp_path / "log.csv", rows, "user_id,item_id,rating")
    chosen = log, "--model", "user-knn,slim", "--model", "popular"
    knn, slim, popular = json.loads(evaluate(*chosen, "--json"))["models"]
    known, asked = np.split(1 + 4 * corpus.ratings.reshape(-1, 10), [9], axis=1)
    items = corpus.items.reshape(-1, 10)
    means = [known[items[:, :9] == item].mean() for item in items[:, 9]]
    assert knn["item_mean_rmse"] == pytest.approx(np.sqrt(np.mean((means - asked.ravel()) ** 2)))
    assert knn["rmse"] < 0.3 * knn["item_mean_rmse"]
    assert slim["rmse"] is popular["rmse"] is None
    assert (popular["ndcg@10"], popular["popularity"]) == (slim["popular"]["ndcg@10"], 1)
    shown = evaluate(*chosen)
    assert re.search(rf"user-knn +{knn['hit@10']:.4f} .* {knn['rmse']:.4f}", shown)
    assert re.search(rf"\npopular .*\nitem mean +{knn['item_mean_rmse']:.4f}", shown)


def test_options_come_from_the_settings_and_then_from_the_flags():
    given = {"ials": {"width": 8, "ridge": 2}, "slim": {"l1": 3}}
    settings = Config(training=Training(options=given))
    flags = ["width=16", "dice.width=32", "discrepancy=l1"]
    chosen = model_options(model_names(["ials,slim", "dice"]), flags, settings)
    assert (chosen["ials"].width, chosen["ials"].ridge, chosen["slim"].l1) == (16, 2, 3)
    assert (chosen["dice"].width, chosen["dice"].discrepancy) == (32, "l1")
    assert model_names(["ials", "all"]) == ["ials", *(one for one in MODELS if one != "ials")]


def test_the_flat_split_tests_popular_items_no_more_than_others():
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(1, 301)
    split = split_flat(walks(1 + (rng.exponential(size=(3000, 300)) / chances).argsort()[:, :10]))
    tested = split.histories.items[split.tests]
    assert 0.6 < np.mean(tested <= 150) / np.mean(tested > 150) < 1.5
    assert (split.tests % 10 >= 8).all()
    assert (split.known.times % 10 < 8).all()


def test_a_model_that_cannot_train_is_left_out_of_a_comparison(letters):
    chosen = "--option", "slim.explicit=true", "--json", "--model"
    reports = json.loads(evaluate(letters, *chosen, "slim,item-knn"))["models"]
    assert [one["model"] for one in reports] == ["item-knn"]
    with pytest.raises(TrainingError, match="needs ratings"):
        evaluate(letters, *chosen, "slim")


def test_two_logins_on_one_device_stay_two_users():
    corpus, users, items, *_ = dataset_of(
        Interaction("device", "a"),
        User("device", group="north"),
        Merge("alice", "device"),
        Interaction("bob", "b"),
        Merge("bob", "device"),
        Interaction("device", "c"),
        User("carol", group="south"),
        Forget("carol"),
    )
    rows = [(users[u], items[i]) for u, i in zip(corpus.users, corpus.items, strict=True)]
    assert rows == [("alice", "a"), ("bob", "b"), ("bob", "c")]
    assert [users[one] for one in corpus.user_tokens.any(axis=1).nonzero()[0]] == ["alice"]


def test_the_standard_error_counts_users_and_not_their_tests():
    split = split_time(ring(users=50))
    wanted, users = split.histories.items[split.tests], split.histories.users[split.tests]
    lists = (wanted * (users % 2))[:, None]
    assert accuracy(split, lists).ndcg_stderr == pytest.approx(np.std([0, 1] * 5, ddof=1) / 10**0.5)
