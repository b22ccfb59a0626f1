"""Hold some items out of training altogether, and see how well content alone ranks them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict
from scipy.sparse import csr_matrix, hstack

from tidefeed.errors import InputError
from tidefeed.models.trained import Corpus, Fitted, ModelOptions, Progress
from tidefeed.models.trained.content import VOCABULARY, unit
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import NOWHERE, Histories
from tidefeed.models.trained.options import ReadOptions, SteinOptions
from tidefeed.models.trained.ranking import LAST, Scorer, top_items
from tidefeed.models.trained.reader import STRENGTHS, recency_weights
from tidefeed.models.trained.stein_reader import has_content
from tidefeed.models.trained.trainer import scoring
from tidefeed.replay.dataset import Dataset
from tidefeed.replay.evaluation import (
    BASELINE,
    Accuracy,
    K,
    Prediction,
    Split,
    accuracy,
    predictions,
    split_last,
    train,
)

COLD_SHARE, MOST_TESTS = 0.2, 20_000
CONTENT, RANDOM = "content only", "random"


class ColdEvaluation(Accuracy):
    model: str
    split: str
    tests: int
    items: int  # that were held out, and are ranked
    baselines: dict[str, Accuracy]
    steps: int
    seconds: float


class ColdSplit(NamedTuple):
    """A test is a user's first event on a cold item, after an event on a warm one."""

    cold: Array  # item numbers, which are also the candidates
    split: Split  # what is known: the other items' events, and the whole catalogue's content
    contexts: Histories  # of the warm events, and one more for each user to be asked at
    asked: Array  # by place in the whole log, the place in `contexts` with the same warm past


class ColdTrial:
    """Holds out the items of `category`, or else a random fifth of those with content."""

    def __init__(self, dataset: Dataset, category: str | None) -> None:
        self._dataset, self._cold = (
            dataset,
            split_cold(dataset.corpus, _held_out(dataset, category)),
        )
        if not len(self._cold.split.tests):
            raise InputError("nothing to test on: no user goes from another item to a held-out one")
        rng, count = np.random.default_rng(0), len(self._cold.cold)
        self._baselines = {
            CONTENT: self._measure(by_content(self._cold))[0],
            RANDOM: self._measure(lambda places: rng.random((len(places), count)))[0],
        }

    def evaluate(
        self,
        model: str,
        options: ModelOptions | None,
        conformity: float = 1.0,
        progress: Callable[[Progress], None] | None = None,
    ) -> tuple[ColdEvaluation, Iterator[Prediction]]:
        if model == BASELINE:
            raise InputError("with --split cold no item is popular; its baselines are always shown")
        split, ids, baselines = self._cold.split, self._dataset, self._baselines
        fitted = train(model, split, options, progress)
        if isinstance(options, SteinOptions):
            other = replace(options, alignment="proxy" if options.alignment == "none" else "none")
            rival = self._test(train(model, split, other, progress), conformity)[0]
            baselines = {f"stein, alignment={other.alignment}": rival, **baselines}
        measured, lists = self._test(fitted, conformity)
        report = ColdEvaluation(
            **asdict(measured),
            model=model,
            split="cold",
            tests=len(split.tests),
            items=len(self._cold.cold),
            baselines=baselines,
            steps=fitted.steps,
            seconds=fitted.seconds,
        )
        return report, predictions(ids, split, lists)

    def _test(self, fitted: Fitted, conformity: float) -> tuple[Accuracy, list[Array]]:
        with scoring(fitted.weights, self._cold.contexts, self._cold.cold, conformity) as scorer:
            return self._measure(scorer)

    def _measure(self, scorer: Scorer) -> tuple[Accuracy, list[Array]]:
        """An item that the model cannot place is not listed."""
        cold, split, _, asked = self._cold

        def placed(places: Array) -> Array:
            scores = scorer(asked[places])
            return np.where(scores > LAST, scores, -np.inf)

        lists = list(top_items(split.histories, split.tests, cold, placed, K))
        return accuracy(split, lists), lists


def _held_out(dataset: Dataset, category: str | None) -> Array:
    corpus = dataset.corpus
    described = has_content(corpus.item_count + 1, corpus.item_tokens, corpus.item_embeddings)
    if not described.any():
        raise InputError("--split cold needs items with content; give a catalogue with --items")
    if category is None:
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(described))
        return np.sort(shuffled[: math.ceil(COLD_SHARE * len(shuffled))])
    if members := [item for item, names in dataset.categories.items() if category in names]:
        return np.sort(members)
    counts = Counter(name for names in dataset.categories.values() for name in names)
    largest = ", ".join(repr(name) for name, _ in counts.most_common(10)) or "none"
    raise InputError(f"--category: no item is in {category!r}. The largest categories: {largest}")


def split_cold(corpus: Corpus, cold: Array) -> ColdSplit:
    is_warm, whole = ~np.isin(corpus.items, cold), Histories(corpus)
    ends = whole.rows[np.diff(whole.users, append=-1) != 0]
    contexts = Histories(corpus.select(np.r_[np.flatnonzero(is_warm), ends]))
    # The warm events up to a place, and one closing event for each user before its own.
    asked = is_warm[whole.rows].cumsum() + (~whole.has_past).cumsum() - 1
    tests = np.flatnonzero(whole.wanted & ~is_warm[whole.rows])
    tests = tests[contexts.has_past[asked[tests]]]
    tests = tests[np.argsort(whole.rows[tests])]
    tests = tests[np.linspace(0, len(tests) - 1, min(MOST_TESTS, len(tests)), dtype=int)]
    warm = corpus.select(is_warm)
    known, holdout_from = split_last(warm)[:2] if len(tests) else (warm, 0)
    return ColdSplit(cold, Split(known, holdout_from, whole, tests), contexts, asked)


def by_content(split: ColdSplit) -> Scorer:
    """Cosine to the user's recent items, by TF-IDF and any embedding. Nothing is trained."""
    corpus, parts = split.split.known, []
    if (tokens := corpus.item_tokens) is not None:
        rarity = np.log1p(len(tokens) / np.bincount(tokens.ravel()).clip(1))
        values = unit(rarity[tokens] * (tokens > 0))[tokens > 0]
        parts.append(
            csr_matrix(
                (values, (tokens.nonzero()[0], tokens[tokens > 0])), (len(tokens), VOCABULARY)
            )
        )
    if corpus.item_embeddings is not None:
        parts.append(csr_matrix(unit(corpus.item_embeddings)))
    vectors, options = hstack(parts, format="csr"), ReadOptions()
    rivals, histories = vectors[split.cold].T.tocsr(), split.contexts

    def score(places: Array) -> Array:
        contexts = histories.contexts(places, options.length)
        weights = STRENGTHS[histories.actions[contexts]] * recency_weights(options)
        held = contexts != NOWHERE
        cells = weights[held], (held.nonzero()[0], histories.items[contexts[held]])
        scores: Array = (
            csr_matrix(cells, (len(places), vectors.shape[0])) @ vectors @ rivals
        ).toarray()
        return scores

    return score
