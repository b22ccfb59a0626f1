"""`tidefeed replay` beside the yardstick's figures, and beside the time of an import."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import typer

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from processes import TIDEFEED, environment

app = typer.Typer(add_completion=False)


def output_of(*command, training=False):
    variables = environment({"training_automatic": training})
    return subprocess.run(command, check=True, capture_output=True, env=variables).stdout


@app.command()
def agreement(yardstick: Path, logs: list[Path]):
    """NDCG@10 from both, on the four columns that the yardstick passes on."""
    for log in logs:
        with tempfile.TemporaryDirectory() as folder:
            events = duckdb.read_parquet(str(log / "events.parquet"))
            path = f"{folder}/events.parquet"
            events.select("user_id", "item_id", "event_type", "timestamp").write_parquet(path)
            own = json.loads(output_of(*TIDEFEED, "replay", path, "--json"))["systems"]
        script = yardstick / "yardstick.py"
        lines = output_of(sys.executable, script, log, "tidefeed-online", "trending").splitlines()
        for (name, ours), theirs in zip(own.items(), map(json.loads, lines), strict=True):
            print(
                f"{log.name}, {name}: replay {ours['ndcg']['mean']:.4f}, "
                f"yardstick {theirs['ndcg@10']:.4f} ± {theirs['ndcg_stderr']:.4f}",
                flush=True,
            )


@app.command()
def repeat(events: Path, config: Path):
    """Whether two replays with scheduled training agree in all but their latencies."""
    command = *TIDEFEED, "replay", events, "--config", config, "--train", "scheduled", "--json"
    first, second = (
        re.sub(rb'_ms":[^,}]+', b'":0', output_of(*command, training=True)) for _ in range(2)
    )
    trainings = json.loads(first)["systems"]["tidefeed"]["retrainings"]
    print("identical" if first == second else "different", [one["activated"] for one in trainings])


@app.command()
def speed(events: Path, runs: int = 3):
    """Wall time of the whole processes, taking turns. The median leaves out any compiling."""
    seconds = {"import": [], "replay": []}
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            for name, options in (("import", ["--data", folder]), ("replay", [])):
                started = time.perf_counter()
                output_of(*TIDEFEED, name, events, *options)
                seconds[name].append(time.perf_counter() - started)
    importing, replaying = map(statistics.median, seconds.values())
    print(f"import {importing:.1f} s, replay {replaying:.1f} s: {replaying / importing:.2f}×")


if __name__ == "__main__":
    app()
