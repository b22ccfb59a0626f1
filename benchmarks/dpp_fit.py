"""Whether `tidefeed fit-dpp` recovers a planted kernel.

The engine serves the simulated shop's visitors and learns as it goes, but they click as a DPP
would, over the item vectors of that moment. The fit has only the log.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tidefeed import Recommender
from tidefeed.experiments.kernel_fit import fit_kernel, shown_slates
from tidefeed.experiments.origin import open_origin
from tidefeed.experiments.slate_log import open_slate_log
from tidefeed.experiments.understudy import open_understudy
from tidefeed.streams.events import validate
from tidefeed.streams.records import pack
from tidefeed.streams.simulator import Shop

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from dpp_users import take

SHOWN = 6
PLANTED = ((0.9, 0.25), (0.6, 0.5), (0.8, 1.0), (0.0, 0.25))


def recover(alpha, sigma, slates):
    shop, random = Shop(), np.random.default_rng(0)
    with TemporaryDirectory() as folder, Recommender(folder) as live:
        live.ingest(shop.organic(20_000))
        for _ in range(slates):
            visit = shop.next_page()
            slate = live.recommend(visit.user_id, SHOWN, now=shop.now)
            ids = np.array([item.item_id for item in slate.items])
            vectors = live.engine.vectors(ids.tolist())
            scores = np.array([item.score for item in slate.items])
            quality = np.sqrt(3 * scores**0.5 * shop.attention(SHOWN))
            (taken,) = take((1 - vectors @ vectors.T)[None], quality[None], alpha, sigma, random)
            about = {"user_id": visit.user_id, "slate_id": slate.slate_id, "timestamp": shop.now}
            clicks = [{"item_id": item, **about} for item in ids[taken].tolist()]
            shop.browse(visit)  # which keeps the vectors to the shop's real structure
            # Without a slate id of its own, an unaided click would be joined to the slate.
            unaided = [event | {"slate_id": "search"} for event in shop.due_events()]
            live.commit([pack(validate(clicks + unaided)[0], shop.now)], sync=False)
        with (
            open_origin(live.folder, live.config) as origin,
            open_slate_log(origin.records(), live.config) as log,
            open_understudy(None, live.engine.memory, origin.is_whole) as understudy,
        ):
            return fit_kernel(shown_slates(log, SHOWN), understudy, origin.records())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slates", type=int, default=10_000)
    count = parser.parse_args().slates
    for planted in PLANTED:
        found = recover(*planted, count)
        fitted = (f"{one.mean:.3f} ± {one.stderr or 0:.3f}" for one in (found.alpha, found.sigma))
        print("planted α {}, σ {}: fitted α {}, σ {}".format(*planted, *fitted), end="; ")
        print(f"p = {found.p_value:.2g}, {found.slates_with_two_clicks:,} slates with two clicks")
