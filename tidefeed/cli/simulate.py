"""The command that compares configs in the simulated shop."""

from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from tidefeed.cli import variants
from tidefeed.cli.common import JsonOption, print_json, print_table, printable, results
from tidefeed.cli.file_options import progress_bar
from tidefeed.config.placements import DEFAULT_PLACEMENT
from tidefeed.errors import ConfigError

if TYPE_CHECKING:
    from tidefeed.replay.closed_loop import Outcome
    from tidefeed.streams.simulator import ShopSettings

# Each figure's title and decimals.
_SHOWN = {
    "clicks": ("clicks", 0),
    "slate_click_share": ("slates with a click", 4),
    "carts": ("carts", 1),
    "purchases": ("purchases", 1),
    "profit": ("profit", 0),
    "dislikes": ("dislikes", 1),
    "new_item_clicks": ("clicks on new items", 1),
    "regret_per_page": ("regret per page", 4),
    "shop_purchases": ("purchases, unaided too", 1),
    "pages_per_visit": ("pages per visit", 3),
    "return_rate": ("return rate", 4),
    "items_shown": ("items shown", 0),
    "models_trained": ("models that passed the gate", 1),
}


def simulate(
    config: variants.ConfigsOption = None,
    tries: variants.TryOption = None,
    hours: Annotated[float, typer.Option(help="Simulated hours to measure in each run.")] = 6.0,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="How many shops to run in.")] = 5,
    history: Annotated[int, typer.Option(help="Organic events to learn first.")] = 20_000,
    warm_hours: Annotated[float, typer.Option(help="Hours to serve before measuring.")] = 0.0,
    train: Annotated[bool, typer.Option("--train", help="Train just before measuring.")] = False,
    placement: variants.PlacementOption = DEFAULT_PLACEMENT,
    k: variants.LengthOption = 10,
    shop: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A shop setting, as in items=2000. Repeatable."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare configs in a simulated shop, whose visitors respond to the lists."""
    from tidefeed.replay import closed_loop
    from tidefeed.replay.plan import require_fair

    configs, request = variants.named_configs(config, tries), {"k": k, "placement": placement}
    require_fair(configs.values(), placement, train)
    trial = closed_loop.Trial(hours, history, warm_hours, train, request, _shop(shop or []))
    with progress_bar("Simulating", seeds * len(configs)) as advance:
        outcomes = closed_loop.simulate(configs, trial, range(seeds), advance)
    if as_json:
        return print_json(outcomes)
    results.print(f"The mean of {seeds} run{'s' * (seeds > 1)} of {hours:g} simulated hours.")
    return _print_outcomes(outcomes)


def _shop(pairs: list[str]) -> "ShopSettings":
    from tidefeed.streams.simulator import ShopSettings

    given = {name: value for name, _, value in (pair.partition("=") for pair in pairs)}
    if unknown := given.keys() - (known := vars(ShopSettings())):
        raise ConfigError(f"the shop has no setting {min(unknown)!r}, only {', '.join(known)}")
    try:
        return msgspec.convert(given, ShopSettings, strict=False)
    except msgspec.ValidationError as error:
        cause = str(error).removeprefix("bad shop setting: ").replace("`$.", "`")
        raise ConfigError(f"bad shop setting: {cause}") from None


def _print_outcomes(outcomes: dict[str, "Outcome"]) -> None:
    from tidefeed.replay.wording import change, margin

    (first_name, first), *others = outcomes.items()
    rows = [
        [title, margin(first.figures[key], digits)]
        + [change(other.changes[key], digits) for _, other in others]
        for key, (title, digits) in _SHOWN.items()
        if key in first.figures
    ]
    results.print()
    print_table(["", *map(printable, outcomes)], rows)
    results.print("\n± gives the 95% interval over seeds.")
    if others:
        results.print(
            f"Changes are from {printable(first_name)}, seed by seed. * marks an interval that "
            "leaves out zero."
        )
