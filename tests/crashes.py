"""Kill a process at random points of an ingestion, for the test and the benchmark of recovery."""

import os
import random
import subprocess
import sys
import time
from itertools import count

from processes import environment
from scenes import START, medley

import tidefeed

# Frequent checkpoints and evictions, and a short log, so that kills land in those too.
CONFIG = {"storage": {"checkpoint_rows": 4000, "hot_users": 300, "log_gigabytes": 0.0005}}


def batch(number):
    """Each batch has one marker with no event id, so their count tells how many batches are in."""
    marker = [
        {"user_id": f"m{number}", "item_id": "i0", "event_type": "marker", "timestamp": START}
    ]
    return medley(200, number, users=2000, items=500) + marker


def batches_in(recommender):
    return recommender.stats()["event_types"].get("marker", 0)


def ingest_until_killed(folder):
    print("opening", flush=True)
    with tidefeed.Recommender(folder, CONFIG) as recommender:
        for number in count(batches_in(recommender)):
            recommender.ingest(batch(number))
            os.write(1, b"%d\n" % (number + 1))


def survive(folder, kills, seed):
    """Returns (acknowledged, recovered) batches for each kill, and both digests at the end."""
    rng, rounds, acknowledged = random.Random(seed), [], 0
    for kill in range(kills):
        command = [sys.executable, __file__, str(folder / "killed")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment({})) as child:
            child.stdout.readline()
            if kill % 4 != 3:  # every fourth kill lands in recovery instead
                acknowledged = int(child.stdout.readline())
            time.sleep(rng.uniform(0, 0.5))
            child.kill()
            acknowledged = max([acknowledged, *map(int, child.stdout.read().split())])
        with tidefeed.Recommender(folder / "killed", CONFIG, read_only=True) as recovered:
            rounds.append((acknowledged, batches_in(recovered)))
        acknowledged = rounds[-1][1]
    with (
        tidefeed.Recommender(folder / "killed", CONFIG) as killed,
        tidefeed.Recommender(folder / "steady") as steady,
    ):
        steady.ingest(event for number in range(acknowledged) for event in batch(number))
        return rounds, killed.engine.digest(), steady.engine.digest()


if __name__ == "__main__":
    ingest_until_killed(sys.argv[1])
