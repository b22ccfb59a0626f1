"""Why an item is in a list, in words."""

from functools import cache

from tidefeed.models import stages
from tidefeed.models.rerank import explore

_PHRASES = {
    stages.OWN: "viewed before",
    stages.FOLLOWS: "often follows {}",
    stages.NEAR: "goes with {}",
    stages.SEQUENCE: "fits where your session is heading",
    stages.SESSIONS: "in similar sessions",
    stages.TASTE: "matches your taste",
    stages.ALIKE: "like your recent items",
    stages.GROUP: "popular in your group",
    stages.CONTEXT: "popular in this context",
    stages.TRENDING: "trending",
    stages.POPULAR: "popular",
}
FILLER = "from the catalogue"
EXPLORING = {
    explore.LITTLE_KNOWN: "exploring: little known",
    explore.UNUSUAL_CATEGORY: "exploring: a different category",
}
_MOST = 3


def in_words(bits: int, anchor: str) -> list[str]:
    """`anchor` names the user's own item that says most for this one."""
    return [phrase.format(anchor) for phrase in _phrases(bits)]


@cache
def _phrases(bits: int) -> list[str]:
    return [phrase for bit, phrase in _PHRASES.items() if bits & bit][:_MOST] or [FILLER]
