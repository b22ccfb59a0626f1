"""The collaborative models beside other libraries, DICE beside MF, and the cost of a reading.

docs/collaborative-models.md has the figures. Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import typer
from sequence import read

from tidefeed.intervals import estimate
from tidefeed.models.trained import MODELS, Budget, Corpus, History, options_for, plan, reader_of
from tidefeed.models.trained.trainer import fit
from tidefeed.replay.evaluation import (
    TO_CONVERGENCE,
    accuracy,
    model_lists,
    model_rmse,
    rmse,
    split_flat,
    split_last,
    train,
)

PEER = Path(__file__).with_name("collaborative_peers.py")
PEERS = "user-knn,item-knn,ials,fm,two-tower,early-fusion,standard-vae,mult-vae"
SOLVED = ("user-knn", "item-knn", "ials")
IN_RECTOOLS = ("fm", "two-tower")
# DICE with none of its own parts is matrix factorisation of the same size, with the BPR loss.
MF = {"alpha": 0, "beta": 0, "negatives": "uniform"}
FORMS = {"MF": MF, "MF at the usual rate": MF | {"rate": 1}, "DICE": {}}
RATING = 5  # the action
app = typer.Typer(add_completion=False)
plan.monotonic = time.process_time  # budgets and times are in CPU seconds


def run_peer(python, name, split):
    known, histories = split.known, split.histories
    with tempfile.TemporaryDirectory() as folder:
        tests = {"tested": histories.users[split.tests], "asked": histories.items[split.tests]}
        rows = {"users": known.users, "items": known.items, "ratings": known.values}
        np.savez(Path(folder, "known"), **rows, **tests)
        subprocess.run([python, PEER, folder, name], check=True, cwd=folder, stdout=subprocess.PIPE)
        return dict(np.load(Path(folder, "result.npz")))


def show(label, seconds, split, lists, error):
    rating = "" if error is None else f", RMSE {error:.4f}"
    print(
        f"{label}: {seconds:.2f} s, NDCG@10 {accuracy(split, lists).ndcg:.4f}{rating}", flush=True
    )


def run_own(name, split, budget):
    began = time.process_time()
    weights = train(name, split, budget=budget).weights
    seconds, lists = time.process_time() - began, model_lists(weights, split)
    label = f"{name}, Tidefeed with a budget of {budget.seconds:.2f} s"
    show(label, seconds, split, lists, model_rmse(weights, split))
    return seconds


@app.command()
def peers(log: Path, cornac_python: Path, rectools_python: Path, models: str = PEERS):
    """Each peer, and then Tidefeed in the peer's time, on a log of ratings."""
    split = split_last(read(log))
    for name in models.split(","):
        peer = run_peer(rectools_python if name in IN_RECTOOLS else cornac_python, name, split)
        error = rmse(split, peer["ratings"]) if "ratings" in peer else None
        show(f"{name}, peer", peer["seconds"], split, peer["lists"], error)
        fit(name, split.known.select(slice(2000)), 2000, Budget(steps=1))  # lazy imports
        if name in SOLVED and run_own(name, split, TO_CONVERGENCE) <= peer["seconds"]:
            continue
        # A run ends with a check or a round, which may pass its budget.
        run_own(name, split, Budget(seconds=0.8 * float(peer["seconds"])))


def compare(figures):
    for form, values in figures.items():
        print(f"{form}: {np.mean(values):.4f} (by seed: {np.round(values, 4).tolist()})")
    gain = estimate(np.subtract(figures["DICE"], figures["MF"]))
    print(f"DICE less MF: {gain.mean:.4f}, 95% interval {gain.low:.4f} to {gain.high:.4f}")


@app.command()
def dice(log: Path, seeds: int = 5, steps: int = 1500):
    """NDCG@10 on the popularity-flattened split. A seed draws the tests too."""
    corpus, budget = read(log), Budget(steps, TO_CONVERGENCE.seconds)
    figures = {}
    for seed in range(seeds):
        split = split_flat(corpus, seed)
        for form, given in FORMS.items():
            options = options_for("dice", given | {"seed": seed})
            weights = train("dice", split, options, budget=budget).weights
            for conformity in (1, 0, 2) if form == "DICE" else (1,):
                label = form if conformity == 1 else f"DICE, conformity {conformity}"
                lists = model_lists(weights, split, conformity)
                figures.setdefault(label, []).append(accuracy(split, lists).ndcg)
    compare(figures)


def liked_among_random(reader, chosen, random):
    """NDCG@5 of each user's randomly assigned coats, where a rating of 4 or 5 is a hit."""
    discounts, gains = 1 / np.log2(np.arange(2, 7)), []
    for own, assigned in zip(chosen, random, strict=True):
        items, asked = 1 + np.flatnonzero(own >= 4), np.flatnonzero((assigned > 0) & (own == 0))
        reading = reader.read(History(items, np.full(len(items), RATING), own[items - 1]))
        if reading and (liked := assigned[asked] >= 4).any():
            hits = liked[np.argsort(-reading.score(1 + asked), kind="stable")[:5]]
            gains.append(hits @ discounts / discounts[: liked.sum()].sum())
    return np.mean(gains)


@app.command()
def coat(folder: Path, seeds: int = 5):
    """Train on the coats that users chose and liked, and test on those assigned at random."""
    chosen, random = (np.loadtxt(folder / f"{name}.ascii") for name in ("train", "test"))
    figures = {form: [] for form in FORMS}
    for seed in range(seeds):
        users, items = np.random.default_rng(seed).permutation(np.argwhere(chosen >= 4)).T
        rows = np.arange(len(users))
        corpus = Corpus(users, items + 1, np.full(len(rows), RATING), rows, chosen.shape[1])
        for form, given in FORMS.items():
            options = options_for("dice", given | {"seed": seed, "recency": 0})  # it has no times
            fitted = fit("dice", corpus, int(0.9 * len(rows)), TO_CONVERGENCE, options=options)
            figures[form].append(liked_among_random(reader_of(fitted.weights), chosen, random))
    compare(figures)


@app.command()
def readers(log: Path):
    """CPU microseconds to read a history, to score 150 items, and to name the best 30."""
    split = split_last(read(log))
    histories = split.histories.before(split.tests[:1000], 256)
    items = np.random.default_rng(0).integers(1, split.known.item_count, 150)
    for name in (name for name, kind in MODELS.items() if kind.reader):
        reader = reader_of(train(name, split, budget=Budget(steps=20)).weights)
        spent = np.zeros(3)
        for history in histories:
            times = [time.process_time()]
            if reading := reader.read(history):
                times.append(time.process_time())
                reading.score(items)
                times.append(time.process_time())
                reading.best(30)
                spent += np.diff([*times, time.process_time()]) * 1e6 / len(histories)
        print(f"{name}: read {spent[0]:.0f}, score {spent[1]:.0f}, best {spent[2]:.0f}", flush=True)


if __name__ == "__main__":
    app()
