"""The trained rankers in the simulated shop. docs/rankers.md has the figures."""

import copy
import shutil
import tempfile
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import typer

from tidefeed import Recommender
from tidefeed.config import load_config
from tidefeed.config.objective import STEPS
from tidefeed.intervals import estimate
from tidefeed.models.trained import Budget
from tidefeed.models.trained.rankers import quality
from tidefeed.models.trained.rankers.predictor import chained
from tidefeed.replay.closed_loop import add_up, serve
from tidefeed.state.impressions import labels
from tidefeed.state.live_ranker import LiveRanker
from tidefeed.streams.simulator import Shop
from tidefeed.training.rankers import fit_and_gate

app = typer.Typer(add_completion=False)
PLACEMENTS = {
    "click": {"objective": "click"},
    "purchase": {"objective": "purchase"},
    "profit": {"objective": "click + 5 × purchase × margin"},
}
# The ranker, its options, and the objectives that it serves.
ARMS = {
    "gbdt": ("gbdt", {}, ["click", "purchase"]),
    "cdr": ("cdr", {}, ["click"]),
    "cdr, clicks only": ("cdr", {"ignored": 0, "dislikes": False}, ["click"]),
}
MOST_STEPS = 450
CDR_ARMS = "cdr: click", "cdr, clicks only: click"


def settings(model="gbdt", options=None, objective="click"):
    return {
        "ranker": {"model": model, "options": options or {}},
        "placements": {"default": PLACEMENTS[objective]},
    }


def warmed(folder, seed, hours):
    """A shop that the online ranker has served, with the table filling."""
    shop = Shop(seed)
    with Recommender(folder, settings()) as recommender:
        recommender.ingest(shop.organic(20_000))
        for _ in serve(recommender, shop, hours):
            pass
    return shop


def measure(recommender, shop, hours):
    """Serve. Returns the totals, with predicted against true rates, and the slates."""
    memory = recommender.engine.memory
    first = int(memory.impressions.tally["slates"])
    pages = list(serve(recommender, shop, hours))
    totals, rings = add_up(pages), labels.gather(memory)
    rings["tally"]["first_slate"] = first
    shown = labels.labelled(rings).slates
    if (ranker := memory.models.ranker) is not None:
        truth = np.hstack([page.expected[: len(STEPS)] for page in pages[: len(shown)]]).sum(1)
        totals |= dict(zip(STEPS, chained(ranker.as_shown(shown)).sum(0) / truth, strict=True))
    return totals, shown


@contextmanager
def forked(origin, config):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(origin, folder, dirs_exist_ok=True)
        with Recommender(folder, config) as recommender:
            yield recommender


def trained(memory, config):
    """A ranker, whatever the gate says of it."""
    ranker = load_config(config).ranker
    budget = Budget(steps=MOST_STEPS, seconds=3600)
    weights, result = fit_and_gate(labels.gather(memory), None, budget, ranker, lambda _: None)
    print(f"{ranker.model} {ranker.options}: {result.refusal or 'passes the gate'}", flush=True)
    return LiveRanker(weights)


def one_seed(folder, shop, hours):
    with forked(folder, settings()) as recommender:
        memory = recommender.engine.memory
        rankers = {name: trained(memory, settings(*arm[:2])) for name, arm in ARMS.items()}
        online, unseen = measure(recommender, copy.deepcopy(shop), hours)
    totals = {"online": online}
    for name, (model, options, objectives) in ARMS.items():
        for objective in objectives:
            arm, config = f"{name}: {objective}", settings(model, options, objective)
            with forked(folder, config) as recommender:
                recommender.engine.memory.models.ranker = ranker = rankers[name]
                totals[arm] = measure(recommender, copy.deepcopy(shop), hours)[0]
            totals[arm]["log loss"] = quality.log_loss(unseen, ranker.as_shown(unseen))
    return totals


def change(runs, name, base, key):
    """In percent, with its 95% interval over the seeds."""
    own, other = (
        np.array([run[arm][key] / (1 if key == "log loss" else run[arm]["pages"]) for run in runs])
        for arm in (name, base)
    )
    found = estimate(100 * (own / other - 1))
    return f"{key} {found.mean:+.2f}% ± {found.high - found.mean if found.stderr else 0:.2f}"


def report(runs):
    pairs = [(arm, "online") for arm in list(runs[0])[1:]]
    pairs += [(arm, arm.replace("purchase", "click")) for arm in runs[0] if "purchase" in arm]
    for name, base in [*pairs, CDR_ARMS]:
        keys = "expected_clicks", "expected_purchases", "purchases"
        print(f"{name} against {base}:", "; ".join(change(runs, name, base, key) for key in keys))
    print("The last two, on the online ranker's slates:", change(runs, *CDR_ARMS, "log loss"))
    for name in runs[0]:
        for step in STEPS:
            if ratios := [run[name][step] for run in runs if step in run[name]]:
                print(f"{name}: predicted / true {step} {np.mean(ratios):.3f}", np.round(ratios, 2))


@app.command()
def loop(seeds: int = 5, warm_hours: float = 20, hours: float = 3):
    """Train each ranker on what the online ranker served, and let it serve the same visitors."""
    runs = []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as name:
            runs.append(one_seed(name, warmed(name, seed, warm_hours), hours))
    report(runs)


@app.command()
def speed(hours: float = 6, requests: int = 2000):
    """The median time of `recommend` with each ranker and with none, in turns."""
    with tempfile.TemporaryDirectory() as name:
        shop = warmed(Path(name, "none"), 0, hours)
        opened = {}
        for model in ("gbdt", "dselect-k", "cdr"):
            folder = shutil.copytree(Path(name, "none"), Path(name, model))
            opened[model] = Recommender(folder, settings(model, objective="profit"))
            memory = opened[model].engine.memory
            memory.models.ranker = trained(memory, settings(model))
        opened["none"] = Recommender(Path(name, "none"))
        users = [shop.next_page().user_id for _ in range(requests)]
        times = {model: [] for model in opened}
        for start in range(0, requests, 100):
            for model, recommender in opened.items():
                for user in islice(users, start, start + 100):
                    began = time.thread_time()
                    recommender.recommend(user, now=shop.now)
                    times[model].append(time.thread_time() - began)
        for model, recommender in opened.items():
            median, usual = np.median(times[model]), np.median(times["none"])
            print(f"{model}: p50 {1e3 * median:.3f} ms, {median / usual:.2f} of the default's")
            recommender.close()


if __name__ == "__main__":
    app()
