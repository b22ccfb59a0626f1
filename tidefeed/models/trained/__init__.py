"""Models that are retrained in batches.

The names here need only numpy and safetensors, so a serving process can use them. `fit` and
`score` are in `trainer`. Training needs torch too, or the library that solves the model.
"""

from tidefeed.models.trained.content import TOKENS, item_vectors, tokenise
from tidefeed.models.trained.corpus import Corpus
from tidefeed.models.trained.options import ModelOptions, SequenceOptions
from tidefeed.models.trained.plan import Budget, Fitted, Progress
from tidefeed.models.trained.ranking import Score
from tidefeed.models.trained.reader import History, Reader, Reading
from tidefeed.models.trained.registry import MODELS, options_for, reader_of
from tidefeed.models.trained.weights import Weights

__all__ = [
    "MODELS",
    "TOKENS",
    "Budget",
    "Corpus",
    "Fitted",
    "History",
    "ModelOptions",
    "Progress",
    "Reader",
    "Reading",
    "Score",
    "SequenceOptions",
    "Weights",
    "item_vectors",
    "options_for",
    "reader_of",
    "tokenise",
]
