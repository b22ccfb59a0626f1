"""Testing a ranker: the engine learns a log and fills its table, whose last fifth is held out."""

import tempfile
from collections.abc import Callable, Iterable

import numpy as np
from msgspec import Struct, field
from msgspec.structs import asdict

from tidefeed.config import Config
from tidefeed.config.objective import STEPS
from tidefeed.engine import Engine
from tidefeed.errors import InputError
from tidefeed.intervals import estimate
from tidefeed.models.kernels import Array
from tidefeed.models.trained import Budget, ModelOptions, Progress
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.rankers import fitting, quality
from tidefeed.models.trained.rankers.options import MixtureOptions
from tidefeed.models.trained.rankers.predictor import Predictor, chained, in_chunks, standardised
from tidefeed.models.trained.rankers.slates import Lists, Slates
from tidefeed.state.impressions.labels import Labelled, gather, slates_of
from tidefeed.streams.records import Record

TESTED_SHARE = 0.2
SHOWN, ONLINE, AS_SHOWN = "shown order", "online ranker", "{}, given position"


class Ordering(Struct):
    """Of the slates that have a click, but for the AUC, which is of all rows."""

    auc: float | None
    hit_rate: float = field(name="hit@10")
    ndcg: float = field(name="ndcg@10")
    mrr: float
    mrr_stderr: float | None


class Calibration(Struct):
    happened: int
    predicted: float
    error: float | None  # the sum over ten bins of the gap between the two, by `happened`
    auc: float | None


class RankerEvaluation(Ordering):
    """Its own figures are the model's, given position."""

    model: str
    organic: bool  # the lists are of sampled negatives, so rates are not those of real slates
    trained_on: int  # slates
    tests: int
    orders: dict[str, Ordering]
    calibration: dict[str, Calibration]  # by step
    log_loss: float  # for a slate, over all steps
    active_experts: int | None  # the most that any one gate used
    steps: int
    seconds: float


def table_of(records: Iterable[Record], config: Config) -> Labelled:
    """The slates that an engine with these settings would train on, after these records."""
    with tempfile.TemporaryDirectory(prefix="tidefeed-evaluate-") as folder:
        engine = Engine(f"{folder}/state", config)
        try:
            for record in records:
                engine.learn(record)
                if engine.checkpoint_due:
                    engine.checkpoint()
            return slates_of(gather(engine.memory))
        finally:
            engine.close()


def evaluate(
    table: Labelled,
    model: str,
    options: ModelOptions,
    progress: Callable[[Progress], None] | None = None,
) -> RankerEvaluation:
    cut = len(table.slates) - int(len(table.slates) * TESTED_SHARE)
    learned, tested = table.slates.between(0, cut), table.slates.between(cut, len(table.slates))
    if not tested.clicked:
        raise InputError("no slate in the last fifth of the log has a click")
    clock = Clock(Budget(seconds=np.inf), progress)
    ranker = Predictor(fitting.fit(model, options, learned, clock))
    as_shown = ranker.as_shown(tested)
    scores = {ONLINE: tested.online_scores, model: ranker.logits_of(tested)[:, 0]}
    if not table.is_organic:
        online = quality.given_position(tested, scores[ONLINE], (learned, learned.online_scores))
        given = {AS_SHOWN.format(ONLINE): online, AS_SHOWN.format(model): as_shown[:, 0]}
        scores = {SHOWN: -tested.positions} | scores | given
    calibrations = map(_calibration, chained(as_shown).T, tested.labels.T)
    is_mixture = isinstance(options, MixtureOptions)
    return RankerEvaluation(
        **asdict(_ordering(tested, as_shown[:, 0])),
        model=model,
        organic=table.is_organic,
        trained_on=len(learned),
        tests=len(tested),
        orders={name: _ordering(tested, own) for name, own in scores.items()},
        calibration=dict(zip(STEPS, calibrations, strict=True)),
        log_loss=quality.log_loss(tested, as_shown),
        active_experts=_active_experts(ranker, tested) if is_mixture else None,
        steps=clock.steps,
        seconds=clock.seconds,
    )


def _ordering(slates: Slates, scores: Array) -> Ordering:
    order = quality.order_of(slates, scores)
    mrr, auc = estimate(order.reciprocal_rank), quality.auc(scores, slates.labels[:, 0])
    hit_rate = float(np.mean(order.reciprocal_rank >= 1 / quality.CUT_OFF))
    return Ordering(auc, hit_rate, float(order.ndcg.mean()), mrr.mean, mrr.stderr)


def _calibration(rates: Array, labels: Array) -> Calibration:
    error, auc = quality.calibration_error(rates, labels), quality.auc(rates, labels)
    return Calibration(int(labels.sum()), float(rates.sum()), error, auc)


def _active_experts(ranker: Predictor, slates: Slates) -> int:
    def count(lists: Lists) -> Array:
        gates = ranker.gates(standardised(ranker.weights.arrays, lists.inputs, lists.tags))
        return np.broadcast_to(np.count_nonzero(gates, axis=-1).max(axis=-1), lists.items.shape)

    return int(in_chunks(slates, count).max())
