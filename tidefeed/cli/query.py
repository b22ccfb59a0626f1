"""Commands that read a data folder. They change nothing, and work while it is being served."""

from typing import Annotated

import typer

from tidefeed.cli.common import (
    ConfigOption,
    DataOption,
    JsonOption,
    print_json,
    print_table,
    printable,
)


def recommend(
    user: Annotated[str, typer.Argument(help="The user's id.")],
    data: DataOption,
    k: Annotated[int, typer.Option("--k", "-k", help="How many items.")] = 10,
    placement: Annotated[str, typer.Option(help="Whose settings apply.")] = "default",
    why_not: Annotated[
        str | None, typer.Option(metavar="ITEM", help="Say why this item is not in the list.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a user's list, with the reasons for each item."""
    from tidefeed.recommender import Recommender

    with Recommender(data, config, read_only=True) as recommender:
        if why_not is not None:
            verdict = recommender.why_not(user, why_not, k, placement=placement)
            return print_json(verdict) if as_json else print(printable(verdict.explanation))
        slate = recommender.recommend(user, k, placement=placement, record=False)
        if as_json:
            return print_json(slate)
        label = recommender.engine.label
        rows = [
            (rank, item.item_id, label(item.item_id), f"{item.score:.4f}", "; ".join(item.reasons))
            for rank, item in enumerate(slate.items, 1)
        ]
    return print_table(("#", "item", "title", "score", "reasons"), rows)


def stats(data: DataOption, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Print what has been learned so far."""
    from tidefeed.recommender import Recommender

    with Recommender(data, config, read_only=True) as recommender:
        figures = recommender.stats()
    if as_json:
        return print_json(figures)
    rows: list[tuple[str, object]] = []
    for name, figure in figures.items():
        if isinstance(figure, dict):
            rows += [(name, ""), *((f"  {part}", value) for part, value in figure.items())]
        else:
            rows.append((name, figure))
    return print_table(("figure", "value"), rows)
