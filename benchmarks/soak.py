"""A server under ever-new users and items, with feeds open, forgets, and retraining on.

Passes if the last third of the run takes no more memory, disk or time than the middle third.
The fixed tables fill over the first three million events, so a short run needs a higher rate.
"""

import json
import re
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import numpy as np
import typer

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from processes import Server
from scenes import act, item

SETTINGS = {
    "retention_users": 50_000,
    "retention_spare_items": 10_000,
    "storage_hot_users": 20_000,
    "storage_log_gigabytes": 0.05,
    "storage_erase_seconds": 20,
    "training_automatic": "true",
    "training_seconds": 5,
    "training_rest_minutes": 1,
}
BATCH, VISITS, NEW_ITEMS, FRESH_ITEMS = 500, 5, 10, 2_000
REQUESTS, FEEDS, SAMPLES = 5, 20, 30
SLACK = {"memory MB": 1.1, "disk MB": 1.2, "p50 ms": 1.25}


def batch(number, rng):
    """New items, and new users who each keep to one category of the latest items."""
    newest, users = (number + 1) * NEW_ITEMS, BATCH // VISITS
    events = [
        item(n, title=f"story {n}", categories=[n % 10], expires_at=time.time() + 60)
        for n in range(newest - NEW_ITEMS, newest)
    ]
    for user in range(number * users, (number + 1) * users):
        ages = rng.zipf(1.3, VISITS) * 10 % min(FRESH_ITEMS, newest) + 1 + user % 10
        events += [act(f"u{user}", newest - age) for age in ages.tolist()]
    events.append(act(f"reader{number % FEEDS}", newest - 1))
    if number % 100 == 99:
        events.append({"kind": "forget", "user_id": f"u{number * users // 2}"})
    return events


def megabytes_in(folder):
    """Less the trainer's scratch space, which comes and goes."""
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size * ("training.tmp" not in path.parts)
    return total / 1e6


def read_feed(feed, slates):
    with suppress(OSError, ValueError):
        for line in feed.response:
            slates[0] += line.startswith(b"data:")


def run(server, seconds, rate):
    rng, began, times = np.random.default_rng(0), time.monotonic(), []
    numbers = count()
    for sample in range(1, SAMPLES + 1):
        while not times or time.monotonic() < began + seconds * sample / SAMPLES:
            number = next(numbers)
            time.sleep(max(began + number * BATCH / rate - time.monotonic(), 0))
            assert not server.ok("/v1/events", batch(number, rng))["rejected"]
            for user in range(REQUESTS):
                asked = time.perf_counter()
                assert server.items(f"u{number * BATCH // VISITS + user}") or number < 5
                times.append((time.perf_counter() - asked) * 1e3)
        status, stats = Path(f"/proc/{server.child.pid}/status").read_text(), server.stats()
        yield {
            **{name: stats[name] for name in ("events", "users", "items")},
            "memory MB": int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1000,
            "disk MB": round(megabytes_in(server.data)),
            "p50 ms": round(statistics.median(times), 2),
            "p99 ms": round(float(np.percentile(times, 99)), 2),
        }
        times.clear()


def main(minutes: float = 30, rate: int = 5_000):
    samples, slates = [], [0]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as opened:
        server = opened.enter_context(Server(Path(folder, "data"), **SETTINGS)).ready()
        for reader in range(FEEDS):
            feed = server.feed(user_id=f"reader{reader}")
            threading.Thread(target=read_feed, args=(feed, slates), daemon=True).start()
        for sample in run(server, minutes * 60, rate):
            samples.append(sample)
            print(json.dumps(sample), flush=True)
        versions = len(list(server.data.glob("models/*.safetensors")))
        errors = [line for line in server.output.splitlines() if "error" in line.lower()]
    print(f"{slates[0]:,} slates reached the feeds; {versions} model versions are kept")
    print(f"{len(errors)} errors were logged", *errors[:5], sep="\n")
    thirds, failed = (samples[SAMPLES // 3 : -SAMPLES // 3], samples[-SAMPLES // 3 :]), bool(errors)
    for name, slack in SLACK.items():
        middle, last = (statistics.median(one[name] for one in third) for third in thirds)
        failed |= last > slack * middle
        print(f"{name}: {middle:g}, then {last:g} ({last / middle:.2f}×; the bar is {slack}×)")
    raise typer.Exit(int(failed))


if __name__ == "__main__":
    typer.run(main)
