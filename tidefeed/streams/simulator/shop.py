"""The simulated shop's clock: visits, page views and the events that they cause."""

import heapq
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidefeed.errors import InputError
from tidefeed.streams.simulator.catalogue import Catalogue, Product, Shelf
from tidefeed.streams.simulator.settings import ShopSettings
from tidefeed.streams.simulator.visitors import (
    ALREADY_CLICKED,
    PURCHASES_PER_CART,
    TASTES,
    Deed,
    Taste,
    Visit,
    attraction,
    cart_probability,
    pick_shelf,
)

RawEvent = dict[str, Any]

HOUR = 3600.0
SECONDS_PER_PAGE, SECONDS_TO_CART, SECONDS_TO_PURCHASE = (10, 90), (3, 10), (30, 300)
# The chance that an item of the shunned brand is disliked, once clicked or only noticed.
DISLIKES_PER_CLICK, DISLIKES_PER_GLANCE = 0.5, 0.05


class Rewards(NamedTuple):
    """What each position of a slate is expected to bring."""

    clicks: NDArray[np.float64]
    carts: NDArray[np.float64]
    purchases: NDArray[np.float64]
    profit: NDArray[np.float64]


class Shop:
    """Gives a log of visitors who browse by themselves, or their responses to slates.

    Traffic, the catalogue and responses draw on separate random streams. Two recommenders
    run on one seed therefore meet the same visitors, intents, trends and new items. Each visit
    is planned in full, and a disappointed visitor drops the rest of it, or a later one.
    """

    def __init__(self, seed: int = 0, settings: ShopSettings | None = None) -> None:
        self.settings = settings or ShopSettings()
        self.now = self.settings.start
        self._seed = seed
        self._traffic = Random(f"traffic {seed}")
        self._choices = Random(f"choices {seed}")
        self._loyalty = Random(f"loyalty {seed}")
        self._catalogue = Catalogue(Random(f"catalogue {seed}"), self.settings.items, self.now)
        self._hours = 0
        self._next_arrival = self.now
        self._visit_count = self._page_count = self._event_count = 0
        self._visits: dict[str, Visit] = {}
        self._latest_visits: dict[str, Visit] = {}  # of those that took place
        self._pages: list[tuple[float, str]] = []  # a heap of each open visit's next page
        self._pending: list[tuple[float, int, RawEvent]] = []  # a heap of events not yet told
        self._running_totals: dict[tuple[Taste, Shelf], NDArray[np.float64]] = {}
        self._announce(self.products)

    @property
    def products(self) -> list[Product]:
        return self._catalogue.products

    def product(self, item_id: str) -> Product:
        return self.products[self._catalogue.rows([item_id])[0]]

    def organic(self, interactions: int) -> list[RawEvent]:
        """The next `interactions` in time order, and before them each item's own event."""
        log: list[RawEvent] = []
        while interactions > 0:
            if not self._has_due_event():
                self.browse(self.next_page())
            log.append(heapq.heappop(self._pending)[-1])
            interactions -= "kind" not in log[-1]
        return log

    def due_events(self) -> list[RawEvent]:
        """What has happened up to `now` and was not returned before, in time order."""
        events = []
        while self._has_due_event():
            events.append(heapq.heappop(self._pending)[-1])
        return events

    def next_page(self) -> Visit:
        """Move the clock to the next page view, and return the visit that it belongs to."""
        while (visit := self._next_planned_page()).has_left:
            pass
        return visit

    def browse(self, visit: Visit) -> Product:
        """The visitor finds an item unaided, in proportion to its attraction, and clicks it."""
        return self._search(visit)[0].product

    def show(self, visit: Visit, item_ids: Sequence[str], slate_id: str | None = None) -> list[str]:
        """Show a slate and return the ids clicked. `due_events` gives the events that follow."""
        deeds = self._show(visit, item_ids, slate_id)
        return [deed.product.item_id for deed in deeds if deed.action == "click"]

    def view_page(
        self, visit: Visit, item_ids: Sequence[str], slate_id: str | None = None
    ) -> list[Deed]:
        """All that a visitor does on a page with this slate, which may be empty.

        One who clicks nothing in it may search unaided, and failing that, may give up.
        """
        random = self._choices
        random.seed(f"page {self._seed} {self._page_count}")  # the same luck for every recommender
        searches = random.random() < self.settings.search_rate
        gives_up = random.random() < self.settings.bounce_rate
        deeds = self._show(visit, item_ids, slate_id)
        visit.pages += 1
        if any(deed.action == "click" for deed in deeds):
            return deeds
        if searches:
            return deeds + self._search(visit)
        visit.fruitless_pages += 1
        visit.has_left = gives_up
        return deeds

    def attention(self, k: int) -> NDArray[np.float64]:
        """The probability that each of `k` positions is noticed."""
        return np.arange(1.0, k + 1) ** -self.settings.position_bias

    def click_probabilities(self, visit: Visit, item_ids: Sequence[str]) -> NDArray[np.float64]:
        """The truth for a slate in this order. Given the visit, positions are independent."""
        if len(set(item_ids)) < len(item_ids):
            raise InputError("a slate holds the same item twice")
        rows = self._catalogue.rows(item_ids)
        return self._attraction(visit)[rows] * self.attention(len(rows))

    def expected_rewards(self, visit: Visit, item_ids: Sequence[str]) -> Rewards:
        """The truth for each position. Ask before showing, since a click changes it."""
        clicks = self.click_probabilities(visit, item_ids)
        products = [self.product(item_id) for item_id in item_ids]
        carts = clicks * [cart_probability(visit.taste, product) for product in products]
        purchases = carts * PURCHASES_PER_CART
        return Rewards(clicks, carts, purchases, purchases * [one.margin for one in products])

    def best_slate(self, visit: Visit, k: int) -> list[str]:
        """The slate with the most expected clicks, against which regret is measured."""
        rows = np.argsort(-self._attraction(visit), kind="stable")[:k]
        return [self.products[row].item_id for row in rows]

    def _attraction(self, visit: Visit) -> NDArray[np.float64]:
        probabilities = attraction(self._catalogue, visit.taste, visit.intent)
        probabilities[list(visit.clicked)] *= ALREADY_CLICKED
        return probabilities

    def _next_planned_page(self) -> Visit:
        while not self._pages or self._next_arrival < self._pages[0][0]:
            self._admit_visitor()
        due, user_id = heapq.heappop(self._pages)
        self._move_clock(due)
        self._page_count += 1
        visit = self._visits[user_id]
        if self._traffic.random() < self.settings.intent_shift:
            visit.shift_intent(self._traffic)
        if self._traffic.random() < 1 / self.settings.pages_per_visit:
            del self._visits[user_id]
        else:
            heapq.heappush(self._pages, (due + self._traffic.uniform(*SECONDS_PER_PAGE), user_id))
        return visit

    def _admit_visitor(self) -> None:
        arrival, random = self._next_arrival, self._traffic
        self._next_arrival += random.expovariate(self.settings.visits_per_hour / HOUR)
        number = int(self.settings.visitors * random.random() ** 1.5)  # low numbers are regulars
        user_id, taste = f"visitor-{number + 1}", TASTES[number % len(TASTES)]
        if user_id not in self._visits:
            intent = pick_shelf(random.choice(taste.departments), random)
            self._visit_count += 1
            visit = Visit(user_id, f"visit-{self._visit_count}", taste, intent)
            latest = self._latest_visits.get(user_id, visit)
            visit.has_left = self._loyalty.random() < self.settings.lapse_rate * latest.frustration
            self._visits[user_id] = visit
            self._latest_visits[user_id] = latest if visit.has_left else visit
            heapq.heappush(self._pages, (arrival, user_id))

    def _move_clock(self, to: float) -> None:
        self.now = max(self.now, round(to, 3))
        rate = self.settings.new_items_per_hour
        while (hour := self.settings.start + (self._hours + 1) * HOUR) <= self.now:
            self._hours += 1
            arrivals = self.settings.items + int(self._hours * rate) - len(self.products)
            self._announce(self._catalogue.pass_hour(arrivals, hour))
            self._running_totals.clear()

    def _search(self, visit: Visit) -> list[Deed]:
        key = visit.taste, visit.intent
        if key not in self._running_totals:
            self._running_totals[key] = attraction(self._catalogue, *key).cumsum()
        totals = self._running_totals[key]
        while True:
            row = int(totals.searchsorted(self._choices.random() * totals[-1]))
            if row not in visit.clicked or self._choices.random() < ALREADY_CLICKED:
                return self._report(visit, self._click(visit, row, 0), {})

    def _show(self, visit: Visit, item_ids: Sequence[str], slate_id: str | None) -> list[Deed]:
        if not item_ids:
            return []
        probabilities = self.click_probabilities(visit, item_ids)
        clicks = [self._choices.random() < one for one in probabilities.tolist()]
        slate = {} if slate_id is None else {"slate_id": slate_id}
        self._schedule(visit, self.now, {"kind": "impression", "items": list(item_ids), **slate})
        noticed, deeds = self.attention(len(item_ids)), []
        for index, row in enumerate(self._catalogue.rows(item_ids)):
            if clicks[index]:
                deeds += self._click(visit, row, index + 1)
            elif self._dislikes(visit, row, noticed[index] * DISLIKES_PER_GLANCE):
                deeds.append(Deed("dislike", self.products[row], index + 1, self.now))
        return self._report(visit, deeds, slate)

    def _click(self, visit: Visit, row: int, position: int) -> list[Deed]:
        product, random, times = self.products[row], self._choices, {"click": self.now}
        visit.clicked.add(row)
        if self._dislikes(visit, row, DISLIKES_PER_CLICK):
            times["dislike"] = self.now
        if random.random() < cart_probability(visit.taste, product):
            times["cart"] = self.now + random.uniform(*SECONDS_TO_CART)
            if random.random() < PURCHASES_PER_CART:
                times["purchase"] = times["cart"] + random.uniform(*SECONDS_TO_PURCHASE)
        return [Deed(action, product, position, round(at, 3)) for action, at in times.items()]

    def _dislikes(self, visit: Visit, row: int, chance: float) -> bool:
        is_shunned = self.products[row].brand == visit.taste.shunned_brand
        return is_shunned and self._choices.random() < chance

    def _report(self, visit: Visit, deeds: list[Deed], slate: RawEvent) -> list[Deed]:
        for action, product, _, time in deeds:
            fields = {"item_id": product.item_id, "event_type": action}
            self._schedule(visit, time, fields | {"session_id": visit.session_id} | slate)
        return deeds

    def _schedule(self, visit: Visit, time: float, fields: RawEvent) -> None:
        event = {"user_id": visit.user_id, **fields, "timestamp": time}
        self._queue(time, event | {"event_id": f"shop-{self._seed}-{self._event_count}"})

    def _announce(self, products: list[Product]) -> None:
        for product in products:
            self._queue(product.published_at, product.event())

    def _queue(self, time: float, event: RawEvent) -> None:
        self._event_count += 1
        heapq.heappush(self._pending, (time, self._event_count, event))

    def _has_due_event(self) -> bool:
        return bool(self._pending) and self._pending[0][0] <= self.now
