import numpy as np
import pytest

from tidefeed.errors import InputError
from tidefeed.replay.closed_loop import Trial, add_up, serve, simulate
from tidefeed.streams.simulator import Shop, ShopSettings

SMALL = ShopSettings(items=180, visitors=300)


def test_the_loop_teaches_the_engine_and_the_truth_matches_what_happens(rec):
    shop = Shop(0, SMALL)
    pages = list(serve(rec, shop, 1.5, k=5))
    totals, stats = add_up(pages), rec.stats()
    assert stats["slates"] == stats["impressions"] == totals["pages"] == len(pages)
    assert stats["event_types"]["click"] > totals["clicks"] >= totals["slates_with_click"] > 0
    for reward in ("clicks", "slates_with_click", "carts", "purchases"):
        expected = totals[f"expected_{reward}"]
        assert abs(totals[reward] - expected) < 4 * np.sqrt(expected)
    assert totals["shop_purchases"] > totals["purchases"]
    assert all(page.best_clicks >= page.expected.clicks.sum() for page in pages)
    assert add_up(pages[-300:])["regret_per_page"] < add_up(pages[:300])["regret_per_page"]


def test_configs_are_compared_seed_by_seed():
    only_tech = {"placements": {"default": {"filter": {"category": "Tech"}}}}
    configs = {"default": {}, "same": {}, "narrow": only_tech}
    outcomes = simulate(configs, Trial(hours=0.2, history=2000, shop=SMALL), seeds=range(4))
    assert outcomes["default"].changes == {}
    assert outcomes["same"].runs == outcomes["default"].runs
    assert outcomes["narrow"].changes["regret_per_page"].low > 0


def test_mistakes_are_named():
    with pytest.raises(InputError, match="`hours` must be above 0"):
        Trial(hours=float("nan"))
    with pytest.raises(InputError, match="one seed"):
        simulate({"default": {}}, seeds=[])
