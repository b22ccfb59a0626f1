"""What the trainer's process is given and what it reports. They meet only through a folder."""

from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np

from tidefeed.config import Ranker, Training
from tidefeed.models.kernels import Array
from tidefeed.models.online import past
from tidefeed.models.trained import MODELS, Corpus
from tidefeed.models.trained.options import GradientOptions
from tidefeed.models.trained.rankers.options import RANKERS
from tidefeed.state.memory import Memory
from tidefeed.training.results import ModelResult

ORDERS, MATERIAL, SLATES = "orders.json", "material.npz", "slates.npz"
HELD_OUT_SHARE, MOST_HELD_OUT = 0.08, 30_000


class Orders(msgspec.Struct):
    settings: Training
    ranker: Ranker
    models: list[str]  # to train, in this order
    live: dict[str, str]  # by model, the path of the version that is serving
    trust: dict[str, list[float]]  # by model, the blend's weights
    seconds: float  # that are left
    cold: list[str] = []  # to train afresh, since item numbers have changed hands
    done: dict[str, ModelResult] = {}  # by an earlier process, which then died


class Advance(msgspec.Struct, tag=True):
    model: str
    spent: float  # the share of its budget


class Finished(msgspec.Struct, tag=True):
    result: ModelResult  # unless it is refused, the model's file is at `candidate_path`


class Weighed(msgspec.Struct, tag=True):
    """The last report."""

    trust: dict[str, list[float]]


Report = Advance | Finished | Weighed


def candidate_path(folder: Path, model: str) -> Path:
    return folder / f"{model}.safetensors"


def takes_steps(model: str) -> bool:
    """Whether it may need torch, and all the time that it is given."""
    return issubclass((MODELS | RANKERS)[model].options, GradientOptions)


class Material(NamedTuple):
    """A copy of the state's training data, so that the engine can go on."""

    learned: Array  # footsteps, oldest first
    held_out: Array
    lessons: Array  # those of the held-out footsteps
    content: Array

    @classmethod
    def of(cls, memory: Memory) -> Self:
        tables, end = memory.tables, int(memory.totals["footsteps"])
        turn = end % len(tables.trail)
        steps = np.concatenate([tables.trail[turn:end], tables.trail[:turn]])
        # This start only ever moves on, so no earlier version was trained on what follows it.
        held = min(int(end * HELD_OUT_SHARE), MOST_HELD_OUT, len(steps))
        is_held_out = (tables.lessons["footstep"] >= end - held) & (tables.lessons["owner"] != 0)
        content = tables.content[: len(memory.catalogue.ids)].copy()
        learned, held_out = np.split(steps, [len(steps) - held])
        return cls(learned, held_out, tables.lessons[is_held_out], content)

    def save(self, path: Path) -> None:
        np.savez(path, *self)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls._make(arrays.values())

    def corpus(self, negatives: bool = True) -> tuple[Corpus, int]:
        """The corpus, without forgotten users' rows, and its first held-out row."""
        steps = np.concatenate([self.learned, self.held_out])
        kept = (steps["owner"] != 0) & (negatives | (past.ACTIONS[steps["deed"]] < past.SKIP))
        steps, content = steps[kept], self.content
        ratings = past.RATINGS[steps["deed"]]
        owners, users = np.unique(steps["owner"], return_inverse=True)
        traits = np.zeros((len(owners), steps["traits"].shape[1]), np.uint16)
        traits[users] = steps["traits"]
        embeddings = content["vector"] * content["embedded"][:, None]
        corpus = Corpus(
            users,
            steps["item"].astype(np.int64),
            past.ACTIONS[steps["deed"]],
            np.arange(len(steps)),
            len(content) - 1,
            content["tokens"].copy() if content["tokens"].any() else None,
            embeddings if embeddings.any() else None,
            traits if traits.any() else None,
            None if np.isnan(ratings).all() else ratings,
        )
        return corpus, int(np.count_nonzero(kept[: len(self.learned)]))
