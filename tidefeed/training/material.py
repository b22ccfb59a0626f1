"""What the trainer's process is given and what it reports. They meet only through a folder."""

from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np

from tidefeed.config import Training
from tidefeed.models.kernels import Array
from tidefeed.models.trained import Corpus
from tidefeed.state.memory import Memory

ORDERS, MATERIAL, CANDIDATE = "orders.json", "material.npz", "candidate.safetensors"
HELD_OUT_SHARE, MOST_HELD_OUT = 0.08, 30_000


class Orders(msgspec.Struct):
    settings: Training
    live: str | None  # the path of the version that is serving
    live_blend: list[float]


class Advance(msgspec.Struct, tag=True):
    spent: float  # the share of the budget


class Verdict(msgspec.Struct, tag=True):
    refusal: str | None
    blend: list[float] = []
    events: int = 0
    ndcg: float | None = None
    live_ndcg: float | None = None
    device: str | None = None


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

    def corpus(self) -> tuple[Corpus, int]:
        """The corpus, without forgotten users' rows, and its first held-out row."""
        steps = np.concatenate([self.learned, self.held_out])
        steps, content = steps[steps["owner"] != 0], self.content
        owners, users = np.unique(steps["owner"], return_inverse=True)
        traits = np.zeros((len(owners), steps["traits"].shape[1]), np.uint16)
        traits[users] = steps["traits"]
        embeddings = content["vector"] * content["embedded"][:, None]
        corpus = Corpus(
            users,
            steps["item"].astype(np.int64),
            steps["action"].copy(),
            np.arange(len(steps)),
            len(content) - 1,
            content["tokens"].copy() if content["tokens"].any() else None,
            embeddings if embeddings.any() else None,
            traits if traits.any() else None,
        )
        return corpus, int(np.count_nonzero(self.learned["owner"]))
