"""The command that shows Tidefeed at work in a simulated shop."""

import json
import sys
import webbrowser
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from tidefeed.cli.common import notices, results
from tidefeed.config import Config, load_config
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.recommender import Recommender
    from tidefeed.streams.simulator import Product, Shop

HISTORY = 50_000
TRAINING_STEPS = 200
LIST_LENGTH = 5
STORY = (
    ("Camping", "She clicks {}:"),
    ("Coffee", "She turns to coffee and clicks {}:"),
    ("Coffee", "She stays with coffee and clicks {}:"),
)
SETTINGS = {
    "placements": {
        "varied": {"caps": {"category": 3}},
        "under-30": {"filter": {"price": {"lt": 30}}},
        "home": {},
        "product": {},
    },
    "experiments": {
        "does-personal-pay": {
            "placements": ["home"],
            "variants": {
                "control": {"share": 0.5},
                "trending-only": {"share": 0.5, "settings": {"sources": ["trending"]}},
            },
        },
        "lift-cheap-items": {
            "by": "producer",
            "salt": "3",  # which deals the six brands that visitors love evenly
            "placements": ["product"],
            "variants": {
                "control": {"share": 0.5},
                "lifted": {
                    "share": 0.5,
                    "settings": {"boosts": [{"filter": {"price": {"lt": 30}}, "by": 3}]},
                },
            },
        },
    },
}
VISITED = ("home", "product")


def demo(
    serve: Annotated[
        bool, typer.Option(help="Serve the shop and its dashboard afterwards.")
    ] = True,
    browser: Annotated[
        bool, typer.Option(help="Open the dashboard, if this is run in a terminal.")
    ] = True,
    port: Annotated[int | None, typer.Option(help="The HTTP port; 0 takes a free one.")] = None,
    data: Annotated[
        Path | None, typer.Option(help="A new folder to keep the state in, instead of dropping it.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Each seed gives another shop.")] = 0,
) -> None:
    """Learn a simulated shop, show one visitor's list changing, and open the dashboard."""
    from tidefeed.recommender import Recommender
    from tidefeed.streams.simulator import Shop

    config = load_config(SETTINGS, server={"port": port}, training={"steps": TRAINING_STEPS})
    if data and data.is_dir() and any(data.iterdir()):
        raise InputError(
            f"{data} is not empty, and the demo would mix simulated events into it; "
            "name a new folder, or open this one with `tidefeed serve --data`"
        )
    place = nullcontext(str(data)) if data else TemporaryDirectory(prefix="tidefeed-demo-")
    with place as folder, Recommender(folder, config) as recommender:
        shop = Shop(seed)
        _learn(recommender, shop)
        _follow_visitor(recommender, shop)
        if serve:
            _serve(recommender, config, shop, browser and sys.stdout.isatty())


def _serve(recommender: "Recommender", config: Config, shop: "Shop", opens_browser: bool) -> None:
    from tidefeed.agents import local
    from tidefeed.replay.live_visitors import keep_visiting

    stop = Event()

    def begin(url: str) -> None:
        _suggest_commands(url, shop)
        visits = shop, url, config.server, VISITED, stop
        Thread(target=keep_visiting, args=visits, daemon=True).start()
        if opens_browser:  # the call can last as long as the browser does
            Thread(target=webbrowser.open, args=[url], daemon=True).start()

    try:
        local.serve(recommender, config, begin)
    finally:
        stop.set()


def _learn(recommender: "Recommender", shop: "Shop") -> None:
    notices.print("Starting. The first run compiles the models, which takes up to a minute.")
    with notices.status("Learning the shop"):
        recommender.engine.warm()
        recommender.ingest(shop.organic(HISTORY))
    with notices.status("Training a small sequence model"):
        trained = recommender.train()
    stats = recommender.stats()
    results.print(
        f"Learned {stats['events']:,} events from a simulated shop: "
        f"{stats['users']:,} visitors, {stats['items']:,} items."
    )
    results.print(trained.summary)


def _follow_visitor(recommender: "Recommender", shop: "Shop") -> None:
    _show_list(recommender, shop, "Ada arrives. She is new, so she gets what others like:")
    clicked: list[str] = []
    for shelf, heading in STORY:
        product = _favourite(shop, shelf, clicked)
        clicked.append(product.item_id)
        recommender.ingest(_click("ada", product) | {"timestamp": shop.now})
        _show_list(recommender, shop, heading.format(product.title))


def _favourite(shop: "Shop", shelf_name: str, but: Sequence[str] = ()) -> "Product":
    """What a visitor who came for this shelf is most likely to click."""
    from tidefeed.streams.simulator import SHELVES, TASTES, Visit

    shelf = next(shelf for shelf in SHELVES if shelf.name == shelf_name)
    taste = next(taste for taste in TASTES if shelf.department in taste.departments)
    best = shop.best_slate(Visit("", "", taste, shelf), len(shop.products))
    products = (shop.product(item_id) for item_id in best if item_id not in but)
    return next(product for product in products if product.shelf == shelf)


def _click(user_id: str, product: "Product") -> dict[str, object]:
    return {"user_id": user_id, "item_id": product.item_id, "event_type": "click"}


def _show_list(recommender: "Recommender", shop: "Shop", heading: str) -> None:
    results.print(f"\n{heading}", style="bold")
    for rank, item in enumerate(recommender.recommend("ada", LIST_LENGTH, now=shop.now).items, 1):
        product = shop.product(item.item_id)
        line = Text.assemble(
            f" {rank} {product.title:<26} ",
            (f"{product.shelf.name:<8} ", "cyan"),
            (item.reasons[0], "dim"),
        )
        results.print(line, no_wrap=True, overflow="ellipsis")


def _suggest_commands(url: str, shop: "Shop") -> None:
    product = _favourite(shop, "Audio")

    def post(path: str, body: dict[str, object]) -> str:
        return f"  curl {url}/v1/{path} \\\n    -d '{json.dumps(body)}'"

    results.print(f"\nIn another terminal, have Bob click {product.title}:", style="bold")
    results.print(post("events", _click("bob", product)), soft_wrap=True)
    results.print("Then ask for his list:", style="bold")
    results.print(post("recommend", {"user_id": "bob", "k": LIST_LENGTH}), soft_wrap=True)
    results.print("Or for what has been learned:", style="bold")
    results.print(f"  curl {url}/v1/stats\n", soft_wrap=True)
    results.print("Simulated visitors, such as visitor-1, are shopping now.")
    results.print(f"The dashboard is at {url}/", style="bold")
