"""One model's part of a refresh: fit a candidate, gate it, and make it ready to serve."""

from collections.abc import Callable

import numpy as np

from tidefeed.config import Training
from tidefeed.errors import TrainingError
from tidefeed.models import nearest
from tidefeed.models.kernels import Array
from tidefeed.models.trained import (
    MODELS,
    Budget,
    Corpus,
    Weights,
    item_vectors,
    options_for,
    trainer,
)
from tidefeed.models.trained.reader import KNOWN, VECTORS
from tidefeed.state.live_model import FAMILIARITY, INDEX, LiveModel, history_of
from tidefeed.training.material import Material
from tidefeed.training.results import ModelResult

LEAST_PROBES = 20
DOUBT = 1.645  # standard errors
TRIALS = 64  # lessons that a candidate must read without a fault


def fit_and_gate(
    name: str,
    material: Material,
    live: Weights | None,
    budget: Budget,
    settings: Training,
    progress: Callable[[float], None],
    warm: bool = True,
) -> tuple[Weights, ModelResult]:
    # A sequence model's live context holds no skips or dislikes.
    corpus, held_out = material.corpus(negatives=MODELS[name].reader is not None)
    options = options_for(name, settings.options_of(name))
    fitted = trainer.fit(
        name,
        corpus,
        held_out,
        budget,
        live if warm else None,
        lambda at: progress(at.spent),
        options,
    )
    result = ModelResult(name, events=fitted.events, ndcg=fitted.score.ndcg, device=fitted.device)
    # A change of options is meant, also where it costs accuracy.
    if live is not None and options_for(name, live.metadata) == options:
        # A candidate that had room for only the newest events met fewer rivals.
        is_whole = fitted.events == held_out
        own = fitted.score if is_whole else trainer.score(fitted.weights, corpus, held_out)
        theirs = trainer.score(live, corpus, held_out)
        result.ndcg, result.live_ndcg = own.ndcg, theirs.ndcg
        if len(own.ranks) < LEAST_PROBES:
            result.refusal = "too few events can be held out to compare it with the version in use"
        elif _is_clearly_negative(own.gains - theirs.gains):
            result.refusal = "it ranks the held-out events worse than the version in use"
    if not result.refusal:
        equip(fitted.weights, corpus.select(slice(held_out)), material.lessons)
    return fitted.weights, result


def _is_clearly_negative(changes: Array) -> bool:
    """One that is as good within chance passes, since it has the latest items and forgets."""
    return bool(changes.mean() < -DOUBT * changes.std() / len(changes) ** 0.5)


def equip(weights: Weights, learned: Corpus, lessons: Array) -> None:
    """Add what serving needs to `weights`."""
    arrays, numbers = weights.arrays, np.arange(learned.item_count + 1)
    visits = np.bincount(learned.items, minlength=len(numbers))
    if MODELS[weights.model].reader is None:
        tokens, embeddings = learned.item_tokens, learned.item_embeddings
        arrays[VECTORS] = item_vectors(weights, numbers, tokens, embeddings)
        arrays[KNOWN] = np.array(arrays[VECTORS].any(axis=1), np.float32)
    known = arrays[KNOWN] > 0
    arrays[FAMILIARITY] = np.where(known, np.log1p(visits), -1).astype(np.float32)
    if VECTORS in arrays:  # as `LiveModel.welcome` would have them
        arrays[VECTORS][visits == 0] = arrays[VECTORS][visits == 0].round(3)
    queries = _try_out(LiveModel(weights), lessons[-TRIALS:])
    if VECTORS in arrays and np.count_nonzero(known) > nearest.MOST_EXACT:
        table = np.array(queries, np.float32).reshape(-1, arrays[VECTORS].shape[1])
        arrays[INDEX] = nearest.build(arrays[VECTORS], np.flatnonzero(known), table)


def _try_out(model: LiveModel, lessons: Array) -> list[Array]:
    """Returns the queries that the model makes of the lessons."""
    queries = []
    for lesson in lessons[:, None]:
        if reading := model.read(history_of(lesson)):
            model.score(reading, lesson[0]["items"])
            queries += [] if reading.query is None else [reading.query.copy()]
    if model.faults:
        raise TrainingError("it fails to read users' histories")
    return queries
