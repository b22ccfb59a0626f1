"""The simulated shop's clock: visits, page views and the events that they cause."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidefeed.errors import ConfigError, InputError
from tidefeed.streams.simulator.catalogue import Catalogue, Product, Shelf
from tidefeed.streams.simulator.visitors import (
    ALREADY_CLICKED,
    PURCHASES_PER_CART,
    TASTES,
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


@dataclass(frozen=True)
class ShopSettings:
    items: int = 540
    visitors: int = 5000
    visits_per_hour: float = 150.0
    pages_per_visit: float = 5.0
    new_items_per_hour: float = 1.0
    intent_shift: float = 0.2
    position_bias: float = 0.7
    start: float = 1_704_067_200.0  # 2024-01-01, so that a seed fixes the timestamps too

    def __post_init__(self) -> None:
        for name in ("items", "visitors", "visits_per_hour", "pages_per_visit"):
            if not getattr(self, name) >= 1:
                raise ConfigError(f"bad shop setting: `{name}` must be at least 1")
        for name in ("new_items_per_hour", "intent_shift", "position_bias", "start"):
            if not getattr(self, name) >= 0:
                raise ConfigError(f"bad shop setting: `{name}` must be at least 0")


class Shop:
    """Gives a log of visitors who browse by themselves, or their responses to slates.

    Traffic, the catalogue and responses draw on separate random streams. Two recommenders
    run on one seed therefore meet the same visitors, intents, trends and new items.
    """

    def __init__(self, seed: int = 0, settings: ShopSettings | None = None) -> None:
        self.settings = settings or ShopSettings()
        self.now = self.settings.start
        self._seed = seed
        self._traffic = Random(f"traffic {seed}")
        self._choices = Random(f"choices {seed}")
        self._catalogue = Catalogue(Random(f"catalogue {seed}"), self.settings.items, self.now)
        self._hours = 0
        self._next_arrival = self.now
        self._visit_count = self._event_count = 0
        self._visits: dict[str, Visit] = {}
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
        while not self._pages or self._next_arrival < self._pages[0][0]:
            self._admit_visitor()
        due, user_id = heapq.heappop(self._pages)
        self._move_clock(due)
        visit = self._visits[user_id]
        if self._traffic.random() < self.settings.intent_shift:
            visit.shift_intent(self._traffic)
        if self._traffic.random() < 1 / self.settings.pages_per_visit:
            del self._visits[user_id]
        else:
            heapq.heappush(self._pages, (due + self._traffic.uniform(*SECONDS_PER_PAGE), user_id))
        return visit

    def browse(self, visit: Visit) -> Product:
        """The visitor finds an item unaided, in proportion to its attraction, and clicks it."""
        key = visit.taste, visit.intent
        if key not in self._running_totals:
            self._running_totals[key] = attraction(self._catalogue, *key).cumsum()
        totals = self._running_totals[key]
        while True:
            row = int(totals.searchsorted(self._choices.random() * totals[-1]))
            if row not in visit.clicked or self._choices.random() < ALREADY_CLICKED:
                return self._click(visit, row, {})

    def show(self, visit: Visit, item_ids: Sequence[str], slate_id: str | None = None) -> list[str]:
        """Show a slate and return the ids clicked. `due_events` gives the events that follow."""
        if not item_ids:
            return []
        probabilities = self.click_probabilities(visit, item_ids)
        slate = {} if slate_id is None else {"slate_id": slate_id}
        self._schedule(visit, self.now, {"kind": "impression", "items": list(item_ids), **slate})
        rows, noticed = self._catalogue.rows(item_ids), self.attention(len(item_ids))
        clicked = []
        for row, probability, attention in zip(rows, probabilities, noticed, strict=True):
            if self._choices.random() < probability:
                clicked.append(self._click(visit, row, slate).item_id)
            else:
                self._maybe_dislike(visit, row, attention * DISLIKES_PER_GLANCE, slate)
        return clicked

    def attention(self, k: int) -> NDArray[np.float64]:
        """The probability that each of `k` positions is noticed."""
        return np.arange(1.0, k + 1) ** -self.settings.position_bias

    def click_probabilities(self, visit: Visit, item_ids: Sequence[str]) -> NDArray[np.float64]:
        """The truth for a slate in this order. Given the visit, positions are independent."""
        if len(set(item_ids)) < len(item_ids):
            raise InputError("a slate holds the same item twice")
        rows = self._catalogue.rows(item_ids)
        return self._attraction(visit)[rows] * self.attention(len(rows))

    def purchase_probabilities(self, visit: Visit, item_ids: Sequence[str]) -> NDArray[np.float64]:
        products = map(self.product, item_ids)
        carts = np.fromiter((cart_probability(visit.taste, one) for one in products), np.float64)
        return self.click_probabilities(visit, item_ids) * carts * PURCHASES_PER_CART

    def best_slate(self, visit: Visit, k: int) -> list[str]:
        """The slate with the most expected clicks, against which regret is measured."""
        rows = np.argsort(-self._attraction(visit), kind="stable")[:k]
        return [self.products[row].item_id for row in rows]

    def _attraction(self, visit: Visit) -> NDArray[np.float64]:
        probabilities = attraction(self._catalogue, visit.taste, visit.intent)
        probabilities[list(visit.clicked)] *= ALREADY_CLICKED
        return probabilities

    def _admit_visitor(self) -> None:
        arrival, random = self._next_arrival, self._traffic
        self._next_arrival += random.expovariate(self.settings.visits_per_hour / HOUR)
        number = int(self.settings.visitors * random.random() ** 1.5)  # low numbers are regulars
        user_id, taste = f"visitor-{number + 1}", TASTES[number % len(TASTES)]
        if user_id not in self._visits:
            intent = pick_shelf(random.choice(taste.departments), random)
            self._visit_count += 1
            self._visits[user_id] = Visit(user_id, f"visit-{self._visit_count}", taste, intent)
            heapq.heappush(self._pages, (arrival, user_id))

    def _move_clock(self, to: float) -> None:
        self.now = max(self.now, round(to, 3))
        rate = self.settings.new_items_per_hour
        while (hour := self.settings.start + (self._hours + 1) * HOUR) <= self.now:
            self._hours += 1
            arrivals = self.settings.items + int(self._hours * rate) - len(self.products)
            self._announce(self._catalogue.pass_hour(arrivals, hour))
            self._running_totals.clear()

    def _click(self, visit: Visit, row: int, slate: RawEvent) -> Product:
        product, random = self.products[row], self._choices
        visit.clicked.add(row)
        self._interact(visit, product, "click", self.now, slate)
        self._maybe_dislike(visit, row, DISLIKES_PER_CLICK, slate)
        if random.random() < cart_probability(visit.taste, product):
            carted = self.now + random.uniform(*SECONDS_TO_CART)
            self._interact(visit, product, "cart", carted, slate)
            if random.random() < PURCHASES_PER_CART:
                bought = carted + random.uniform(*SECONDS_TO_PURCHASE)
                self._interact(visit, product, "purchase", bought, slate)
        return product

    def _maybe_dislike(self, visit: Visit, row: int, chance: float, slate: RawEvent) -> None:
        product = self.products[row]
        if product.brand == visit.taste.shunned_brand and self._choices.random() < chance:
            self._interact(visit, product, "dislike", self.now, slate)

    def _interact(
        self, visit: Visit, product: Product, action: str, time: float, slate: RawEvent
    ) -> None:
        fields = {"item_id": product.item_id, "event_type": action, "session_id": visit.session_id}
        self._schedule(visit, round(time, 3), fields | slate)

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
