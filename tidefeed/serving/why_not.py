"""Why an item is not in the list that a request gets."""

from collections.abc import Iterator

import numpy as np

from tidefeed.models.online import shelf
from tidefeed.models.online.users import DISLIKED, SEEN
from tidefeed.serving.messages import Cause, Verdict
from tidefeed.serving.pipeline import Pipeline
from tidefeed.serving.scope import UserScope
from tidefeed.serving.shortlist import Shortlist
from tidefeed.serving.trials import Draft

Causes = Iterator[tuple[Cause, str]]


def why_not(pipeline: Pipeline, draft: Draft, item_id: str) -> Verdict:
    scope, page = draft.scope, draft.page
    if draft.is_held_out:
        return Verdict("holdout", "the user is in a holdout, which gets no recommendations")
    for position, entry in enumerate(page.finished(), 1):
        if entry.item_id == item_id:
            return Verdict("shown", f"it is at position {position}: {'; '.join(entry.reasons)}")
    number = scope.memory.catalogue.numbers.get(item_id)
    if number is None:
        return Verdict("unknown", "no event has named this item")
    if not scope.permits(np.array([number]))[0]:
        return Verdict(*next(_bars(scope, number)))
    for field, value in page.full_groups():
        if number in scope.memory.catalogue.holders(field, value):
            cap = scope.placement.caps[field]
            return Verdict("capped", f"the list already has its {cap} with {field} {value}")
    return Verdict(*_standing(pipeline, scope, number))


def _bars(scope: UserScope, number: int) -> Causes:
    """What rules the item out, of which the first is the most telling."""
    request, row = scope.request, scope.memory.tables.shelf[number]
    if row["withdrawn"]:
        yield "unavailable", "the catalogue marks it as not available"
    if 0 < row["expires"] <= scope.now:
        yield "expired", f"it expired at {_written(row['expires'])}"
    if row["published"] > scope.now:
        yield "unpublished", f"it is not published until {_written(row['published'])}"
    if scope.oldest and shelf.is_older(row, scope.oldest):
        yield "too-old", f"it is over the placement's {scope.placement.max_age_days:g} days old"
    for owner, conditions in (("placement", scope.placement.filter), ("request", request.filter)):
        for field, condition in (conditions or {}).items():
            if not scope.filters.mask({field: condition})[number]:
                yield "filtered", f"it fails the {owner}'s filter on `{field}`"
    if number in scope.memory.catalogue.known(request.exclude):
        yield "excluded", "the request excludes it"
    if number in scope.context_items:
        yield "excluded", "it is one of the request's context items"
    if number in scope.pinned_later():
        yield "excluded", "it is pinned to a later page"
    if scope.candidates is not None and number not in scope.candidates:
        yield "excluded", "it is not among the request's candidates"
    if scope.memory.catalogue.ids[number] in scope.earlier_pages:
        yield "earlier-page", "it was on an earlier page"
    if (scope.ties["flags"][scope.ties["item"] == number] & (SEEN | DISLIKED) > SEEN).any():
        yield "seen", "the user has disliked it"
    yield "seen", "the user has already acted on it, and it may not be repeated here"


def _standing(pipeline: Pipeline, scope: UserScope, number: int) -> tuple[Cause, str]:
    shortlist, length = Shortlist(scope), scope.request.k
    pipeline.find(scope, shortlist, length)
    columns = shortlist.ranked()
    ranks = np.flatnonzero(shortlist.numbers[columns] == number)
    if not len(ranks):
        return "not-found", "no source proposed it: it is not near this user's items, nor popular"
    rank = int(ranks[0]) + 1
    text = f"it ranks {rank} of {len(columns)} candidates"
    if rank <= length:
        return "displaced", f"{text}, and gave way to diversity, exploration or a pin"
    ignored = int(scope.ties["ignored"][scope.ties["item"] == number].sum())
    if ignored > scope.placement.fatigue.after and scope.placement.fatigue.by < 1:
        return "fatigue", f"{text}, after being shown and ignored {ignored} times"
    if scope.memory.work[0]["sheet"]["aversion"][columns[rank - 1]] > 0:
        text += ", and is close to an item that the user turned down"
    return "outranked", text


def _written(seconds: float) -> str:
    return f"{np.datetime64(int(seconds), 's')}Z"
