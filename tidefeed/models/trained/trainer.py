"""The one trainer: stages of gradient steps within a budget, kept while held-out events agree."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib import import_module
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from tidefeed.errors import InputError, TrainingError
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.model import Model, Stage
from tidefeed.models.trained.plan import MODELS, Budget, Fitted, Options, Progress
from tidefeed.models.trained.ranking import Holdout, Score, Scorer
from tidefeed.models.trained.tables import RowOptimiser, Table
from tidefeed.models.trained.weights import Weights

RATE = 0.003
ROW_RATE = 0.03
WARM_UP_STEPS = 20
# A check follows the first pass to end after the fewest steps, or else the most.
FEWEST_STEPS, MOST_STEPS = 25, 400
BYTES_PER_EVENT = 160
EVENTS_PER_SECOND = 40_000  # more could not be passed over even once
TABLE_COPIES = 3  # in training, the best so far, and the one that replaces it


def fit(
    name: str,
    corpus: Corpus,
    holdout_from: int,
    budget: Budget | None = None,
    previous: Weights | None = None,
    progress: Callable[[Progress], None] | None = None,
    options: Options | None = None,
) -> Fitted:
    """Train on the rows before `holdout_from`, and stop early on the rest.

    `previous` is the start if it is the same model in the same form. `progress` is called after
    each check, and may raise to end the run.
    """
    budget, options, began = budget or Budget(), options or Options(), monotonic()
    _require_row(corpus, holdout_from)
    events = min(holdout_from, _most_events(corpus, options, budget))
    histories = Histories(corpus.select(slice(holdout_from - events, None)))
    start = previous if previous and _can_start_from(previous, name, options) else None
    with torch.random.fork_rng():
        torch.manual_seed(options.seed)
        model = _build(name, histories, options)
        model.restore(start.arrays if start else {})
        run = _Run(model, events, budget, began, progress or (lambda _: None))
        arrays, best = run.train(warm=start is not None)
    weights = Weights(name, arrays, asdict(options))
    if not weights.finite:
        raise TrainingError(f"{name} diverged: its weights are not finite")
    seconds = monotonic() - began
    return Fitted(weights, best, run.steps, seconds, events, start is not None, _device())


def score(weights: Weights, corpus: Corpus, holdout_from: int) -> Score:
    """Rank the rows from `holdout_from`. Any weights meet the same probes and the same rivals."""
    _require_row(corpus, holdout_from)
    histories = Histories(corpus)
    holdout = Holdout(histories, holdout_from)
    with scoring(weights, histories, holdout.candidates) as scorer:
        return holdout.score(scorer)


@contextmanager
def scoring(weights: Weights, histories: Histories, candidates: Array) -> Iterator[Scorer]:
    with torch.random.fork_rng():
        model = _build(weights.model, histories, Options(**weights.metadata))
    model.restore(weights.arrays)
    with torch.no_grad():
        yield model.eval().scorer(candidates)


def _require_row(corpus: Corpus, holdout_from: int) -> None:
    if not 0 <= holdout_from <= len(corpus):
        raise InputError(f"holdout_from is {holdout_from} in a corpus of {len(corpus)} rows")


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _has_fast_bfloat16() -> bool:
    if _device() == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _build(name: str, histories: Histories, options: Options) -> Model:
    if name not in MODELS:
        raise InputError(f"{name!r} is no model. The models: {', '.join(MODELS)}")
    module, kind = MODELS[name]
    build: Callable[..., Model] = getattr(import_module(f"{__package__}.{module}"), kind)
    with torch.device(_device()):
        return build(histories, options)


def _can_start_from(previous: Weights, name: str, options: Options) -> bool:
    same_form = replace(Options(**previous.metadata), seed=options.seed) == options
    return previous.model == name and same_form and previous.finite


def _most_events(corpus: Corpus, options: Options, budget: Budget) -> int:
    table_bytes = TABLE_COPIES * 4 * corpus.item_count * options.width
    room = (budget.megabytes * 2**20 - table_bytes) / BYTES_PER_EVENT
    if room < 1:
        raise TrainingError(
            f"{corpus.item_count:,} items need over {table_bytes / 2**20:,.0f} MB to train on, "
            f"and the budget is {budget.megabytes:,.0f} MB"
        )
    return int(min(room, max(budget.seconds, 1) * EVENTS_PER_SECOND, len(corpus)))


class _Run:
    """One model's training on the first `events` rows of its histories' corpus."""

    def __init__(
        self,
        model: Model,
        events: int,
        budget: Budget,
        began: float,
        report: Callable[[Progress], None],
    ) -> None:
        self.steps = 0
        self._model, self._events, self._budget = model, events, budget
        self._began, self._report, self._device = began, report, _device()
        self._mixed = _has_fast_bfloat16()
        self._rng = np.random.default_rng(model.options.seed)
        self._holdout = Holdout(model.histories, events)
        self._best: dict[str, Array] = {}
        self._best_score = Score(np.empty(0))
        self._dense = [one for one in model.parameters() if not isinstance(one, Table)]
        self._adam = torch.optim.AdamW(self._dense, betas=(0.9, 0.98), fused=True)
        self._rows = RowOptimiser(one for one in model.parameters() if isinstance(one, Table))

    def train(self, warm: bool) -> tuple[dict[str, Array], Score]:
        self._model.prepare(self._model.histories.rows < self._events)
        if warm:
            self._keep_if_better()
        # Whether recent events deserve more weight cannot be told without held-out ones.
        for stage in self._model.stages:
            if stage.recent == 1 or len(self._holdout.places):
                self._train_stage(stage)
        if not self.steps:
            raise TrainingError(
                "nothing to learn from: no user has two different items in the training rows"
            )
        return self._best, self._best_score

    def _train_stage(self, stage: Stage) -> None:
        if self.steps and self._spent() >= stage.until:
            return
        misses = 0
        for loss in self._stretches(stage):
            gained = self._keep_if_better()
            misses = 0 if gained else misses + 1
            self._report(
                Progress(self.steps, self._seconds(), self._spent(), loss, self._best_score)
            )
            if misses == stage.patience or self._spent() >= stage.until:
                break
        self._model.restore(self._best)

    def _stretches(self, stage: Stage) -> Iterator[float]:
        """Take steps without end, and yield the mean loss whenever a check is due."""
        rows = self._model.histories.rows
        chosen = (rows < self._events) & (rows >= self._events * (1 - stage.recent))
        losses: list[Tensor] = []
        while True:
            steps_before = self.steps
            for loss in self._one_pass(chosen, stage):
                losses.append(loss)
                if len(losses) == MOST_STEPS or self._spent() >= stage.until:
                    yield _drain(losses)
            if len(losses) >= FEWEST_STEPS:
                yield _drain(losses)
            if self.steps == steps_before:
                return

    def _one_pass(self, chosen: Array, stage: Stage) -> Iterator[Tensor]:
        batches = self._model.losses(chosen, stage, self._rng)
        while True:
            with torch.autocast(self._device, torch.bfloat16, enabled=self._mixed):
                loss = next(batches, None)
            if loss is None:
                return
            self._step(loss, stage.rate)
            yield loss.detach()

    def _step(self, loss: Tensor, rate: float) -> None:
        self.steps += 1
        rate *= min(self.steps / WARM_UP_STEPS, 1)
        torch.autograd.backward(loss)
        self._adam.param_groups[0]["lr"] = rate * RATE
        self._adam.step()
        self._adam.zero_grad()
        self._rows.step(rate * ROW_RATE)

    def _keep_if_better(self) -> bool:
        """With no held-out probe the latest weights are kept, and a stage lasts its patience."""
        with torch.no_grad():
            score = self._holdout.score(self._model.eval().scorer(self._holdout.candidates))
        self._model.train()
        gained = score.gain > self._best_score.gain
        if gained or not len(score.ranks):
            self._best, self._best_score = self._model.export(), score
        return gained

    def _seconds(self) -> float:
        return monotonic() - self._began

    def _spent(self) -> float:
        return max(self.steps / self._budget.steps, self._seconds() / self._budget.seconds)


def _drain(losses: list[Tensor]) -> float:
    mean = float(torch.stack(losses).mean())
    losses.clear()
    if not math.isfinite(mean):
        raise TrainingError("training diverged: the loss is not finite")
    return mean
