"""The engine beside its peers, on default settings. docs/benchmarks.md gives the method."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import typer
from river import reco

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import crashes
from processes import TIDEFEED, environment
from scenes import act, item

import tidefeed

PEERS = ["trending", "rules", "vsknn", "vsknn-short", "vsknn-wide"]
app = typer.Typer(add_completion=False)


@app.callback()
def compile_kernels():
    with tempfile.TemporaryDirectory() as folder, tidefeed.Recommender(folder) as recommender:
        recommender.engine.warm()


@app.command()
def quality(yardstick: Path, logs: list[Path], system: str = "tidefeed-online"):
    """NDCG@10 and request latency, in the yardstick's test-then-train replay."""
    ratios = []
    for log in logs:
        command = [sys.executable, yardstick / "yardstick.py", log, system, *PEERS]
        lines = subprocess.check_output(command, env=environment({})).splitlines()
        peers = {figures["system"]: figures for figures in map(json.loads, lines)}
        own, best = peers.pop(system), max(peers.values(), key=lambda one: one["ndcg@10"])
        ratios.append(own["ndcg@10"] / best["ndcg@10"])
        print(
            f"{log.name}: NDCG@10 {own['ndcg@10']} ± {own['ndcg_stderr']}, {ratios[-1]:.3f}× "
            f"{best['system']} ({best['ndcg@10']}); p50 {own['p50_ms']} ms, "
            f"p99 {own['p99_ms']} ms; vsknn p50 {peers['vsknn']['p50_ms']} ms"
        )
    print(f"geometric mean: {statistics.geometric_mean(ratios):.3f}×")


@app.command("import")
def import_(events: Path, runs: int = 3):
    """The whole `tidefeed import` process, against River's BiasedMF.learn_one loop in memory."""
    pairs = duckdb.read_parquet(str(events)).select("user_id", "item_id").fetchall()
    own, river = [], []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            command, started = [*TIDEFEED, "import", events, "--data", folder], time.perf_counter()
            subprocess.run(command, check=True, capture_output=True, env=environment({}))
            own.append(len(pairs) / (time.perf_counter() - started))
        model, started = reco.BiasedMF(n_factors=32, seed=0), time.perf_counter()
        for user_id, item_id in pairs:
            model.learn_one(user_id, item_id, 1)
        river.append(len(pairs) / (time.perf_counter() - started))
    own, river = statistics.median(own), statistics.median(river)
    print(f"tidefeed {own:,.0f} events/s; River {river:,.0f} events/s; {own / river:.2f}×")


@app.command()
def calls(small: int = 1_000, large: int = 200_000, events: int = 300_000):
    """Each Python call's median time, on made-up logs with a small and a large catalogue."""
    for size in small, large:
        with tempfile.TemporaryDirectory() as folder, tidefeed.Recommender(folder) as recommender:
            print(f"{size:,} items")
            time_calls(recommender, size, events)


def time_calls(rec, size, count):
    rng = np.random.default_rng(0)

    def views(count):
        users = rng.integers(0, 30_000, count)
        items = (rng.zipf(1.2, count) + users % 20 * 37) % size
        return list(map(act, users.tolist(), items.tolist()))

    def entry(n):
        return item(n, title=f"thing {n}", categories=[n % 100], attributes={"price": n % 500})

    for name, events in ("items", list(map(entry, range(size)))), ("views", views(count)):
        started = time.perf_counter()
        rec.ingest(events)
        rate = len(events) / (time.perf_counter() - started)
        print(f"  ingest of {len(events):,} {name}: {rate:,.0f}/s")
    singles, narrow = views(300), {"category": 7, "price": {"lt": 300}}
    for name, call in {
        "ingest of one event": lambda n: rec.ingest([singles[n]]),
        "recommend": lambda n: rec.recommend(n),
        "recommend, record=False": lambda n: rec.recommend(n, record=False),
        "recommend, k=100": lambda n: rec.recommend(n, 100, record=False),
        "recommend, unknown user": lambda n: rec.recommend(f"x{n}", record=False),
        "recommend, narrow filter": lambda n: rec.recommend(n, record=False, filter=narrow),
        "similar": lambda n: rec.similar(n),
        "similar, a rare item": lambda n: rec.similar(size - 1 - n),
        "top": lambda n: rec.top(),
        "merge": lambda n: rec.ingest([{"kind": "merge", "user_id": n, "from_user_id": n + 300}]),
        "forget": lambda n: rec.ingest([{"kind": "forget", "user_id": n}]),
    }.items():
        times = []
        for n in range(len(singles)):
            started = time.perf_counter()
            call(n)
            times.append(time.perf_counter() - started)
        print(f"  {name}: {statistics.median(times) * 1e3:.3f} ms")


@app.command()
def kills(count: int = 20, seed: int = 1):
    """kill -9 at random points of an ingestion, against a run that was never stopped."""
    with tempfile.TemporaryDirectory() as folder:
        rounds, killed, steady = crashes.survive(Path(folder), count, seed)
    lost = sum(recovered < acknowledged for acknowledged, recovered in rounds)
    # One batch may reach the disk between the last acknowledgement and the kill.
    doubled = sum(recovered > acknowledged + 1 for acknowledged, recovered in rounds)
    print(f"{count} kills over {rounds[-1][1]:,} batches: {lost} lost events, {doubled} doubled")
    print(f"same state as a run never stopped: {killed == steady}")
    raise typer.Exit(int(bool(lost or doubled or killed != steady)))


if __name__ == "__main__":
    app()
