"""From a copy of the table to slates with labels: each action joins the showing that led to it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tidefeed.errors import TrainingError
from tidefeed.models.kernels import Array
from tidefeed.models.online import ratings
from tidefeed.models.trained.rankers.fitting import ENOUGH_CLICKED
from tidefeed.models.trained.rankers.slates import Slates
from tidefeed.state.impressions import table
from tidefeed.state.memory import Memory
from tidefeed.streams.actions import ACTIONS

_DEPTHS = {"view": 1, "click": 1, "like": 1, "rating": 1, "cart": 2, "purchase": 3}
_MIXER = np.uint64(0x9E3779B97F4A7C15)
LOW_RATING = 0.2  # of the way up the scale; the engine too counts one below it against the item
LEAST_CLICKS = 0.1  # for each view of a shown item, or else the site calls its clicks views
SETTLED = 0.9  # the share of a step's actions that a slate is given time to draw
MOST_UNSETTLED = 0.2  # of the slates


class Labelled(NamedTuple):
    slates: Slates
    is_organic: bool
    late: int  # impressions that were left out, as they came after what they led to


def gather(memory: Memory) -> dict[str, Array]:
    """A copy, so that the engine can go on."""
    assert memory.impressions is not None
    content = memory.tables.content["vector"][: len(memory.catalogue.ids)].copy()
    window = np.array(60 * memory.notes.settings.learning.attribution_minutes)
    rules = memory.work[0]["rules"]
    scale = ratings.bounds(
        memory.totals["ratings"], rules["lowest_rating"], rules["highest_rating"]
    )
    given = {"window": window, "weights": rules["weights"].copy(), "rating_scale": np.array(scale)}
    return memory.impressions.copy() | given | {"content": content}


def slates_of(rings: Mapping[str, Array]) -> Labelled:
    """Raises if there are too few to train on."""
    found = labelled(rings)
    if (clicked := found.slates.clicked) < ENOUGH_CLICKED:
        cause = "They are kept only while `ranker.model` is set, in an import too"
        if found.late > clicked:
            cause = f"{found.late:,} impressions were of no use, as they came after their clicks"
        raise TrainingError(
            f"a ranker needs {ENOUGH_CLICKED} lists with a click, and there are {clicked}. {cause}"
        )
    return found


def labelled(rings: Mapping[str, Array]) -> Labelled:
    """The shown slates, or the organic lists if only those are enough to train on."""
    tally, heads = rings["tally"][0], rings["slates"]
    is_whole = (
        (heads["owner"] != 0)
        & (tally["slates"] - len(heads) + np.arange(len(heads)) >= tally["first_slate"])
        & (heads["first"] >= tally["showings"] - len(rings["showings"]))
        & (heads["deeds"] >= tally["deeds"] - len(rings["deeds"]))
    )
    is_shown = np.isin(heads["kind"], [table.SERVED, table.CONFIRMED, table.REPORTED])
    shown, late = _join(rings, heads[is_whole & is_shown])
    late += int(tally["late"])
    if shown.clicked < ENOUGH_CLICKED:
        organic, _ = _join(rings, heads[is_whole & (heads["kind"] == table.ORGANIC)])
        if organic.clicked > shown.clicked:
            return Labelled(organic, True, late)
    return Labelled(shown, False, late)


def _join(rings: Mapping[str, Array], heads: Array) -> tuple[Slates, int]:
    """The slates, and how many were left out as their inputs knew of their own outcome."""
    tally, sizes = rings["tally"][0], heads["size"].astype(np.int64)
    slates = np.repeat(np.arange(len(heads)), sizes)
    firsts = heads["first"] - (tally["showings"] - len(rings["showings"]))
    places = np.arange(len(slates)) + (firsts - (np.cumsum(sizes) - sizes))[slates]
    positions = rings["showings"]["position"][places]
    order = np.lexsort((positions, slates))
    order = order[positions[order] > 0]
    slates, showings = slates[order], rings["showings"][places[order]]
    moments = heads[["id", "time", "deeds", "kind"]][slates]
    depths, foretold, settling = _outcomes(rings, showings, moments)
    # Purchases take time, and a slate that has not had it would teach that there are none.
    is_kept = np.bincount(slates, minlength=len(heads)) > 0
    is_kept[late := np.unique(slates[foretold])] = False
    if len(heads):
        latest = max(heads["time"].max(), rings["deeds"]["time"].max(initial=0))
        cut = max(latest - settling, np.quantile(heads["time"], 1 - MOST_UNSETTLED))
        is_kept &= heads["time"] <= cut
    rows, settings = is_kept[slates], heads["setting"][is_kept]
    return Slates(
        np.bincount(slates, minlength=len(heads))[is_kept],
        settings["tags"].copy(),
        settings["recalled"].copy(),
        showings["inputs"][rows],
        showings["item"][rows],
        showings["position"][rows].astype(np.int32),
        depths[rows],
        rings["content"],
    ), len(late)


def _steps(rings: Mapping[str, Array]) -> Array:
    """For each deed, how many steps it stands for."""
    deeds, (lowest, highest) = rings["deeds"], rings["rating_scale"]
    by_action = np.zeros(table.MERGED + 1, np.uint8)
    by_action[: len(ACTIONS)] = [_DEPTHS.get(name, 0) for name in ACTIONS] * (rings["weights"] > 0)
    is_low = deeds["value"] <= lowest + LOW_RATING * (highest - lowest)
    is_panned = is_low & (deeds["action"] == ACTIONS.index("rating"))
    steps: Array = by_action[deeds["action"]] * (~is_panned & (deeds["owner"] != 0))
    return steps


def _outcomes(
    rings: Mapping[str, Array], showings: Array, moments: Array
) -> tuple[Array, Array, float]:
    """How many steps each showing led to, the showings that were described after their action,
    and the seconds that the slowest step takes.
    """
    deeds, depths = rings["deeds"], np.zeros(len(showings), np.uint8)
    if not len(showings):
        return depths, np.zeros(0, int), 0.0
    numbers = np.flatnonzero(steps := _steps(rings))
    steps = steps[numbers]
    merges, acts = deeds[deeds["action"] == table.MERGED], deeds[numbers]
    numbers += rings["tally"][0]["deeds"] - len(deeds)
    shown, acted = (_pairs(rows, merges) for rows in (showings, acts))
    joined = _latest_before(
        np.concatenate([shown, acted]),
        np.concatenate([moments["time"], acts["time"]]),
        np.concatenate([2 * moments["deeds"], 2 * numbers + 1]),
        len(shown),
    )
    # Where both have a slate id it decides, in either order of arrival.
    by_id = _equal(shown * _MIXER + moments["id"], acted * _MIXER + acts["slate"])
    both_have_ids = (acts["slate"] != 0) & ((by_id >= 0) | (moments["id"][joined] != 0))
    joined = np.where(both_have_ids, by_id, joined)
    delays, kinds = acts["time"] - moments["time"][joined], moments["kind"][joined]
    counts = (joined >= 0) & (np.abs(delays) <= rings["window"])
    is_view, is_click = (
        counts & (acts["action"] == ACTIONS.index(one)) for one in ("view", "click")
    )
    if is_click.sum() >= LEAST_CLICKS * is_view.sum():
        counts &= ~is_view | (kinds == table.ORGANIC)
    foretold = joined[counts & (kinds == table.REPORTED) & (numbers < moments["deeds"][joined])]
    np.maximum.at(depths, joined[counts], steps[counts])
    waits = [np.quantile(delays[counts & (steps == one)], SETTLED) for one in set(steps[counts])]
    return depths, foretold, float(max([0, *waits]))


def _pairs(rows: Array, merges: Array) -> Array:
    """One number for each row's user and item. Users who were merged count as one."""
    owners, places = np.unique(rows["owner"], return_inverse=True)
    final: dict[int, int] = {}
    for other, owner in zip(
        merges["item"][::-1].tolist(), merges["owner"][::-1].tolist(), strict=True
    ):
        final[other] = final.get(owner, owner)
    owners = np.array([final.get(owner, owner) for owner in owners.tolist()], np.uint64)
    pairs: Array = owners[places] << np.uint64(32) | rows["item"].astype(np.uint64)
    return pairs


def _latest_before(pairs: Array, times: Array, turns: Array, showings: int) -> Array:
    """For each action, the latest showing of its pair, or −1. The showings come first."""
    order = np.lexsort((turns, times, pairs))
    latest = order[np.maximum.accumulate(np.where(order < showings, np.arange(len(order)), 0))]
    joined = np.empty(len(order), np.int64)
    joined[order] = np.where((latest < showings) & (pairs[latest] == pairs[order]), latest, -1)
    return joined[showings:]


def _equal(keys: Array, wanted: Array) -> Array:
    """The index of each wanted key, or −1."""
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order], wanted, "right") - 1]
    return np.where(keys[found] == wanted, found, -1)
