"""Closed-loop runs: simulated visitors respond to the lists, and the engine learns from that."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tidefeed.config import ConfigSource, load_config
from tidefeed.errors import InputError
from tidefeed.intervals import Estimate, estimate
from tidefeed.recommender import Recommender
from tidefeed.replay.retraining import repeatable
from tidefeed.serving.messages import Slate
from tidefeed.streams.events import validate
from tidefeed.streams.records import pack
from tidefeed.streams.simulator import Deed, Rewards, Shop, ShopSettings
from tidefeed.streams.simulator.shop import HOUR

Totals = dict[str, float]


@dataclass(frozen=True)
class Trial:
    """One run: `history` organic events, `warm_hours` of serving, and `hours` that are measured."""

    hours: float = 6.0
    history: int = 20_000
    warm_hours: float = 0.0
    train: bool = False  # once, just before the measured hours
    request: Mapping[str, Any] = field(default_factory=dict)  # arguments of `recommend`
    shop: ShopSettings = field(default_factory=ShopSettings)

    def __post_init__(self) -> None:
        if not (0 < self.hours <= 10_000 and 0 <= self.warm_hours <= 10_000):
            raise InputError("`hours` must be above 0, and it and `warm_hours` at most 10,000")
        if not 0 <= self.history <= 5_000_000:
            raise InputError("`history` must be from 0 to 5,000,000 events")


class Page(NamedTuple):
    user_id: str
    session_id: str
    time: float
    slate: Slate
    expected: Rewards  # the truth for each position
    best_clicks: float  # expected of an oracle that knows the visitor's intent
    deeds: list[Deed]


class Outcome(Struct, frozen=True):
    """One config's figures over the seeds. `changes` are from the first config, seed by seed."""

    figures: dict[str, Estimate]
    changes: dict[str, Estimate]
    runs: list[Totals]


def simulate(
    configs: Mapping[str, ConfigSource],
    trial: Trial | None = None,
    seeds: Sequence[int] = range(5),
    advance: Callable[[int], object] = lambda runs: None,
) -> dict[str, Outcome]:
    """Run each config in the shop of each seed."""
    if not (configs and seeds):
        raise InputError("a simulation needs at least one config and one seed")
    loaded = {name: load_config(config) for name, config in configs.items()}
    runs: dict[str, list[Totals]] = {name: [] for name in configs}
    for seed in seeds:
        for name, config in loaded.items():
            runs[name].append(run(config, trial or Trial(), seed))
            advance(1)
    return compare(runs)


def compare(runs: Mapping[str, list[Totals]]) -> dict[str, Outcome]:
    """Intervals over seeds, from each system's totals in the same order of seeds."""
    reference, outcomes = next(iter(runs.values())), dict[str, Outcome]()
    for name, own in runs.items():
        figures = {key: estimate([one[key] for one in own]) for key in own[0]}
        pairs = list(zip(own, reference, strict=True))
        changes = {key: estimate([one[key] - base[key] for one, base in pairs]) for key in own[0]}
        outcomes[name] = Outcome(figures, changes if outcomes else {}, own)
    return outcomes


def run(config: ConfigSource, trial: Trial, seed: int) -> Totals:
    shop, config = Shop(seed, trial.shop), load_config(config)
    with (
        TemporaryDirectory(prefix="tidefeed-simulate-") as folder,
        Recommender(folder, replace(config, training=repeatable(config.training))) as recommender,
    ):
        recommender.ingest(shop.organic(trial.history))
        for _ in serve(recommender, shop, trial.warm_hours, **trial.request):
            pass
        trained = {}
        if trial.train:
            results = recommender.train().models.values()
            trained["models_trained"] = sum(not result.refusal for result in results)
        pages = serve(recommender, shop, trial.hours, **trial.request)
        return add_up(pages, new_since=shop.now) | trained


def serve(recommender: Recommender, shop: Shop, hours: float, **request: Any) -> Iterator[Page]:
    """Answer each page view of the next `hours` with `recommend(user, **request)`.

    Slates are recorded, and impressions and actions are reported as they fall due.
    """
    end = shop.now + hours * HOUR
    while shop.now < end:
        visit = shop.next_page()
        _report(recommender, shop)
        slate = recommender.recommend(visit.user_id, now=shop.now, **request)
        shown = [item.item_id for item in slate.items]
        expected = shop.expected_rewards(visit, shown)
        best = shop.click_probabilities(visit, shop.best_slate(visit, request.get("k", 10))).sum()
        deeds = shop.view_page(visit, shown, slate.slate_id)
        yield Page(visit.user_id, visit.session_id, shop.now, slate, expected, float(best), deeds)
    _report(recommender, shop)


def add_up(pages: Iterable[Page], new_since: float = 0.0) -> Totals:
    """`shop_` figures include what visitors found unaided. Items from `new_since` on are new."""
    sums: Totals = dict.fromkeys(_SUMS, 0.0)
    visitors: dict[str, str] = {}
    shown: set[str] = set()
    for page in pages:
        for name, amount in _amounts(page, new_since):
            sums[name] += amount
        visitors[page.session_id] = page.user_id
        shown.update(item.item_id for item in page.slate.items)
    visits, views = Counter(visitors.values()), max(sums["pages"], 1)
    return sums | {
        "slate_click_share": sums["slates_with_click"] / views,
        "expected_slate_click_share": sums["expected_slates_with_click"] / views,
        "regret_per_page": sums["regret"] / views,
        "pages_per_visit": sums["pages"] / max(len(visitors), 1),
        "return_rate": sum(count > 1 for count in visits.values()) / max(len(visits), 1),
        "items_shown": len(shown),
    }


_SUMS = (
    *("pages", "clicks", "slates_with_click", "carts", "purchases", "profit", "dislikes"),
    *("new_item_clicks", "shop_purchases", "shop_profit", "regret", "expected_slates_with_click"),
    *(f"expected_{reward}" for reward in Rewards._fields),
)


def _amounts(page: Page, new_since: float) -> Iterator[tuple[str, float]]:
    yield "pages", 1
    yield "slates_with_click", any(one.action == "click" and one.position for one in page.deeds)
    yield "expected_slates_with_click", 1 - float((1 - page.expected.clicks).prod())
    yield "regret", page.best_clicks - float(page.expected.clicks.sum())
    for reward, expected in zip(Rewards._fields, page.expected, strict=True):
        yield f"expected_{reward}", float(expected.sum())
    for action, product, position, _ in page.deeds:
        if action == "purchase":
            yield from (("shop_purchases", 1), ("shop_profit", product.margin))
        if position:
            yield f"{action}s", 1
            yield "profit", product.margin * (action == "purchase")
            yield "new_item_clicks", action == "click" and product.published_at >= new_since


def _report(recommender: Recommender, shop: Shop) -> None:
    """`ingest`, on the shop's clock and with no wait for the disk."""
    if events := validate(shop.due_events())[0]:
        recommender.commit([pack(events, shop.now)], sync=False)
