import copy
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest

from tidefeed.errors import ConfigError, InputError
from tidefeed.streams.events import validate
from tidefeed.streams.simulator import SHELVES, TASTES, Shop, ShopSettings, Visit

CAMPING, HIKING = SHELVES[:2]


@pytest.fixture(scope="module")
def history():
    shop = Shop(seed=1)
    return shop, shop.organic(30_000)


def of_type(log, event_type):
    return [event for event in log if event.get("event_type") == event_type]


def camper():
    return Visit("ann", "visit", TASTES[0], CAMPING)


def test_a_seed_fixes_the_log_however_it_is_read():
    shop = Shop(seed=3)
    assert shop.organic(300) + shop.organic(700) == Shop(seed=3).organic(1000)
    assert of_type(Shop(seed=4).organic(50), "click") != of_type(Shop(seed=3).organic(50), "click")


def test_the_log_is_valid_ordered_and_of_the_asked_length(history):
    _, log = history
    assert validate(log)[1] == []
    times = [event.get("timestamp") or event["published_at"] for event in log]
    assert times == sorted(times)
    assert len({event["event_id"] for event in log if "kind" not in event}) == 30_000


def test_items_are_described_before_use_and_new_ones_find_visitors(history):
    shop, log = history
    titles = {}
    for event in log:
        if "kind" in event:
            assert 0 < event["attributes"]["margin"] < event["attributes"]["price"]
            titles[event["item_id"]] = event["title"]
        assert event["item_id"] in titles
    assert len(set(titles.values())) == len(titles)
    new = {product.item_id for product in shop.products[shop.settings.items :]}
    assert len(new) == (shop.now - shop.settings.start) // 3600
    assert len(new & {click["item_id"] for click in of_type(log, "click")}) > 0.8 * len(new)


def test_clicks_lead_on_to_carts_purchases_and_dislikes(history):
    _, log = history
    needs = {"cart": "click", "purchase": "cart", "dislike": "click"}
    done, counts = set(), Counter()
    for event in (event for event in log if "kind" not in event):
        action, where = event["event_type"], (event["session_id"], event["item_id"])
        assert action == "click" or (needs[action], where) in done
        done.add((action, where))
        counts[action] += 1
    assert 0.1 < counts["cart"] / counts["click"] < 0.2
    assert counts["purchase"] / counts["cart"] == pytest.approx(0.5, abs=0.03)
    assert 0.005 < counts["dislike"] / counts["click"] < 0.03


def test_visitors_keep_to_their_taste():
    shop = Shop()
    visits = (shop.next_page() for _ in range(2000))
    to_taste = [shop.browse(visit).shelf.department in visit.taste.departments for visit in visits]
    assert 0.9 < np.mean(to_taste) < 1


@pytest.mark.parametrize(("shift", "least", "most"), [(0, 0, 0), (0.2, 0.12, 0.18)])
def test_intent_shifts_within_a_session(shift, least, most):
    shop, intents = Shop(settings=ShopSettings(intent_shift=shift)), defaultdict(list)
    for _ in range(5000):
        visit = shop.next_page()
        intents[visit.session_id].append(visit.intent)
    changes = [a != b for session in intents.values() for a, b in pairwise(session)]
    assert least <= np.mean(changes) <= most


def test_trends_rise_and_fade():
    shop = Shop(settings=ShopSettings(visits_per_hour=1, pages_per_visit=1))
    ids = [product.item_id for product in shop.products]
    track = []
    for _ in range(100):
        shop.next_page()
        track.append(shop.click_probabilities(camper(), ids))
    lift = np.array(track) / track[0]
    assert ((lift.max(axis=0) > 8) & (lift[-1] < 1.5)).sum() >= 5
    assert np.median(lift.max(axis=0)) == 1


def test_position_and_intent_set_the_click_probability():
    shop, visit = Shop(), camper()
    slate = shop.best_slate(visit, 4)
    assert {shop.product(item).shelf for item in slate} == {CAMPING}
    first = shop.click_probabilities(visit, slate)[0]
    assert shop.click_probabilities(visit, slate[::-1])[3] == pytest.approx(first * 4**-0.7)
    visit.intent = HIKING
    assert shop.click_probabilities(visit, slate)[0] < first / 3


def test_no_slate_beats_the_best_one():
    shop, random = Shop(settings=ShopSettings(items=8)), np.random.default_rng(0)
    visit = camper()
    shop.browse(visit)
    best = shop.click_probabilities(visit, shop.best_slate(visit, 2)).sum()
    ids = [product.item_id for product in shop.products]
    slates = (random.permutation(ids)[:2].tolist() for _ in range(500))
    assert max(shop.click_probabilities(visit, slate).sum() for slate in slates) == best


def test_responses_follow_the_true_probabilities():
    shop, shows = Shop(), 4000
    slate = shop.best_slate(camper(), 5)
    clicks = Counter(item for _ in range(shows) for item in shop.show(camper(), slate, "s1"))
    while shop.now < shop.settings.start + 600:
        shop.next_page()
    events = shop.due_events()
    purchases = Counter(event["item_id"] for event in of_type(events, "purchase"))
    for counts, truth in (
        (clicks, shop.click_probabilities(camper(), slate)),
        (purchases, shop.expected_rewards(camper(), slate).purchases),
    ):
        observed = np.array([counts[item] for item in slate])
        assert (abs(observed - shows * truth) < 4 * np.sqrt(shows * truth)).all()
    assert validate(events)[1] == []
    assert sum(event.get("items") == slate for event in events) == shows
    assert {event["slate_id"] for event in events if "user_id" in event} == {"s1"}


def test_two_policies_meet_the_same_traffic():
    def traffic(policy):
        shop, pages = Shop(seed=2), []
        for _ in range(1500):
            visit = shop.next_page()
            pages.append((shop.now, visit.user_id, visit.intent))
            shop.show(visit, policy(shop, visit))
        return pages, shop.products

    assert traffic(lambda shop, visit: shop.best_slate(visit, 3)) == traffic(lambda *_: [])


def play(policy, **settings):
    shop, pages = Shop(2, ShopSettings(items=180, visitors=600, **settings)), []
    while (visit := shop.next_page()) and shop.now < shop.settings.start + 4 * 3600:
        deeds = shop.view_page(visit, policy(shop, visit))
        pages.append(((shop.now, visit.session_id, visit.intent), deeds))
    return dict(pages)


def test_without_slates_visitors_still_buy_but_leave_sooner_and_return_less():
    served, unserved = play(lambda shop, visit: shop.best_slate(visit, 5)), play(lambda *_: [])
    planned = play(lambda *_: [], bounce_rate=0, lapse_rate=0)
    assert served.keys() | unserved.keys() < planned.keys()
    visits = [len({session for _, session, _ in pages}) for pages in (served, unserved)]
    assert visits[0] > 1.03 * visits[1]
    assert len(served) / visits[0] > 1.2 * len(unserved) / visits[1]
    deeds = [deed for page in unserved.values() for deed in page]
    assert {deed.position for deed in deeds} == {0}
    actions = Counter(deed.action for deed in deeds)
    assert actions["click"] / len(unserved) == pytest.approx(0.3, abs=0.03)
    assert actions["purchase"] > 15


def test_the_most_clicked_items_are_not_the_most_bought_or_profitable():
    shop = Shop()
    slate = shop.best_slate(camper(), 30)
    clicks, _, purchases, profit = np.array(
        shop.expected_rewards(camper(), slate)
    ) / shop.attention(30)
    assert clicks.argsort()[-5:].tolist() == [4, 3, 2, 1, 0]
    assert np.sort(purchases)[-5:].sum() > 1.1 * purchases[:5].sum()
    assert np.sort(profit)[-5:].sum() > 1.1 * profit[:5].sum()


def test_a_copy_carries_on_like_the_original():
    shop = Shop()
    shop.organic(500)
    assert copy.deepcopy(shop).organic(500) == shop.organic(500)


def test_the_smallest_shop_works():
    log = Shop(settings=ShopSettings(items=1, visitors=1, new_items_per_hour=0)).organic(50)
    assert {(event["user_id"], event["item_id"]) for event in log[1:]} == {("visitor-1", "sku-1")}


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="`items` must be at least 1"):
        ShopSettings(items=0)
    with pytest.raises(InputError, match="no item 'hat'"):
        Shop().show(camper(), ["hat"])
    with pytest.raises(InputError, match="same item twice"):
        Shop().show(camper(), ["sku-1", "sku-1"])
