"""The trainer's process: fit a candidate, gate it, and make it ready to serve.

It reports through a pipe, one JSON line at a time, and so ends soon after its parent does.
"""

import os
import sys
from pathlib import Path

import msgspec
import numpy as np
import torch

from tidefeed.errors import TidefeedError
from tidefeed.models.kernels import Array
from tidefeed.models.online import blend
from tidefeed.models.trained import Budget, Corpus, Options, Weights, item_vectors, trainer
from tidefeed.state import live_model
from tidefeed.training.material import (
    CANDIDATE,
    MATERIAL,
    ORDERS,
    Advance,
    Material,
    Orders,
    Verdict,
)

LEAST_PROBES = 20


def refresh(folder: Path) -> Verdict:
    try:
        return _fit_and_gate(folder)
    except TidefeedError as error:
        return Verdict(str(error))


def _fit_and_gate(folder: Path) -> Verdict:
    orders = msgspec.json.decode((folder / ORDERS).read_bytes(), type=Orders)
    material, settings = Material.load(folder / MATERIAL), orders.settings
    corpus, held_out = material.corpus()
    live = Weights.load(Path(orders.live)) if orders.live else None
    fitted = trainer.fit(
        settings.model,
        corpus,
        held_out,
        Budget(settings.steps or np.inf, settings.seconds, settings.megabytes),
        live,
        lambda progress: _report(Advance(progress.spent)),
        Options(two_tower=settings.two_tower),
    )
    verdict = Verdict(None, [], fitted.events, fitted.score.ndcg, None, fitted.device)
    if live is not None:
        own, theirs = (trainer.score(one, corpus, held_out) for one in (fitted.weights, live))
        verdict.ndcg, verdict.live_ndcg = own.ndcg, theirs.ndcg
        if len(own.ranks) < LEAST_PROBES:
            verdict.refusal = "too few events can be held out to compare it with the version in use"
        elif own.gain < theirs.gain:
            verdict.refusal = "it ranks the held-out events worse than the version in use"
        if verdict.refusal:
            return verdict
    proven = _equip(fitted.weights, corpus, held_out, material.lessons)
    # Without proof, a warm start keeps the trust that its predecessor earned in the stream.
    inherited = orders.live_blend if fitted.warm else [0.0] * blend.TERMS
    verdict.blend = inherited if proven is None else proven.tolist()
    fitted.weights.save(folder / CANDIDATE)
    return verdict


def _equip(weights: Weights, corpus: Corpus, held_out: int, lessons: Array) -> Array | None:
    """Add what serving needs to `weights`, and return the ranker's first weights, if proven."""
    numbers = np.arange(corpus.item_count + 1)
    vectors = item_vectors(weights, numbers, corpus.item_tokens, corpus.item_embeddings)
    live_model.add_vectors(
        weights, vectors, np.bincount(corpus.items[:held_out], None, len(numbers))
    )
    queries = blend.queries_of(live_model.LiveModel(weights).transformer, lessons)
    live_model.add_queries(weights, queries)
    return blend.calibrate(live_model.LiveModel(weights).transformer, lessons)


def _report(message: Advance | Verdict) -> None:
    os.write(int(sys.argv[2]), msgspec.json.encode(message) + b"\n")


if __name__ == "__main__":
    os.nice(10)  # requests come first
    # A core is left for serving. Threads that have to share one mostly wait for each other.
    torch.set_num_threads(max(torch.get_num_threads() - 1, 1))
    _report(refresh(Path(sys.argv[1])))
