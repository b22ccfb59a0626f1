"""What diversity, exploration and fatigue each earn, in a simulated shop where new items arrive."""

import typer

from tidefeed.replay.closed_loop import Trial, simulate
from tidefeed.streams.simulator import ShopSettings

WITHOUT = {
    "diversity": {"diversity": {"kernel": "off"}},
    "exploration": {"explore": {"share": 0}},
    "fatigue": {"placements": {"default": {"fatigue": {"by": 1}}}},
}
FIGURES = (
    "slate_click_share",
    "expected_slate_click_share",
    "clicks",
    "expected_clicks",
    "new_item_clicks",
)


def main(
    parts: list[str], seeds: int = 5, first_seed: int = 0, hours: float = 12, arrivals: float = 5
):
    """Each of PARTS (diversity, exploration, fatigue) is switched off in turn."""
    configs = {"default": {}} | {part: WITHOUT[part] for part in parts}
    trial = Trial(hours=hours, shop=ShopSettings(new_items_per_hour=arrivals))
    outcomes = simulate(configs, trial, range(first_seed, first_seed + seeds))
    for figure in FIGURES:
        level = outcomes["default"].figures[figure].mean
        print(f"{figure}: {level:.4g} on default settings")
        for part in parts:
            loss = outcomes[part].changes[figure]
            print(f"  {part} adds {-loss.mean:+.4g} (95%: {-loss.high:+.4g} to {-loss.low:+.4g})")


if __name__ == "__main__":
    typer.run(main)
