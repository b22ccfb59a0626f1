"""Train a model on one part of a log, and rank the whole catalogue for the rest."""

import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import asdict

from tidefeed.errors import InputError
from tidefeed.intervals import estimate
from tidefeed.models.trained import MODELS, Budget, Corpus, Options, Progress, Score, Weights
from tidefeed.models.trained.corpus import NEGATIVE_ACTIONS, Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.ranking import MOST_PROBES, Scorer, top_items
from tidefeed.replay.dataset import Dataset

K = 10
BASELINE = "popular"
TRAINING_SHARE = 0.8  # of a split by time
VALIDATION_SHARE = 0.05
TO_CONVERGENCE = Budget(seconds=math.inf, megabytes=math.inf)
SplitName = Literal["last", "time"]


class Split(NamedTuple):
    known: Corpus  # what a model may see: training rows, and then those that stop it early
    holdout_from: int
    histories: Histories  # of the whole log
    tests: Array  # places, in the order of the log


class Accuracy(Struct):
    hit_rate: float = field(name="hit@10")
    ndcg: float = field(name="ndcg@10")
    ndcg_stderr: float | None = field(name="ndcg@10_stderr")


class Evaluation(Accuracy):
    model: str
    split: str
    tests: int
    items: int
    popular: Accuracy
    steps: int
    seconds: float
    device: str | None


class Prediction(Struct):
    user_id: str
    items: list[str]


def require_model(name: str) -> None:
    if name not in (names := [*MODELS, BASELINE]):
        raise InputError(f"--model: {name!r} is no model. The models: {', '.join(names)}")


def evaluate(
    dataset: Dataset,
    model: str,
    split_name: SplitName,
    options: Options,
    progress: Callable[[Progress], None] | None = None,
) -> tuple[Evaluation, Iterator[Prediction]]:
    split = split_last(dataset.corpus) if split_name == "last" else split_time(dataset.corpus)
    if not len(split.tests):
        raise InputError(
            f"nothing to test on: among {len(dataset.corpus):,} interactions, --split "
            f"{split_name} finds no user who goes on to an item that is new to them"
        )
    fitted, lists = None, _lists(split, _popularity(split.known))
    popular = accuracy(split, lists)
    if model != BASELINE:
        from tidefeed.models.trained.trainer import fit

        known, held = split.known, split.holdout_from
        fitted = fit(model, known, held, TO_CONVERGENCE, progress=progress, options=options)
        lists = model_lists(fitted.weights, split)
    report = Evaluation(
        **asdict(accuracy(split, lists)),
        model=model,
        split=split_name,
        tests=len(split.tests),
        items=dataset.corpus.item_count,
        popular=popular,
        steps=fitted.steps if fitted else 0,
        seconds=fitted.seconds if fitted else 0.0,
        device=fitted.device if fitted else None,
    )
    predictions = (
        Prediction(dataset.user_ids[user], [dataset.item_ids[item] for item in items])
        for user, items in zip(split.histories.users[split.tests], lists, strict=True)
    )
    return report, predictions


def split_last(corpus: Corpus) -> Split:
    """Test on each user's last new item. For some users, the one before it stops the training."""
    histories = Histories(corpus)
    eligible = histories.wanted & histories.has_past
    tests = _last_of_each_user(histories, eligible)
    known = ~_from_onwards(histories, tests)
    spare = _last_of_each_user(histories, eligible & known)
    count = min(len(spare), MOST_PROBES, int(VALIDATION_SHARE * len(corpus)))
    validation = _from_onwards(histories, np.random.default_rng(0).permutation(spare)[:count])
    training, held = (np.sort(histories.rows[known & one]) for one in (~validation, validation))
    tests = tests[np.argsort(histories.rows[tests])]
    return Split(corpus.select(np.r_[training, held]), len(training), histories, tests)


def split_time(corpus: Corpus) -> Split:
    """Test on every new item in the last fifth. The rows just before it stop the training."""
    histories, line = Histories(corpus), int(TRAINING_SHARE * len(corpus))
    held = min(int(VALIDATION_SHARE * line), 2 * MOST_PROBES)
    tests = histories.probes(line, len(corpus))
    tests = tests[np.argsort(histories.rows[tests])]
    return Split(corpus.select(slice(line)), line - held, histories, tests)


def model_lists(weights: Weights, split: Split) -> list[Array]:
    from tidefeed.models.trained.trainer import scoring

    with scoring(weights, split.histories, _catalogue(split)) as scorer:
        return _lists(split, scorer)


def accuracy(split: Split, lists: list[Array]) -> Accuracy:
    pairs = zip(lists, split.histories.items[split.tests], strict=True)
    ranks = [
        1 + np.argmax(items == wanted) if wanted in items else np.inf for items, wanted in pairs
    ]
    score = Score(np.array(ranks, float))
    return Accuracy(score.hit_rate, score.ndcg, estimate(score.gains).stderr)


def _last_of_each_user(histories: Histories, eligible: Array) -> Array:
    places = np.flatnonzero(eligible)
    return places.compress(np.diff(histories.users[places], append=-1) != 0)


def _from_onwards(histories: Histories, places: Array) -> Array:
    """A mask of these places and their users' later ones."""
    firsts = np.full(len(histories.places), len(histories.places))
    firsts[histories.starts[places]] = places
    onwards: Array = histories.places >= firsts[histories.starts]
    return onwards


def _popularity(known: Corpus) -> Scorer:
    items = known.items[~np.isin(known.actions, NEGATIVE_ACTIONS)]
    counts = np.bincount(items, minlength=known.item_count + 1)[1:].astype(np.float32)
    return lambda places: np.tile(counts, (len(places), 1))


def _catalogue(split: Split) -> Array:
    return np.arange(1, split.known.item_count + 1)


def _lists(split: Split, scorer: Scorer) -> list[Array]:
    return list(top_items(split.histories, split.tests, _catalogue(split), scorer, K))
