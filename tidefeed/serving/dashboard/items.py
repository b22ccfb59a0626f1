"""Items as the dashboard shows and finds them."""

from msgspec import Struct

from tidefeed.serving.turns import Steps
from tidefeed.state.catalogue import Catalogue

MOST_MATCHES = 8
ITEMS_PER_STEP = 2000


class Card(Struct):
    item_id: str
    title: str | None = None
    category: str | None = None
    price: object = None


def card(catalogue: Catalogue, item_id: str) -> Card:
    if item_id not in catalogue.numbers:
        return Card(item_id)
    entry = catalogue.entry(catalogue.numbers[item_id])
    category = next(map(str, entry.categories or ()), None)
    return Card(item_id, entry.title or None, category, (entry.attributes or {}).get("price"))


def search(catalogue: Catalogue, text: str) -> Steps[list[Card]]:
    """The item with this id, and the first whose id or title holds the text, in any letter case."""
    found, wanted = [text] if text in catalogue.numbers else [], text.casefold()
    for start in range(0, len(catalogue.ids), ITEMS_PER_STEP):
        for number, item_id in enumerate(catalogue.ids[start : start + ITEMS_PER_STEP], start):
            words = f"{item_id}\n{catalogue.titles.get(number, '')}".casefold()
            if item_id and item_id != text and wanted in words:
                found.append(item_id)
        if len(found) >= MOST_MATCHES:
            break
        yield
    return [card(catalogue, item_id) for item_id in found[:MOST_MATCHES]]
