"""From the event types that sites use to the actions that Tidefeed weighs."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import get_args

from tidefeed.config import Action

ACTIONS: tuple[Action, ...] = get_args(Action)
_SYNONYMS: dict[Action, str] = {
    "view": "pv pageview detailview productview viewitem read play watch",
    "click": "clicked clickout selectitem tap",
    "like": "liked fav favorite favourite bookmark save share wishlist addtowishlist thumbsup",
    "cart": "addtocart addcart cartaddition basket addtobasket",
    "purchase": "purchased buy bought transaction order ordered",
    "rating": "rate rated",
    "skip": "skipped dismiss removefromcart",
    "dislike": "disliked hide notinterested thumbsdown",
}
_KNOWN = {name: action for action, names in _SYNONYMS.items() for name in (action, *names.split())}


@lru_cache(maxsize=1024)
def known_action(event_type: str) -> Action | None:
    """Letter case and separators do not matter: `Add-To-Cart` is `addtocart`."""
    return _KNOWN.get(re.sub(r"[\W_]", "", event_type).lower())


def action_of(event_type: str, mapped: Mapping[str, Action]) -> Action:
    return mapped.get(event_type) or known_action(event_type) or "view"
