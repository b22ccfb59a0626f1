"""Who comes to the simulated shop, and what draws them to an item."""

from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidefeed.streams.simulator.catalogue import BRANDS, SHELVES, Catalogue, Product, Shelf


class Taste(NamedTuple):
    name: str
    departments: tuple[str, str]
    loved_brand: str
    shunned_brand: str
    budget: float


TASTES = (
    Taste("adventurer", ("Outdoors", "Sport"), "Alder", "Isla", 90),
    Taste("athlete", ("Sport", "Tech"), "Brio", "Holm", 70),
    Taste("cook", ("Kitchen", "Home"), "Corva", "Gale", 50),
    Taste("homebody", ("Home", "Hobbies"), "Dunlin", "Brio", 35),
    Taste("tinkerer", ("Tech", "Hobbies"), "Elmet", "Alder", 120),
    Taste("forager", ("Outdoors", "Kitchen"), "Fenn", "Juno", 45),
)

# How much an item's shelf draws a visitor, by its closeness to what they came for.
ON_INTENT, SAME_DEPARTMENT, TO_TASTE, ELSEWHERE = 0.25, 0.03, 0.015, 0.001
LOVED_BRAND, SHUNNED_BRAND = 2.0, 0.3
ALREADY_CLICKED = 0.1
NEARBY_SHIFT = 0.5
PURCHASES_PER_CART = 0.5


class Deed(NamedTuple):
    """A click, cart, purchase or dislike, which may lie a few minutes ahead."""

    action: str
    product: Product
    position: int  # in the slate, from 1; 0 for a product that was found unaided
    time: float


@dataclass(slots=True)
class Visit:
    """One session. Its `taste` and `intent` are hidden from recommenders."""

    user_id: str
    session_id: str
    taste: Taste
    intent: Shelf
    clicked: set[int] = field(default_factory=set)  # catalogue rows
    pages: int = 0
    fruitless_pages: int = 0
    has_left: bool = False

    @property
    def frustration(self) -> float:
        """The share of its pages on which nothing was worth a click."""
        return self.fruitless_pages / max(self.pages, 1)

    def shift_intent(self, random: Random) -> None:
        """Move to a shelf in the same department, or in one that suits the visitor's taste."""
        nearby, to_taste = random.random() < NEARBY_SHIFT, random.choice(self.taste.departments)
        self.intent = pick_shelf(self.intent.department if nearby else to_taste, random)


def pick_shelf(department: str, random: Random) -> Shelf:
    return random.choice([shelf for shelf in SHELVES if shelf.department == department])


def attraction(catalogue: Catalogue, taste: Taste, intent: Shelf) -> NDArray[np.float64]:
    """For each product, the probability of a click by a visitor who notices it.

    That is `1 − exp(−appeal × (1 + heat) × shelf match × brand match)`.
    """
    match = _matches(taste, intent)[catalogue.shelf, catalogue.brand]
    probabilities: NDArray[np.float64] = -np.expm1(-catalogue.appeal * (1 + catalogue.heat) * match)
    return probabilities


def cart_probability(taste: Taste, product: Product) -> float:
    """The probability that a click leads to a cart. A price at the budget halves it."""
    if product.brand == taste.shunned_brand:
        return 0.0
    return product.quality / (1 + product.price / taste.budget)


@cache
def _matches(taste: Taste, intent: Shelf) -> NDArray[np.float64]:
    """A table of shelves by brands."""
    brands = {taste.loved_brand: LOVED_BRAND, taste.shunned_brand: SHUNNED_BRAND}
    return np.outer(
        [_shelf_match(shelf, taste, intent) for shelf in SHELVES],
        [brands.get(brand, 1.0) for brand in BRANDS],
    )


def _shelf_match(shelf: Shelf, taste: Taste, intent: Shelf) -> float:
    if shelf == intent:
        return ON_INTENT
    if shelf.department == intent.department:
        return SAME_DEPARTMENT
    return TO_TASTE if shelf.department in taste.departments else ELSEWHERE
