"""Off-policy estimates against the simulated shop's true click probabilities.

One closed-loop run is logged with randomised slots, and each new config is asked about it as
`tidefeed off-policy` does. Each seed then draws users from that run with replacement, and draws
their slots and clicks afresh. The truth is the mean over the whole run.
"""

import argparse
from tempfile import TemporaryDirectory

import numpy as np

from tidefeed import Recommender
from tidefeed.config import load_config
from tidefeed.errors import InputError
from tidefeed.experiments.estimators import Sample, evaluate
from tidefeed.experiments.off_policy import judge, randomised
from tidefeed.experiments.origin import open_origin
from tidefeed.experiments.slate_log import open_slate_log
from tidefeed.experiments.understudy import open_understudy
from tidefeed.replay.closed_loop import serve
from tidefeed.streams.simulator import Shop, ShopSettings

SLOTS, POOL = 3, 4
TARGETS = {
    "no diversity": {"diversity": {"kernel": "off"}},
    "cheap items ×3": {
        "placements": {"default": {"boosts": [{"filter": {"price": {"lt": 30}}, "by": 3}]}}
    },
    "trending only": {"placements": {"default": {"sources": ["trending"]}}},
}


class OpenShop(Shop):
    """It keeps what each product was worth to the visitor of the latest page."""

    def expected_rewards(self, visit, item_ids):
        everything = [product.item_id for product in self.products]
        chances = self.click_probabilities(visit, everything) / self.attention(len(everything))
        self.worth = chances.astype(np.float32)
        return super().expected_rewards(visit, item_ids)


class Asked:
    """An understudy's answers, kept so that the log is learned once."""

    def __init__(self, understudy, records, drawn):
        met = understudy.follow(records, drawn)
        self.choices = {served.slate_id: (served, understudy.choose(served)) for served in met}
        self.caveats = understudy.caveats

    def follow(self, *_):
        return (served for served, _ in self.choices.values())

    def choose(self, served):
        return self.choices[served.slate_id][1]


def resampled(chances, picks, people, users, seed):
    """`chances` is the truth, as (slates, slots, pool), and `picks` indexes its last axis."""
    random = np.random.default_rng(seed)
    chosen = [people[index] for index in random.integers(len(people), size=users)]
    rows, clusters = np.concatenate(chosen), np.arange(users).repeat(list(map(len, chosen)))
    draws = random.integers(POOL, size=(len(rows), SLOTS))
    clicks = random.random(draws.shape) < chances[rows[:, None], np.arange(SLOTS), draws]
    return Sample(POOL * (draws == picks[rows]).astype(float), clicks.sum(axis=1), clusters)


def study(name, drawn, asked, truth_of, options):
    print(f"\n{name}")
    try:
        verdict = judge(drawn, asked, ())
    except InputError as error:
        return print(f"  refused: {error}")
    ids = list(asked.choices)
    pairs = [(drawn[served.slate_id].pools, choice) for served, choice in asked.choices.values()]
    chances = np.array([truth_of(one, drawn[one].pools) for one in ids])
    picks = np.array([list(map(list.index, pools, choice.picks)) for pools, choice in pairs])
    truth = np.take_along_axis(chances, picks[:, :, None], 2).sum() / len(ids)
    usual = chances[:, :, 0].sum() / len(ids)
    free = np.mean(
        [truth_of(one, [[i] for i in c.own]).sum() for one, (_, c) in zip(ids, pairs, strict=True)]
    )
    value, change = (
        one["cross_fitted"] for one in (verdict.evaluation.values, verdict.evaluation.changes)
    )
    print(
        f"  truth {truth:.4f}, with a free hand {free:.4f}, logged config {usual:.4f}, as logged "
        f"{chances.sum() / POOL / len(ids):.4f}; in a pool {verdict.in_a_pool:.0%}\n"
        f"  the run itself, {len(ids):,} slates: {value.mean:.4f} ± {value.stderr:.4f}, "
        f"change {change.mean:+.4f} ± {change.stderr:.4f} (truth {truth - usual:+.4f})"
    )
    who = np.array([drawn[one].person for one in ids], np.uint64)
    people = [np.flatnonzero(who == person) for person in np.unique(who)]
    runs = [
        evaluate(resampled(chances, picks, people, options.users, seed))
        for seed in range(options.seeds)
    ]
    print(f"  {options.seeds} seeds of about {np.mean([run.slates for run in runs]):,.0f} slates")
    for estimator in runs[0].values:
        found = [run.values[estimator] for run in runs]
        errors = np.array([one.mean for one in found]) - truth
        print(
            f"  {estimator:18} bias {errors.mean():+.4f} ± {errors.std() / len(runs) ** 0.5:.4f}"
            f"  RMSE {np.sqrt(np.square(errors).mean()):.5f}"
            f"  covered {np.mean([one.low < truth < one.high for one in found]):.1%}"
        )
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--users", type=int, default=1000, help="in each seed")
    options = parser.parse_args()
    config = load_config({"randomise": {"share": 1, "slots": SLOTS, "pool": POOL}})
    # A visitor who finds a listed item unaided would be credited to the list.
    shop = OpenShop(0, ShopSettings(search_rate=0))
    with TemporaryDirectory() as folder, Recommender(folder, config) as live:
        live.ingest(shop.organic(20_000))
        worth = {page.slate.slate_id: shop.worth for page in serve(live, shop, options.hours)}
        rows = {product.item_id: row for row, product in enumerate(shop.products)}

        def truth_of(slate_id, pools):
            numbers = [[rows[item] for item in pool] for pool in pools]
            return worth[slate_id][np.array(numbers)] * shop.attention(SLOTS)[:, None]

        with open_origin(live.folder, config) as origin:
            with open_slate_log(origin.records(), config) as log:
                drawn = randomised(log, "clicks")
            for name, target in TARGETS.items():
                with open_understudy(load_config(target), live.engine.memory, True) as understudy:
                    study(
                        name, drawn, Asked(understudy, origin.records(), drawn), truth_of, options
                    )


if __name__ == "__main__":
    main()
