"""A seeded shop that knows its visitors' true click probabilities."""

from tidefeed.streams.simulator.catalogue import SHELVES, Product, Shelf
from tidefeed.streams.simulator.shop import RawEvent, Shop, ShopSettings
from tidefeed.streams.simulator.visitors import TASTES, Taste, Visit

__all__ = [
    "SHELVES",
    "TASTES",
    "Product",
    "RawEvent",
    "Shelf",
    "Shop",
    "ShopSettings",
    "Taste",
    "Visit",
]
