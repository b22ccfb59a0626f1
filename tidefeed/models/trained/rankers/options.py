"""The rankers by name, and the form of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from tidefeed.errors import InputError
from tidefeed.models.trained.options import Amount, GradientOptions, ModelOptions, Several, Share
from tidefeed.models.trained.registry import Kind, checked_options


@dataclass(frozen=True, kw_only=True)
class BoostingOptions(ModelOptions):
    loss: Literal["pointwise", "centred", "listwise"] = "pointwise"
    trees: Several = 150  # the most for each step


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(GradientOptions):
    listwise: Share = 0.0  # α of the regression-compatible loss


@dataclass(frozen=True, kw_only=True)
class MixtureOptions(NetworkOptions):
    listwise: Share = 0.3
    gate: Literal["dselect-k", "softmax", "top-k"] = "dselect-k"
    per_example: bool = False
    experts: Annotated[int, 2, 64] = 8
    k: Annotated[int, 1, 64] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k > self.experts:
            raise InputError(f"k must be at most the {self.experts} experts, and is {self.k}")


@dataclass(frozen=True, kw_only=True)
class IntentionOptions(NetworkOptions):
    curriculum: Amount = 10.0
    intentions: Annotated[int, 1, 64] = 8
    ignored: Amount = 0.7  # λ, the weight of ignored items; at 0 no input tells of them
    dislikes: bool = True


RANKERS = {
    "gbdt": Kind("rankers.boosting.train", BoostingOptions, library="lightgbm"),
    "dselect-k": Kind("rankers.networks.train", MixtureOptions),
    "cdr": Kind("rankers.networks.train", IntentionOptions),
}


def ranker_options(name: str, given: Mapping[str, Any]) -> ModelOptions:
    return checked_options(name, RANKERS[name].options, given)
