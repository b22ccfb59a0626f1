"""The blend's weights for the models in use, and how the stream refines them."""

from collections.abc import Mapping, Sequence
from operator import mul
from typing import NamedTuple, Self

import msgspec
import numpy as np

from tidefeed.models.kernels import Array
from tidefeed.models.online import blend
from tidefeed.models.online.blend import TERMS
from tidefeed.state.live_model import LiveModel, history_of

# A step is that of a mean over this many lessons a model: the fewest at first, and then the most.
FEWEST_LESSONS, MOST_LESSONS = 80, 400
FIRST_CURVATURE, DAMPING, LONGEST_STEP = 0.3, 0.03, 0.1
# A lesson costs each model a reading, so after these they thin out, the more with more models.
DENSE_LESSONS, STRIDE_PER_MODEL = 1000, 3


class Seat(NamedTuple):
    """A model's place in the blend."""

    model: LiveModel
    weights: Array
    number: int


class Trust(msgspec.Struct):
    """The arrays are held as bytes, so that they are saved with the notes as they stand."""

    models: list[str] = []
    weights: bytearray = bytearray()  # float32 [models, TERMS]
    curvature: bytearray = bytearray()  # float64: the running mean of the loss's Hessian
    lessons: int = 0  # since the models last changed

    @classmethod
    def of(cls, weights: Mapping[str, Sequence[float]]) -> Self:
        table = np.array(list(weights.values()), np.float32)
        curvature = FIRST_CURVATURE * np.eye(table.size)
        return cls(list(weights), bytearray(table.tobytes()), bytearray(curvature.tobytes()))

    def by_model(self) -> dict[str, Array]:
        table = np.frombuffer(self.weights, np.float32).reshape(-1, TERMS)
        return dict(zip(self.models, table, strict=True))

    def say(self, number: int) -> float:
        """The usual weight of a seat's lift, with the terms that vary it at their recent means."""
        first, count = number * TERMS, blend.SCORE
        weights = np.frombuffer(self.weights, np.float32, count, 4 * first).tolist()
        diagonal = first * (len(self.models) * TERMS + 1)
        overlaps = np.frombuffer(self.curvature, np.float64, count, 8 * diagonal).tolist()
        return float(sum(map(mul, weights, overlaps)) / (overlaps[0] + 1e-9))

    def learn(self, seats: Sequence[Seat], mixings: Array, lessons: Array) -> None:
        """An online Newton step on the listwise loss of the one lesson, for all models jointly."""
        self.lessons += 1
        if self.lessons > DENSE_LESSONS and self.lessons % (STRIDE_PER_MODEL * len(self.models)):
            return
        weights = np.frombuffer(self.weights, np.float32)
        terms, slope = rehearse(seats, len(self.models), mixings, lessons), np.empty(len(weights))
        if not mixings[0]["heard"]:
            return
        curvature = np.frombuffer(self.curvature).reshape(len(weights), -1)
        share = 1 / min(self.lessons + 4, MOST_LESSONS)
        blend.differentiate(mixings, lessons, terms, slope, curvature, share)
        step = np.linalg.solve(curvature + DAMPING * np.eye(len(weights)), slope)
        models = max(len(self.models), 2)
        step /= min(FEWEST_LESSONS * models + self.lessons, MOST_LESSONS * models)
        weights += step.clip(-LONGEST_STEP, LONGEST_STEP)


def rehearse(seats: Sequence[Seat], count: int, mixings: Array, lessons: Array) -> Array:
    """The terms of `count` seats for the one lesson. A model that is absent or silent has zeros."""
    history, items = history_of(lessons), lessons[0]["items"][: lessons[0]["candidates"]]
    mixings["heard"] = 0
    for model, weights, number in seats:
        if reading := model.read(history):
            logits = model.score(reading, items)
            blend.hear(mixings, history.items, items, logits, model.familiarity, weights, number, 0)
    terms = np.empty((count * TERMS, blend.LESSON_SIZE), np.float32)
    blend.rehearse(mixings, lessons, terms)
    return terms
