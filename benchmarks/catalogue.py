"""Serving with the sequence model as the catalogue grows: the index's recall, and request time."""

import statistics
import tempfile
import time

import numpy as np
import typer

import tidefeed
from tidefeed.state.live_model import history_of

PROBES = 500


def shop(size, events, per_shelf, rng):
    """Titled items on shelves, and users who keep to one shelf and prefer its first items."""
    words = rng.integers(5000, size=(size, 2)).tolist()
    for number, (first, second) in enumerate(words):
        shelf = number // per_shelf
        categories = [f"shelf {shelf}", f"aisle {shelf // 20}"]
        title = f"w{first} w{second}"
        yield {"kind": "item", "item_id": number, "title": title, "categories": categories}
    shelves = rng.integers(size // per_shelf, size=events // 8).repeat(8)
    items = shelves * per_shelf + (per_shelf * rng.random(len(shelves)) ** 3).astype(int)
    for row, number in enumerate(items.tolist()):
        yield {"user_id": row // 8, "item_id": number}


def measure(size, events, per_shelf, seconds):
    rng, config = np.random.default_rng(0), {"training": {"seconds": seconds}}
    with tempfile.TemporaryDirectory() as folder, tidefeed.Recommender(folder, config) as rec:
        rec.engine.warm()
        rec.ingest(shop(size, events, per_shelf, rng))
        print(f"{size:,} items. {rec.train().summary}")
        lineup, times, queries = rec.engine.memory.models, [], []
        model = lineup.seats["sasrec"].model
        for user in rng.integers(events // 8, size=PROBES).tolist():
            started = time.perf_counter()
            rec.recommend(user, record=False)
            times.append(time.perf_counter() - started)
            queries.append(model.read(history_of(lineup.past)).query.copy())
        vectors, recalls, searches = model.vectors, [], []
        for query in queries[:200]:
            best = np.argpartition(vectors @ query, -100)[-100:]
            started = time.perf_counter()
            found = model.near(query, np.zeros(0, bool))
            searches.append(time.perf_counter() - started)
            recalls.append(np.isin(best, found).mean())
    median = statistics.median(times)
    print(f"  recommend p50 {median * 1e3:.3f} ms; recall@100 {statistics.mean(recalls):.3f}")
    say, search = lineup.roster.trust.say(0), statistics.median(searches) * 1e3
    print(f"  a search takes {search:.3f} ms and finds {len(found):,}; trust {say:.2f}")
    return median


def main(
    small: int = 20_000,
    large: int = 1_000_000,
    events: int = 800_000,
    per_shelf: int = 2500,
    seconds: float = 90,
):
    base, grown = (measure(size, events, per_shelf, seconds) for size in (small, large))
    print(f"p50 at {large:,} items is {grown / base:.2f}× that at {small:,}")


if __name__ == "__main__":
    typer.run(main)
