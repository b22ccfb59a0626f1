"""How many users and items are kept. A change is written to the log and applies from there on."""

from tidefeed.config.fields import Count, Section


class Retention(Section, frozen=True):
    users: Count = 10_000_000
    spare_items: Count = 1_000_000  # besides those that the catalogue lists as on offer
    retire_listed_items: bool = False  # count those as spare too
