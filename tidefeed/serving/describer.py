"""Inputs for slates that Tidefeed did not serve, by the very stages that a request goes through."""

import numpy as np

from tidefeed.config import Explore, Placement
from tidefeed.models.kernels import Array
from tidefeed.models.online.users import SEEN
from tidefeed.models.trained.rankers.inputs import INPUTS
from tidefeed.serving import rescoring
from tidefeed.serving.messages import RecommendRequest
from tidefeed.serving.pipeline import Pipeline
from tidefeed.serving.shortlist import Shortlist
from tidefeed.state.impressions.table import Described

# The result is state, so it may not depend on a worker's own placements.
_PLAIN = Placement(explore=Explore(share=0.0))
_USUAL_LENGTH = 10


def describe(pipeline: Pipeline, user_id: str, items: Array | None, now: float) -> Described:
    """These items, or with None, those that a trained ranker would be given."""
    request = RecommendRequest(user_id=user_id)
    request.now = now
    scope = pipeline.scope_of(request, _PLAIN)
    if items is not None:
        seen = scope.ties["item"][scope.ties["flags"] & SEEN != 0]
        scope.candidates, scope.exclude_seen = items, {*items.tolist()}.isdisjoint(seen.tolist())
    shortlist = Shortlist(scope)
    pipeline.gather(scope, shortlist, _USUAL_LENGTH if items is None else len(items))
    if items is None:
        return rescoring.described(scope, rescoring.best_columns(shortlist, _USUAL_LENGTH))
    # An item that is not on offer has no column, and one that is shown twice counts once.
    columns, places = np.intersect1d(shortlist.numbers, items, return_indices=True)[1:]
    rows = np.zeros((len(items), INPUTS), np.int16)
    rows[places] = rescoring.describe(scope, columns)[1]
    return Described(rescoring.setting_of(scope), items, rows)
