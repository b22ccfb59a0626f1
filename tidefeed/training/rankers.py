"""A ranker's part of a refresh: fit a candidate, and test it on the newest slates."""

from collections.abc import Callable, Mapping

import numpy as np

from tidefeed.config import Ranker
from tidefeed.config.objective import STEPS
from tidefeed.intervals import estimate
from tidefeed.models.kernels import Array
from tidefeed.models.trained import Budget, Weights
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.rankers import fitting, quality
from tidefeed.models.trained.rankers.predictor import Predictor
from tidefeed.models.trained.rankers.slates import Slates
from tidefeed.state.impressions.labels import slates_of
from tidefeed.state.live_ranker import options_of
from tidefeed.training.results import ModelResult

HELD_OUT_SHARE, MOST_HELD_OUT = 0.12, 5000  # of the slates, from the newest
LEAST_HELD_OUT = 20  # slates with a click
EVIDENCE = 1.645  # standard errors: one-sided 95%


def fit_and_gate(
    material: Mapping[str, Array],
    live: Weights | None,
    budget: Budget,
    settings: Ranker,
    progress: Callable[[float], None],
) -> tuple[Weights, ModelResult]:
    assert settings.model is not None
    slates = slates_of(material).slates
    cut = len(slates) - min(int(len(slates) * HELD_OUT_SHARE), MOST_HELD_OUT)
    learned, held_out = slates.between(0, cut), slates.between(cut, len(slates))
    clock = Clock(budget, lambda at: progress(at.spent))
    weights = fitting.fit(settings.model, options_of(settings), learned, clock)
    weights.metadata["attributes"] = list(settings.attributes)
    # A version of another form is one that the user has asked to replace.
    is_rival = live is not None and (live.model, live.metadata) == (weights.model, weights.metadata)
    result = ModelResult(settings.model, events=len(learned.items), device="cpu")
    gate(result, held_out, Predictor(weights), Predictor(live) if live and is_rival else None)
    return weights, result


def gate(result: ModelResult, slates: Slates, candidate: Predictor, live: Predictor | None) -> None:
    """Fill in the result's scores, and its refusal unless the candidate may serve."""
    if slates.clicked < LEAST_HELD_OUT:
        result.refusal = "too few of the newest slates have a click to test it on"
        return
    own, rival = candidate.as_shown(slates), live.as_shown(slates) if live else None
    steps = range(len(STEPS))
    online = [quality.given_position(slates, slates.online_scores, step=step) for step in steps]
    result.ndcg, result.live_ndcg = (
        float(quality.order_of(slates, logits).ndcg.mean())
        for logits in (own[:, 0], online[0] if rival is None else rival[:, 0])
    )
    gains = [
        quality.list_losses(slates, online[step][:, None], step)
        - quality.list_losses(slates, own[:, : step + 1], step)
        for step in steps
    ]
    # What it knows of purchases counts, but does not make up for ordering clicks worse.
    if not _is_clear(np.sum(gains, axis=0)) or _is_clear(-gains[0]):
        result.refusal = "it does not clearly beat the online ranker on the held-out slates"
    elif rival is not None and quality.log_loss(slates, own) > quality.log_loss(slates, rival):
        result.refusal = "it predicts the held-out slates worse than the version in use"


def _is_clear(gains: Array) -> bool:
    gain = estimate(gains)
    return gain.mean > EVIDENCE * (gain.stderr or 0)
