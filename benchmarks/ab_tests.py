"""A/B readouts on the simulated shop: false positives, and planted effects against their truth.

With equal variants no list depends on who is in which, so dealing one real run's users or
producers afresh under a new salt gives exactly the run that this salt would have served.
The truth of a planted effect comes from two more runs of the same shop, each with one variant.
"""

import argparse
from collections import Counter, defaultdict
from contextlib import contextmanager
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import replace

from tidefeed import Recommender
from tidefeed.experiments import readouts
from tidefeed.experiments.origin import open_origin
from tidefeed.experiments.slate_log import open_slate_log
from tidefeed.intervals import estimate
from tidefeed.replay.closed_loop import serve
from tidefeed.serving import unicorn
from tidefeed.serving.assignment import assign
from tidefeed.streams.simulator import SHELVES, Shop, ShopSettings
from tidefeed.streams.simulator.catalogue import BRANDS

SPLITS = (0.5, 0.1)
WORSE = {"settings": {"sources": ["trending"]}}
CHEAP = [shelf.name for shelf in SHELVES if shelf.usual_price <= 25]
BOOST = {"settings": {"boosts": [{"filter": {"category": {"in": CHEAP}}, "by": 10}]}}
BOOSTED = {f"{brand} {shelf}" for brand in BRANDS for shelf in CHEAP}


class ManyMakers(Shop):
    """Each brand's part of each shelf is a producer, which makes about 170 of uneven size."""

    def organic(self, interactions):
        return list(map(self._relabel, super().organic(interactions)))

    def due_events(self):
        return list(map(self._relabel, super().due_events()))

    def _relabel(self, event):
        if "producer_id" in event:
            event["producer_id"] += f" {event['categories'][0]}"
        return event


@contextmanager
def logged(by, share, variant, hours, seed=0):
    variants = {"control": {"share": 1 - share}, "new": {"share": share, **variant}}
    config = {"experiments": {"test": {"by": by, "salt": str(seed), "variants": variants}}}
    shop = ManyMakers(seed, ShopSettings())
    with TemporaryDirectory() as folder, Recommender(folder, config) as live:
        live.ingest(shop.organic(20_000))
        for _ in serve(live, shop, hours):
            pass
        with (
            open_origin(live.folder, live.config) as origin,
            open_slate_log(origin.records(), live.config) as log,
        ):
            yield log, log.phases[0]


def false_positives(name, phase, units, read, runs):
    for share in SPLITS:
        shares, alarms = {"control": 1 - share, "new": share}, Counter()
        dealt = replace(phase, design=replace(phase.design, shares=shares))
        for salt in range(runs):
            readout = read(dealt, [assign(unit, str(salt), shares) for unit in units])
            alarms.update(
                {key: one.significant for key, one in readout.variants[1].changes.items()}
            )
            alarms["sample ratio"] += readout.sample_ratio.mismatch
        rates = ", ".join(f"{key} {count / runs:.1%}" for key, count in alarms.items())
        print(f"A/A, {len(units):,} {name}, {share:.0%} treated: {rates}")


def same_by_user(options):
    with logged("user", 0.5, {}, options.hours) as (log, phase):
        users = readouts.users_of(log, phase)

    def read(dealt, arms):
        return readouts.by_user(dealt, users | {"variant": np.array(arms) == "new"})

    names = list(map(str, range(len(users["users"]))))
    false_positives("users", phase, names, read, options.runs)


def same_by_producer(options):
    with logged("producer", 0.5, {}, options.hours / 2) as (log, phase):
        makers = readouts.producers_of(log, phase)
    totals = defaultdict(Counter)
    for maker in makers:
        figures = {metric: getattr(maker, metric) for metric in readouts.PRODUCER_METRICS}
        totals[maker.producer_id.split()[0]].update(figures)
    brands = [readouts.Producer(name, "", **figures) for name, figures in totals.items()]
    for producers in (makers, brands):

        def read(dealt, arms, producers=producers):
            pairs = zip(producers, arms, strict=True)
            return readouts.by_producer(dealt, [replace(one, variant=arm) for one, arm in pairs])

        names = [one.producer_id for one in producers]
        false_positives("producers", phase, names, read, options.runs)


def planted(by, variant, options, group=None):
    """The readouts' estimates beside the truth, over the seeds."""
    truths, found = defaultdict(list), defaultdict(list)
    for seed in range(options.seeds):
        arms = {}
        for share in (0, 1, *SPLITS):
            with logged(by, share, variant, options.hours / 4, seed) as (log, _):
                arms[share] = readouts.report(log, group=group).experiments[0].variants
        before, after = arms[0][0], arms[1][1]
        # A producer that a run never showed is missing from its readout, and had nothing.
        scale = after.units / before.units if by == "producer" else 1
        for metric, base in before.metrics.items():
            truths[metric].append(after.metrics[metric].mean * scale - base.mean)
            for share in SPLITS:
                found[metric, share].append(arms[share][1].changes[metric])
    for (metric, share), changes in found.items():
        covered = sum(
            (one.low is None or one.low <= truth) and (one.high is None or truth <= one.high)
            for one, truth in zip(changes, truths[metric], strict=True)
        )
        mean = estimate([one.difference for one in changes])
        print(
            f"{metric}, {share:.0%} treated: truth {np.mean(truths[metric]):+.3f}, found "
            f"{mean.mean:+.3f} ± {mean.stderr or 0:.3f}; of {len(changes)} runs, {covered} cover "
            f"the truth and {sum(one.significant for one in changes)} are significant"
        )


def ties(options):
    """How much later a treated item is placed than a control item of the same rank."""
    exact, length, share = unicorn.control_first, 20, 0.1
    rules = {"a fair coin": lambda *_: 0.5, "the rule": exact}
    for makers, mixing in ((length, 1), (7, 1), (3, 1), (length, 0.5)):
        for name, unicorn.control_first in rules.items():
            random, positions = Random(0), [[], []]
            for _ in range(20 * options.runs):
                treatment = sorted(range(length), key=lambda item: item + random.gauss(0, 3))
                owners = random.sample([str(item % makers) for item in range(length)], length)
                treated = {str(maker) for maker in range(makers) if random.random() < share}
                split = unicorn.Split(owners.__getitem__, treated.__contains__, share)
                order = list(unicorn.blend(range(length), treatment, split, mixing, random.random))
                for rank in range(10):
                    for arm, item in enumerate((rank, treatment[rank])):
                        if (owners[item] in treated) == arm:
                            positions[arm].append(order.index(item) - rank)
            gap = np.mean(positions[1]) - np.mean(positions[0])
            print(f"ties, {makers} producers, mixing {mixing}, {name}: {gap:+.3f} positions")
    unicorn.control_first = exact


STUDIES = {
    "same-users": same_by_user,
    "same-producers": same_by_producer,
    "holdout": lambda options: planted("user", {"holdout": True}, options),
    "worse-ranker": lambda options: planted("producer", WORSE, options),
    "boost": lambda options: planted("producer", BOOST, options, BOOSTED),
    "ties": ties,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    STUDIES[arguments.study](arguments)
