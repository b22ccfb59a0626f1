"""Why an item is in a list: in words, and by the sources that spoke for it."""

from functools import cache

from tidefeed.models import stages
from tidefeed.models.rerank import explore

_TRAINED = {
    "sasrec": "fits where your session is heading",
    "bert4rec": "fits where your session is heading",
    "user-knn": "liked by users like you",
    "item-knn": "close to items you liked",
    "slim": "close to items you liked",
}
_PHRASES = {
    stages.OWN: ("history", "viewed before"),
    stages.FOLLOWS: ("neighbours", "often follows {anchor}"),
    stages.NEAR: ("neighbours", "goes with {anchor}"),
    **{
        bit: (name, f"{_TRAINED.get(name, 'suits your history')} ({name})")
        for name, bit in stages.TRAINED.items()
    },
    stages.SESSIONS: ("sessions", "in similar sessions"),
    stages.TASTE: ("factors", "matches your taste"),
    stages.ALIKE: ("content", "like your recent items"),
    stages.GROUP: ("cohorts", "popular in your group"),
    stages.CONTEXT: ("cohorts", "popular in this context"),
    stages.TRENDING: ("trending", "trending{where}"),
    stages.POPULAR: ("trending", "popular{where}"),
}
FILLER = "catalogue", "from the catalogue"
PINNED = "pins", "pinned"
STRANGER = "candidates", "nothing is known of it"
EXPLORING = {
    explore.LITTLE_KNOWN: ("exploration", "exploring: little known"),
    explore.UNUSUAL_CATEGORY: ("exploration", "exploring: a different category"),
    explore.SUGGESTED: ("stein", "exploring: new, and suits your history (stein)"),
}
_MOST = 3


def in_words(bits: int, anchor: str, category: str | None) -> tuple[str, list[str]]:
    """The sources and the reasons. `anchor` names the user's own item that says most for this."""
    sources, phrases, blanks = _phrases(bits)
    words = phrases.copy()
    for index, is_anchor in blanks:
        words[index] += anchor if is_anchor else "" if category is None else f" in {category}"
    return sources, words


@cache
def _phrases(bits: int) -> tuple[str, list[str], list[tuple[int, bool]]]:
    """The sources, the phrases, and which of them end in the anchor or in the category."""
    found = [pair for bit, pair in _PHRASES.items() if bits & bit] or [FILLER]
    sources = " ".join(dict.fromkeys(source for source, _ in found))
    parts = [phrase.partition("{") for _, phrase in found[:_MOST]]
    blanks = [(index, blank == "anchor}") for index, (_, _, blank) in enumerate(parts) if blank]
    return sources, [start for start, _, _ in parts], blanks
