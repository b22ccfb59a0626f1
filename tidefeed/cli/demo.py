"""The command that shows Tidefeed at work in a simulated shop."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from tidefeed.cli.common import notices, results
from tidefeed.config import Server, load_config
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


def demo(
    serve: Annotated[bool, typer.Option(help="Serve the shop over HTTP afterwards.")] = True,
    port: Annotated[int | None, typer.Option(help="The HTTP port; 0 takes a free one.")] = None,
    data: Annotated[
        Path | None, typer.Option(help="A new folder to keep the state in, instead of dropping it.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Each seed gives another shop.")] = 0,
) -> None:
    """Learn a simulated shop, show one visitor's list changing, and serve."""
    from tidefeed.recommender import Recommender
    from tidefeed.streams.simulator import Shop

    config = load_config(server={"port": port}, training={"steps": TRAINING_STEPS})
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
            from tidefeed.agents import local

            _suggest_commands(config.server, shop)
            local.serve(recommender, config)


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


def _suggest_commands(server: Server, shop: "Shop") -> None:
    product = _favourite(shop, "Audio")
    host = f"[{server.host}]" if ":" in server.host else server.host
    url = f"http://{host}:{server.port or 'PORT'}/v1"

    def post(path: str, body: dict[str, object]) -> str:
        return f"  curl {url}/{path} \\\n    -d '{json.dumps(body)}'"

    results.print(f"\nIn another terminal, have Bob click {product.title}:", style="bold")
    results.print(post("events", _click("bob", product)), soft_wrap=True)
    results.print("Then ask for his list:", style="bold")
    results.print(post("recommend", {"user_id": "bob", "k": LIST_LENGTH}), soft_wrap=True)
    results.print("Or for what has been learned:", style="bold")
    results.print(f"  curl {url}/stats\n", soft_wrap=True)
