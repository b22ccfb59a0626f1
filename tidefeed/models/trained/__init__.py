"""Models that are retrained in batches. This package needs only torch, numpy and safetensors.

The names here need no torch, so a serving process can use them. `fit` and `score`, which do,
are in `trainer`.
"""

from tidefeed.models.trained.content import TOKENS, item_vectors, tokenise
from tidefeed.models.trained.corpus import Corpus
from tidefeed.models.trained.plan import MODELS, Budget, Fitted, Options, Progress
from tidefeed.models.trained.ranking import Score
from tidefeed.models.trained.weights import Weights

__all__ = [
    "MODELS",
    "TOKENS",
    "Budget",
    "Corpus",
    "Fitted",
    "Options",
    "Progress",
    "Score",
    "Weights",
    "item_vectors",
    "tokenise",
]
