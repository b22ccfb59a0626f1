"""What each trained model adds to the default mix on one log, and what it costs a request.

The first 80% of the log is learned once and each model is trained once. The rest is then fed in
order, and every mix is asked at the same probes: events on an item that is new to a known user.
The online models do not depend on the trained ones, so all the mixes share one engine.
"""

import math
import tempfile
import time
from pathlib import Path
from typing import Annotated

import duckdb
import numpy as np
import typer

from tidefeed.config import Config, Training
from tidefeed.engine import Engine
from tidefeed.errors import TrainingError
from tidefeed.intervals import ratio
from tidefeed.models.trained import MODELS, Budget, Weights
from tidefeed.serving.messages import RecommendRequest
from tidefeed.state.lineup import Lineup, Roster
from tidefeed.state.live_model import LiveModel
from tidefeed.streams.records import Activation, Activity, Record
from tidefeed.training.calibration import calibrate
from tidefeed.training.candidates import fit_and_gate
from tidefeed.training.material import Material

WARM_SHARE, K = 0.8, 10
COMPARED = [name for name in MODELS if name not in ("bert4rec", "stein")]
COLUMNS = "user_id::text, item_id::text, event_type, timestamp / 1000"


def probes_of(users, items, start, most):
    met, eligible = {}, []
    for row, (user, item) in enumerate(zip(users, items, strict=True)):
        own = met.setdefault(user, set())
        if row >= start and own and item not in own:
            eligible.append(row)
        own.add(item)
    return np.take(eligible, np.linspace(0, len(eligible) - 1, min(most, len(eligible)), dtype=int))


def train(name, material, steps, path):
    began = time.process_time()
    try:
        budget = Budget(steps, math.inf)
        fit_and_gate(name, material, None, budget, Training(), lambda _: None)[0].save(path)
        print(f"{name}: trained in {time.process_time() - began:.1f} CPU s", flush=True)
    except TrainingError as error:
        print(f"{name}: {error}")


def lineup_of(names, memory, material, folder):
    """The models as a refresh of just these would leave them."""
    files, footsteps = memory.models.files, int(memory.totals["footsteps"])
    lineup = Lineup(Roster(names), files, memory.models.mixings, memory.tables.content)
    paths = {name: folder / name for name in names}
    models = {name: LiveModel(Weights.load(path)) for name, path in paths.items()}
    trust = calibrate(models, {}, material.lessons) if models else {}
    for name, path in paths.items():
        files.folder.mkdir(exist_ok=True)
        (copy := files.folder / "copy").write_bytes(path.read_bytes())
        lineup.activate(Activation(name, files.publish(copy), trust, 0.0, footsteps, 0, 0.0))
    return lineup


def changes_to(default, names):
    """Each model added to the default mix, or taken out if it is part of it."""
    mixes = {"default": default, "online alone": ()}
    for name in names:
        if name in default:
            mixes[f"- {name}"] = tuple(one for one in default if one != name)
        else:
            mixes[f"+ {name}"] = (*default, name)
    return mixes


def main(
    log: Annotated[Path, typer.Argument(help="Parquet, by time, with timestamps in ms.")],
    models: str = ",".join(COMPARED),
    default: str = ",".join(Training().models),
    steps: int = 800,
    sequence_steps: int = 2500,
    probes: int = 5000,
    keep: Annotated[Path | None, typer.Option(help="Keep the weights here, and reuse any.")] = None,
):
    columns = list(zip(*duckdb.read_parquet(str(log)).select(COLUMNS).fetchall(), strict=True))
    users, items, _, times = columns
    base, fed = tuple(default.split(",")), int(WARM_SHARE * len(users))
    with tempfile.TemporaryDirectory() as scratch:
        engine, folder = Engine(Path(scratch, "state"), Config()), keep or Path(scratch)
        memory, idle = engine.memory, engine.memory.models

        def feed(rows):
            engine.learn(Record(0.0, [Activity.from_columns(*(one[rows] for one in columns))]))

        feed(slice(fed))
        material = Material.of(memory)
        folder.mkdir(parents=True, exist_ok=True)
        for name in dict.fromkeys([*base, *models.split(",")]):
            if not (folder / name).exists():
                most = steps if MODELS[name].reader else sequence_steps
                train(name, material, most, folder / name)
        mixes = changes_to(base, [name for name in models.split(",") if (folder / name).exists()])
        lineups = [lineup_of(names, memory, material, folder) for names in mixes.values()]
        asked = probes_of(users, items, fed, probes)
        gains, seconds = np.zeros((2, len(mixes), len(asked)))
        for number, row in enumerate(asked.tolist()):
            memory.models, first = idle, int(memory.totals["lessons"])
            if row > fed:
                feed(slice(fed, row))
            fed, request = row, RecommendRequest(user_id=users[row], now=times[row], record=False)
            for lineup in lineups:
                lineup.study(memory.tables.lessons, range(first, memory.totals["lessons"]))
            # The first to ask finds the caches cold, so they take turns at it.
            for turn in np.roll(np.arange(len(lineups)), number):
                memory.models, began = lineups[turn], time.process_time()
                listed = [one.item_id for one in engine.answer(request)[0].items]
                seconds[turn, number] = time.process_time() - began
                if items[row] in listed:
                    gains[turn, number] = 1 / math.log2(2 + listed.index(items[row]))
        engine.close()
    print(f"{'mix':16}NDCG@{K}  against the default  p50, CPU µs")
    for name, own, spent in zip(mixes, gains, np.median(seconds, axis=1), strict=True):
        change = ratio(own - gains[0], gains[0], np.take(users, asked))
        against = f"{change.mean:+.1%} ± {change.stderr:.1%}"
        print(f"{name:16}{own.mean():.4f}   {against:21}{spent * 1e6:.0f}")


if __name__ == "__main__":
    typer.run(main)
