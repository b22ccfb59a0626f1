"""The simulated shop's visitors, using a running server as its pages would."""

import logging
import time
from collections.abc import Sequence
from random import Random
from threading import Event

from tidefeed.client import Client, ServerError
from tidefeed.config.server import Server
from tidefeed.streams.simulator import RawEvent, Shop

logger = logging.getLogger(__name__)

PACE = 60  # seconds of the shop to one real second, which makes about ten pages a second
REST_SECONDS = 5.0  # after a failed call


def keep_visiting(
    shop: Shop, url: str, server: Server, placements: Sequence[str], stop: Event
) -> None:
    """Until `stop` is set, view pages of these placements and post what visitors do on them."""
    random = Random(0)
    reader, writer = (
        Client(url, next(iter(keys + server.admin_keys), None), retries=0)
        for keys in (server.read_keys, server.write_keys)
    )
    with reader, writer:
        rest = 0.0
        while not stop.wait(rest):
            began, shop_time = time.monotonic(), shop.now
            try:
                _view_page(shop, reader, writer, random.choice(placements))
                rest = max((shop.now - shop_time) / PACE - (time.monotonic() - began), 0)
            except ServerError as error:
                # If the server was only stopping, `stop` is set within the rest.
                if not stop.wait(REST_SECONDS):
                    logger.warning("a simulated visitor was turned away: %s", error)


def _view_page(shop: Shop, reader: Client, writer: Client, placement: str) -> None:
    visit = shop.next_page()
    slate = reader.recommend(visit.user_id, placement=placement)
    sold = {product.item_id for product in shop.products}  # anyone may have posted other items
    shown = [item.item_id for item in slate.items if item.item_id in sold]
    shop.view_page(visit, shown, slate.slate_id)
    writer.ingest(map(_in_the_present, shop.due_events()))


def _in_the_present(event: RawEvent) -> RawEvent:
    """The shop's clock runs fast, and a playground's clicks do not, so both take the server's."""
    return event | {"published_at" if "published_at" in event else "timestamp": time.time()}
