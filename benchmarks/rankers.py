"""The trained rankers in the simulated shop. docs/rankers.md has the figures."""

import copy
import shutil
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import typer

from tidefeed import Recommender
from tidefeed.config.objective import STEPS
from tidefeed.intervals import estimate
from tidefeed.models.trained.rankers.options import ranker_options
from tidefeed.models.trained.rankers.predictor import chained
from tidefeed.replay import slates
from tidefeed.replay.closed_loop import add_up, serve
from tidefeed.state.impressions import labels
from tidefeed.streams.simulator import Shop

app = typer.Typer(add_completion=False)
PLACEMENTS = {
    "click": {"objective": "click"},
    "purchase": {"objective": "purchase"},
    "profit": {"objective": "click + 5 × purchase × margin"},
}
# The ranker, its options, and the objectives that it serves.
ARMS = {
    "gbdt": ("gbdt", {}, ["click", "purchase"]),
    "dselect-k": ("dselect-k", {}, ["click", "purchase"]),
    "cdr": ("cdr", {}, ["click"]),
    "cdr, clicks only": ("cdr", {"ignored": 0, "dislikes": False}, ["click"]),
}
GATES = [
    {"gate": gate, "per_example": per_example}
    for per_example in (False, True)
    for gate in ("dselect-k", "softmax", "top-k")
]


def settings(model="gbdt", options=None, objective="click"):
    return {
        "ranker": {"model": model, "options": options or {}},
        "training": {"models": [], "seconds": 3600},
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


def measure(origin, shop, config, hours):
    """The totals of a copy of the folder and the shop, with predicted against true rates."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(origin, folder, dirs_exist_ok=True)
        with Recommender(folder, config) as recommender:
            memory = recommender.engine.memory
            first = int(memory.impressions.tally["slates"])
            pages = list(serve(recommender, copy.deepcopy(shop), hours))
            totals = add_up(pages)
            if (ranker := memory.models.ranker) is not None:
                material = labels.gather(memory)
                material["tally"]["first_slate"] = first
                shown = labels.slates_of(material).slates
                rates = chained(ranker.as_shown(shown))
                truth = np.hstack([page.expected[: len(STEPS)] for page in pages[: len(shown)]]).T
                totals |= dict(zip(STEPS, rates.sum(0) / truth.sum(0), strict=True))
    return totals


def one_seed(folder, shop, hours):
    totals = {"online": measure(folder / "warm", shop, settings(), hours)}
    for name, (model, options, objectives) in ARMS.items():
        trained = shutil.copytree(folder / "warm", folder / name)
        with Recommender(trained, settings(model, options)) as recommender:
            print(recommender.train().summary, flush=True)
        for objective in objectives:
            config = settings(model, options, objective)
            totals[f"{name}: {objective}"] = measure(trained, shop, config, hours)
        shutil.rmtree(trained)
    return totals


def change(runs, name, base, key):
    """In percent, for each page, with its 95% interval over the seeds."""
    own, other = (
        np.array([run[arm][key] / run[arm]["pages"] for run in runs]) for arm in (name, base)
    )
    found = estimate(100 * (own / other - 1))
    return f"{found.mean:+.1f}% ± {found.high - found.mean if found.high else 0:.1f}"


@app.command()
def loop(seeds: int = 5, warm_hours: float = 36, hours: float = 4):
    """Train each ranker on what the online ranker served, and let it serve the same visitors."""
    runs = []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as name:
            runs.append(one_seed(Path(name), warmed(Path(name, "warm"), seed, warm_hours), hours))
    pairs = [(name, "online") for name in runs[0] if name != "online"]
    pairs += [(f"{name}: purchase", f"{name}: click") for name in ("gbdt", "dselect-k")]
    for name, base in [*pairs, ("cdr: click", "cdr, clicks only: click")]:
        keys = "expected_clicks", "expected_purchases", "purchases", "dislikes"
        print(
            f"{name} against {base}:", *(f"{key} {change(runs, name, base, key)};" for key in keys)
        )
    for name in runs[0]:
        for step in STEPS:
            if ratios := [run[name][step] for run in runs if step in run[name]]:
                print(
                    f"{name}: predicted / true {step}s {np.mean(ratios):.3f}", np.round(ratios, 2)
                )


@app.command()
def gates(seed: int = 0, hours: float = 36):
    """The mixture's held-out loss under each gate."""
    with tempfile.TemporaryDirectory() as folder:
        warmed(folder, seed, hours)
        with Recommender(folder, settings()) as recommender:
            table = labels.slates_of(labels.gather(recommender.engine.memory))
    for options in GATES:
        found = slates.evaluate(table, "dselect-k", ranker_options("dselect-k", options))
        print(f"{options}: log loss {found.log_loss:.4f}, {found.active_experts} experts at most")


@app.command()
def speed(hours: float = 8, requests: int = 3000):
    """The median time of `recommend` with each ranker and with none, in turns."""
    with tempfile.TemporaryDirectory() as name:
        shop = warmed(Path(name, "none"), 0, hours)
        opened = {}
        for model in ("gbdt", "dselect-k", "cdr"):
            folder = shutil.copytree(Path(name, "none"), Path(name, model))
            opened[model] = Recommender(folder, settings(model, objective="profit"))
            print(opened[model].train().summary)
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
            state = "" if recommender.engine.memory.models.ranker else " (online ranker)"
            print(
                f"{model}{state}: p50 {1e3 * median:.3f} ms, {median / usual:.2f} of the default's"
            )
            recommender.close()


if __name__ == "__main__":
    app()
