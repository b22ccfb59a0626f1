"""A seeded shop that knows its visitors' true click probabilities."""

from tidefeed.streams.simulator.catalogue import SHELVES, Product, Shelf
from tidefeed.streams.simulator.settings import ShopSettings
from tidefeed.streams.simulator.shop import RawEvent, Rewards, Shop
from tidefeed.streams.simulator.visitors import TASTES, Deed, Taste, Visit

__all__ = [
    "SHELVES",
    "TASTES",
    "Deed",
    "Product",
    "RawEvent",
    "Rewards",
    "Shelf",
    "Shop",
    "ShopSettings",
    "Taste",
    "Visit",
]
