"""A version of the trained ranker, as a worker holds it."""

import numpy as np

from tidefeed.config import Ranker
from tidefeed.errors import ConfigError, InputError, StorageError
from tidefeed.models.kernels import Array
from tidefeed.models.online.tables import SCRATCH
from tidefeed.models.online.users import FACTORS
from tidefeed.models.trained import ModelOptions, Weights
from tidefeed.models.trained.rankers import scores
from tidefeed.models.trained.rankers.inputs import INPUTS, SETTING
from tidefeed.models.trained.rankers.options import ranker_options
from tidefeed.models.trained.rankers.predictor import Predictor, chained
from tidefeed.models.trained.rankers.slates import Lists


class LiveRanker(Predictor):
    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        if len(weights.arrays["means"]) != INPUTS:
            raise StorageError("it was trained on other inputs; training again replaces it")
        self.attributes = tuple(weights.metadata["attributes"])
        # So that no request waits for a kernel to be compiled.
        setting, items = np.zeros(1, SETTING), np.zeros((1, 1), np.int32)
        inputs = np.zeros((1, 1, INPUTS), np.int16)
        lists = Lists(inputs, items, setting["tags"], setting["recalled"])
        rates = chained(self.logits(lists, np.zeros((1, FACTORS), np.float32))[0])
        scores.take_over(np.zeros(1, SCRATCH), np.zeros(0, int), np.zeros(0), rates)

    def retire(self, numbers: Array) -> None:
        """Forget these items' own vectors, as their numbers will pass to others."""
        if (rows := self.weights.arrays.get("id_rows")) is not None:
            rows[numbers[numbers < len(rows)]] = 0


def options_of(settings: Ranker) -> ModelOptions:
    try:
        return ranker_options(settings.model or "gbdt", settings.options)
    except InputError as error:
        raise ConfigError(f"bad setting: {error} - at `ranker.options`") from None
