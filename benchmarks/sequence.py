"""The trainer beside RecTools, and a refresh at scale. docs/sequence-models.md has the figures."""

import resource
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import typer

from tidefeed.models.trained import TOKENS, Budget, Corpus
from tidefeed.models.trained.trainer import fit
from tidefeed.replay.dataset import gather
from tidefeed.replay.evaluation import TO_CONVERGENCE, accuracy, model_lists, split_last
from tidefeed.streams.files import EventFiles

PEER = Path(__file__).with_name("sequence_rectools.py")
app = typer.Typer(add_completion=False)


def read(log):
    with EventFiles([log]) as files:
        return gather(files.batches(50_000), {}).corpus


def rectools_curve(split, python, seconds):
    """CPU seconds of training and test NDCG@10, after each epoch."""
    with tempfile.TemporaryDirectory() as name:
        folder, tested = Path(name), split.histories.users[split.tests]
        np.savez(folder / "known", users=split.known.users, items=split.known.items, tested=tested)
        subprocess.run([python, PEER, folder, str(seconds)], check=True)
        epochs = (np.load(path) for path in sorted(folder.glob("epoch-*")))
        return [(float(one["seconds"]), accuracy(split, one["lists"]).ndcg) for one in epochs]


def tidefeed_curve(split):
    """The same for whole runs from scratch, early stopping included, at doubling step budgets."""
    fit("sasrec", split.known, split.holdout_from, Budget(steps=1))  # torch's lazy imports
    for doublings in count():
        budget = Budget(100 * 2**doublings, TO_CONVERGENCE.seconds)
        began = time.process_time()
        fitted = fit("sasrec", split.known, split.holdout_from, budget)
        seconds = time.process_time() - began
        yield seconds, accuracy(split, model_lists(fitted.weights, split)).ndcg
        if fitted.steps < budget.steps / 2:
            return


@app.command()
def race(log: Path, rectools_python: Path, rectools_seconds: float = 600):
    """CPU time to reach the best NDCG@10 that RecTools' SASRec has after any epoch."""
    split = split_last(read(log))
    curve = rectools_curve(split, rectools_python, rectools_seconds)
    for epoch, (seconds, ndcg) in enumerate(curve, 1):
        print(f"RecTools, epoch {epoch}: {seconds:.1f} s, NDCG@10 {ndcg:.4f}")
    peer_seconds, goal = max(curve, key=lambda point: point[1])
    for seconds, ndcg in tidefeed_curve(split):
        print(f"Tidefeed: {seconds:.1f} s, NDCG@10 {ndcg:.4f}")
        if ndcg >= goal:
            print(f"Reached {goal:.4f} in {seconds / peer_seconds:.3f} of RecTools' time.")
            return
    print(f"Never reached {goal:.4f}.")


def synthetic(events, items):
    """Visits of eight events. Each stays near one item, and every item has eight tokens."""
    rng, users = np.random.default_rng(0), np.arange(events) // 8
    centres = (items * rng.random(users[-1] + 1) ** 3).astype(int)
    touched = 1 + (centres[users] + rng.integers(20, size=events)) % items
    tokens = np.zeros((items + 1, TOKENS), np.uint16)
    tokens[:, :8] = rng.integers(1, 2**16, size=(items + 1, 8), dtype=np.uint16)
    return Corpus(users, touched, np.zeros(events, np.uint8), np.arange(events), items, tokens)


@app.command()
def refresh(log: Path | None = None, events: int = 5_000_000, items: int = 1_000_000):
    """One default refresh from scratch, on a log or else on synthetic events."""
    corpus = read(log) if log else synthetic(events, items)
    began = time.process_time()
    fitted = fit("sasrec", corpus, len(corpus) - min(10_000, len(corpus) // 10))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{fitted.events:,} events, {corpus.item_count:,} items: {fitted.steps:,} steps in "
        f"{fitted.seconds:.1f} s ({time.process_time() - began:.1f} CPU s), peak {peak:,.0f} MB, "
        f"held-out NDCG@10 {fitted.score.ndcg:.4f}"
    )


if __name__ == "__main__":
    app()
