"""What the simulated shop sells, and which of it is in fashion."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np

from tidefeed.errors import InputError


class Shelf(NamedTuple):
    department: str
    name: str
    usual_price: float
    goods: str


SHELVES = (
    Shelf("Outdoors", "Camping", 80, "Tent, Sleeping Bag, Camp Stove, Lantern, Hammock"),
    Shelf("Outdoors", "Hiking", 60, "Hiking Boots, Daypack, Trail Poles, Compass, Rain Shell"),
    Shelf("Outdoors", "Climbing", 55, "Harness, Climbing Rope, Chalk Bag, Carabiner, Crash Pad"),
    Shelf("Sport", "Running", 50, "Running Shoes, Race Vest, Pace Watch, Running Socks"),
    Shelf("Sport", "Cycling", 45, "Bike Helmet, Bike Light, Saddle, Tyre Pump, Pannier"),
    Shelf("Sport", "Yoga", 25, "Yoga Mat, Yoga Block, Bolster, Leggings, Yoga Strap"),
    Shelf("Kitchen", "Coffee", 45, "Coffee Grinder, Espresso Maker, Milk Frother, Moka Pot"),
    Shelf("Kitchen", "Baking", 20, "Loaf Tin, Rolling Pin, Mixing Bowl, Whisk, Cake Stand"),
    Shelf("Kitchen", "Cookware", 50, "Skillet, Wok, Stockpot, Chef's Knife, Saucepan"),
    Shelf("Home", "Lighting", 40, "Desk Lamp, Floor Lamp, Pendant Light, Wall Light"),
    Shelf("Home", "Bedding", 45, "Duvet, Pillow, Linen Sheets, Wool Blanket, Quilt"),
    Shelf("Home", "Garden", 20, "Planter, Watering Can, Trowel, Pruners, Seed Tray"),
    Shelf("Tech", "Audio", 90, "Headphones, Speaker, Turntable, Earbuds, Amplifier"),
    Shelf("Tech", "Cameras", 140, "Camera, Zoom Lens, Tripod, Camera Bag, Flash"),
    Shelf("Tech", "Gaming", 60, "Gamepad, Keyboard, Gaming Mouse, Headset, Joystick"),
    Shelf("Hobbies", "Painting", 18, "Easel, Brush Set, Watercolours, Sketchbook, Canvas"),
    Shelf("Hobbies", "Music", 85, "Guitar, Ukulele, Metronome, Harmonica, Drum Pad"),
    Shelf("Hobbies", "Games", 25, "Chess Set, Jigsaw, Card Game, Dominoes, Dice Set"),
)
BRANDS = ("Alder", "Brio", "Corva", "Dunlin", "Elmet", "Fenn", "Gale", "Holm", "Isla", "Juno")
EDITIONS = ("", " Max", " Lite", " Mini", " Plus", " Pro")

TRENDS_PER_HOUR = 0.3
TREND_HEAT = 12.0
NEW_ITEM_HEAT = 1.5
HOURLY_COOLING = 0.92


@dataclass(frozen=True, slots=True)
class Product:
    """`appeal` draws clicks and `quality` turns them into carts. Events reveal neither."""

    item_id: str
    title: str
    shelf: Shelf
    brand: str
    price: float
    margin: float
    published_at: float
    appeal: float
    quality: float

    def event(self) -> dict[str, Any]:
        return {
            "kind": "item",
            "item_id": self.item_id,
            "title": self.title,
            "categories": [self.shelf.name, self.shelf.department],
            "attributes": {"price": self.price, "margin": self.margin},
            "producer_id": self.brand,
            "published_at": self.published_at,
        }


class Catalogue:
    """The products, and columns of them with one row each."""

    def __init__(self, random: Random, size: int, now: float) -> None:
        self._random = random
        self._titles: Counter[str] = Counter()
        self._rows: dict[str, int] = {}
        self.products: list[Product] = []
        self.heat = np.zeros(0)
        self._stock(size, now, heat=0.0)

    def rows(self, item_ids: Iterable[str]) -> list[int]:
        try:
            return [self._rows[item_id] for item_id in item_ids]
        except KeyError as error:
            raise InputError(f"the simulated shop sells no item {error}") from None

    def pass_hour(self, arrivals: int, now: float) -> list[Product]:
        """Cool old trends, perhaps start one, and stock and return the new products."""
        self.heat *= HOURLY_COOLING
        if self._random.random() < TRENDS_PER_HOUR:
            self.heat[self._random.randrange(len(self.products))] += TREND_HEAT
        return self._stock(arrivals, now, NEW_ITEM_HEAT)

    def _stock(self, count: int, now: float, heat: float) -> list[Product]:
        first = len(self.products)
        for row in range(first, first + count):
            product = self._invent(row, now)
            self.products.append(product)
            self._rows[product.item_id] = row
        self.heat = np.append(self.heat, np.full(count, heat))
        self.appeal = np.array([product.appeal for product in self.products])
        self.shelf = np.arange(len(self.products)) % len(SHELVES)
        self.brand = np.array([BRANDS.index(product.brand) for product in self.products])
        return self.products[first:]

    def _invent(self, row: int, now: float) -> Product:
        random = self._random
        shelf, brand = SHELVES[row % len(SHELVES)], random.choice(BRANDS)
        title = f"{brand} {random.choice(shelf.goods.split(', '))}{random.choice(EDITIONS)}"
        self._titles[title] += 1
        version = self._titles[title]
        price = round(shelf.usual_price * random.lognormvariate(0, 0.4)) + 0.99
        return Product(
            item_id=f"sku-{row + 1}",
            title=title if version == 1 else f"{title} {version}",
            shelf=shelf,
            brand=brand,
            price=round(price, 2),
            margin=round(price * random.uniform(0.1, 0.5), 2),
            published_at=now,
            appeal=random.lognormvariate(0, 0.7),
            quality=random.betavariate(1.5, 4),
        )
