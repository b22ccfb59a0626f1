"""Train a model on one part of a log, and rank the whole catalogue for the rest."""

import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import asdict

from tidefeed.errors import InputError
from tidefeed.intervals import estimate
from tidefeed.models.trained import (
    MODELS,
    Budget,
    Corpus,
    Fitted,
    ModelOptions,
    Progress,
    Score,
    Weights,
    reader_of,
)
from tidefeed.models.trained.corpus import NEGATIVE_ACTIONS, Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.options import GradientOptions
from tidefeed.models.trained.ranking import MOST_PROBES, Scorer, top_items
from tidefeed.models.trained.trainer import fit, scoring
from tidefeed.replay.dataset import Dataset

K = 10
BASELINE = "popular"
TRAINING_SHARE = 0.8  # of a split by time
VALIDATION_SHARE = 0.05
TO_CONVERGENCE = Budget(seconds=math.inf, megabytes=math.inf)
SplitName = Literal["last", "time", "flat"]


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
    popularity: float  # the listed items' events, as a share of those in `popular`'s lists
    rmse: float | None  # of the tests' ratings, from a model that predicts them
    item_mean_rmse: float | None
    steps: int
    seconds: float
    device: str | None


class Prediction(Struct):
    user_id: str
    items: list[str]


class Trial:
    """One split of a log, on which any number of models are tested."""

    def __init__(self, dataset: Dataset, split_name: SplitName) -> None:
        self._dataset, self._split_name = dataset, split_name
        self._split = split = SPLITS[split_name](dataset.corpus)
        if not len(split.tests):
            raise InputError(
                f"nothing to test on: among {len(dataset.corpus):,} interactions, --split "
                f"{split_name} finds no user who goes on to an item that is new to them"
            )
        self._counts = _counts(split.known)
        self._popular = _lists(split, lambda places: np.zeros((len(places), len(self._counts) - 1)))

    def evaluate(
        self,
        model: str,
        options: ModelOptions | None,
        conformity: float = 1.0,
        progress: Callable[[Progress], None] | None = None,
    ) -> tuple[Evaluation, Iterator[Prediction]]:
        split, ids = self._split, self._dataset
        fitted = None if model == BASELINE else train(model, split, options, progress)
        lists = model_lists(fitted.weights, split, conformity) if fitted else self._popular
        own, most = (self._counts[np.concatenate(one)].sum() for one in (lists, self._popular))
        report = Evaluation(
            **asdict(accuracy(split, lists)),
            model=model,
            split=self._split_name,
            tests=len(split.tests),
            items=split.known.item_count,
            popular=accuracy(split, self._popular),
            popularity=float(own / max(most, 1)),
            rmse=model_rmse(fitted.weights, split) if fitted else None,
            item_mean_rmse=item_mean_rmse(split),
            steps=fitted.steps if fitted else 0,
            seconds=fitted.seconds if fitted else 0.0,
            device=fitted.device if fitted else None,
        )
        return report, predictions(ids, split, lists)


def predictions(dataset: Dataset, split: Split, lists: list[Array]) -> Iterator[Prediction]:
    for user, items in zip(split.histories.users[split.tests], lists, strict=True):
        yield Prediction(dataset.user_ids[user], [dataset.item_ids[item] for item in items])


def train(
    model: str,
    split: Split,
    options: ModelOptions | None = None,
    progress: Callable[[Progress], None] | None = None,
    budget: Budget = TO_CONVERGENCE,
) -> Fitted:
    """A model that is solved in one call has no early stop, so it learns from those rows too."""
    stops_early = issubclass(MODELS[model].options, GradientOptions)
    held = split.holdout_from if stops_early else len(split.known)
    return fit(model, split.known, held, budget, progress=progress, options=options)


def split_last(corpus: Corpus) -> Split:
    """Test on each user's last new item."""
    histories = Histories(corpus)
    tests = _last_of_each_user(histories, histories.wanted & histories.has_past)
    return _split_users(histories, ~_from_onwards(histories, tests), tests)


def split_flat(corpus: Corpus, seed: int = 0) -> Split:
    """Test on a draw from each user's last fifth, in which popular items are no more common."""
    histories = Histories(corpus)
    lengths = np.bincount(histories.users)[histories.users]
    known = histories.places - histories.starts < np.maximum(TRAINING_SHARE * lengths // 1, 1)
    is_trained = np.isin(histories.items, histories.items[known])
    later = np.flatnonzero(~known & histories.wanted & is_trained)
    counts = np.bincount(histories.items[later])[histories.items[later]]
    return _split_users(
        histories, known, later[np.random.default_rng(seed).random(len(later)) < 1 / counts]
    )


def _split_users(histories: Histories, known: Array, tests: Array) -> Split:
    """For some users, the last new item that is known stops the training."""
    corpus = histories.corpus
    spare = _last_of_each_user(histories, histories.wanted & histories.has_past & known)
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


SPLITS: dict[SplitName, Callable[[Corpus], Split]] = {
    "last": split_last,
    "time": split_time,
    "flat": split_flat,
}


def model_lists(weights: Weights, split: Split, conformity: float = 1.0) -> list[Array]:
    with scoring(weights, split.histories, _catalogue(split), conformity) as scorer:
        return _lists(split, scorer)


def model_rmse(weights: Weights, split: Split) -> float | None:
    if not MODELS[weights.model].reader or not len(places := rated_tests(split)):
        return None
    reader, histories, predicted = reader_of(weights), split.histories, []
    for part in np.array_split(places, 1 + len(places) // MOST_PROBES):
        for place, history in zip(part, histories.before(part, reader.options.length), strict=True):
            if (rating := reader.rate(history, histories.items[place : place + 1])) is None:
                return None
            predicted.append(rating)
    return rmse(split, np.concatenate(predicted))


def item_mean_rmse(split: Split) -> float | None:
    """An item with no rating gets the mean of all."""
    rated, places = split.known.select(split.known.rated), rated_tests(split)
    if not len(rated) or not len(places):
        return None
    items = split.histories.items[places]
    sums, counts = (
        np.bincount(rated.items, one, rated.item_count + 1)[items] for one in (rated.values, None)
    )
    return rmse(split, np.where(counts > 0, sums / counts.clip(1), rated.values.mean()))


def rated_tests(split: Split) -> Array:
    return split.tests.compress(~np.isnan(split.histories.ratings[split.tests]))


def rmse(split: Split, predicted: Array) -> float:
    errors = predicted.astype(float) - split.histories.ratings[rated_tests(split)]
    return math.sqrt(np.square(errors).mean())


def accuracy(split: Split, lists: list[Array]) -> Accuracy:
    pairs = zip(lists, split.histories.items[split.tests], strict=True)
    ranks = [
        1 + np.argmax(items == wanted) if wanted in items else np.inf for items, wanted in pairs
    ]
    score = Score(np.array(ranks, float))
    spread = estimate(score.gains, split.histories.users[split.tests])
    return Accuracy(score.hit_rate, score.ndcg, spread.stderr)


def _last_of_each_user(histories: Histories, eligible: Array) -> Array:
    places = np.flatnonzero(eligible)
    return places.compress(np.diff(histories.users[places], append=-1) != 0)


def _from_onwards(histories: Histories, places: Array) -> Array:
    """A mask of these places and their users' later ones."""
    firsts = np.full(len(histories.places), len(histories.places))
    firsts[histories.starts[places]] = places
    onwards: Array = histories.places >= firsts[histories.starts]
    return onwards


def _counts(known: Corpus) -> Array:
    items = known.items[~np.isin(known.actions, NEGATIVE_ACTIONS)]
    return np.bincount(items, minlength=known.item_count + 1)


def _catalogue(split: Split) -> Array:
    """The most popular first, so those fill a list where a model has nothing to say."""
    return 1 + np.argsort(-_counts(split.known)[1:], kind="stable")


def _lists(split: Split, scorer: Scorer) -> list[Array]:
    return list(top_items(split.histories, split.tests, _catalogue(split), scorer, K))
