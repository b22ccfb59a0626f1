"""Fit any retrained model within a budget, and score its weights. Torch is imported on need."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import numpy as np

from tidefeed.errors import InputError, TrainingError
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.options import GradientOptions, ModelOptions
from tidefeed.models.trained.plan import NOTHING_TO_LEARN, Budget, Clock, Fitted, Progress
from tidefeed.models.trained.ranking import Holdout, Score, Scorer, reader_scorer
from tidefeed.models.trained.registry import code, kind_of, options_for, reader_of, require_extra
from tidefeed.models.trained.weights import Weights

BYTES_PER_EVENT = 160
EVENTS_PER_SECOND = 40_000  # more could not be passed over even once


def fit(
    name: str,
    corpus: Corpus,
    holdout_from: int,
    budget: Budget | None = None,
    previous: Weights | None = None,
    progress: Callable[[Progress], None] | None = None,
    options: ModelOptions | None = None,
) -> Fitted:
    """Train on the rows before `holdout_from`, and stop early on the rest.

    `previous` is the start if it is the same model in the same form, and learns by gradient
    steps. `progress` is called after each check, and may raise to end the run.
    """
    kind, options = kind_of(name), options or options_for(name)
    require_extra(name, kind.library)
    _require_row(corpus, holdout_from)
    code(kind.trainer)  # importing a library is no part of the budget
    clock = Clock(budget or Budget(), progress)
    events = min(holdout_from, _most_events(corpus, options, clock.budget))
    corpus = corpus.select(slice(holdout_from - events, None))
    if isinstance(options, GradientOptions):
        start = previous if previous and _can_start_from(previous, name, options) else None
        fitted = _descend(name, corpus, events, options, clock, start)
    else:
        fitted = _solve(name, corpus, events, options, clock)
    if not fitted.weights.finite:
        raise TrainingError(f"{name} diverged: its weights are not finite")
    return fitted


def score(weights: Weights, corpus: Corpus, holdout_from: int) -> Score:
    """Rank the rows from `holdout_from`. Any weights meet the same probes and the same rivals."""
    _require_row(corpus, holdout_from)
    if holdout_from == len(corpus):
        return Score(np.empty(0))
    histories = Histories(corpus)
    holdout = Holdout(histories, holdout_from)
    with scoring(weights, histories, holdout.candidates) as scorer:
        return holdout.score(scorer)


@contextmanager
def scoring(
    weights: Weights, histories: Histories, candidates: Array, conformity: float = 1.0
) -> Iterator[Scorer]:
    """A model that has a reader is scored through it, as it is served."""
    kind = kind_of(weights.model)
    if kind.reader:
        yield reader_scorer(reader_of(weights), histories, candidates, conformity)
        return
    import torch

    from tidefeed.models.trained import loop

    with loop.seeded(0):
        model = code(kind.trainer)(histories, 0, options_for(weights.model, weights.metadata))
    model.restore(weights.arrays)
    with torch.no_grad():
        yield model.to(loop.device()).eval().scorer(candidates)


def _descend(
    name: str,
    corpus: Corpus,
    events: int,
    options: GradientOptions,
    clock: Clock,
    start: Weights | None,
) -> Fitted:
    import torch

    from tidefeed.models.trained import loop

    with loop.seeded(options.seed):
        model = code(kind_of(name).trainer)(Histories(corpus), events, options)
        model.restore(start.arrays if start else {})
        arrays = loop.train(model, clock, warm=start is not None)
        if not clock.steps:
            raise TrainingError(NOTHING_TO_LEARN)
        with torch.no_grad():
            weights, ranks = Weights(name, arrays | model.publish(), asdict(options)), model.rank()
    warm = start is not None
    return Fitted(weights, ranks, clock.steps, clock.seconds, events, warm, loop.device())


def _solve(name: str, corpus: Corpus, events: int, options: ModelOptions, clock: Clock) -> Fitted:
    arrays = code(kind_of(name).trainer)(corpus.select(slice(events)), options, clock)
    weights = Weights(name, arrays, asdict(options))
    ranks = score(weights, corpus, events)
    return Fitted(weights, ranks, clock.steps, clock.seconds, events, False, "cpu")


def _require_row(corpus: Corpus, holdout_from: int) -> None:
    if not 0 <= holdout_from <= len(corpus):
        raise InputError(f"holdout_from is {holdout_from} in a corpus of {len(corpus)} rows")


def _can_start_from(previous: Weights, name: str, options: ModelOptions) -> bool:
    if previous.model != name or not previous.finite:
        return False
    return replace(options_for(name, previous.metadata), seed=options.seed) == options


def _most_events(corpus: Corpus, options: ModelOptions, budget: Budget) -> int:
    table_bytes = corpus.item_count * options.bytes_per_item
    room = (budget.megabytes * 2**20 - table_bytes) / BYTES_PER_EVENT
    if room < 1:
        raise TrainingError(
            f"{corpus.item_count:,} items need over {table_bytes / 2**20:,.0f} MB to train on, "
            f"and the budget is {budget.megabytes:,.0f} MB"
        )
    return int(min(room, max(budget.seconds, 1) * EVENTS_PER_SECOND, len(corpus)))
