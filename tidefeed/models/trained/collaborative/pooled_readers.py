"""The neural collaborative models' queries in numpy. Tests hold each equal to its torch twin."""

from abc import abstractmethod

import numpy as np

from tidefeed.models.trained.collaborative.ratings import Baseline, Predictions
from tidefeed.models.trained.content import in_chunks, item_parts, item_vectors, token_sums
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.options import FmOptions, TowerOptions
from tidefeed.models.trained.reader import VECTORS, DotReading, History, Reader, Reading, largest
from tidefeed.models.trained.weights import Weights

SHORTLIST = 20  # items scored exactly for each that is wanted


def visit_shares(weights: Array) -> Array:
    """Scaled to unit norm along the last axis."""
    shares: Array = weights / np.sqrt((weights * weights).sum(-1, keepdims=True) + 1e-12)
    return shares


def rating_shares(residuals: Array) -> Array:
    """Likewise, but a few small residuals stay small."""
    shares: Array = residuals / np.sqrt((residuals * residuals).sum(-1, keepdims=True) + 4)
    return shares


class PooledReader(Reader):
    def rate(self, history: History, items: Array) -> Array | None:
        if not self.options.explicit:
            return None
        return self._predict(self._legible(history)[0]).rate(items)

    def _read(self, history: History, weights: Array, conformity: float) -> Reading | None:
        traits = self._traits(history.tokens)
        if not len(history.items) and traits is None:
            return None
        if self.options.explicit:
            return self._predict(history)
        return self._reading(self._query(history.items, visit_shares(weights), traits), conformity)

    def _predict(self, history: History) -> Predictions:
        offset, residuals = Baseline.named(self.arrays).split(history.items, history.ratings)
        query = self._query(history.items, rating_shares(residuals), self._traits(history.tokens))
        return Predictions(self, offset, self._reading(query, 1.0).score)

    @abstractmethod
    def _query(self, items: Array, shares: Array, traits: Array | None) -> Array: ...

    def _reading(self, query: Array, conformity: float) -> Reading:
        return DotReading(self, query)

    def _pooled(self, items: Array, shares: Array, table: str = "inputs") -> Array:
        pooled: Array = shares @ self.arrays[table].take(items, axis=0)
        return pooled

    def _linear(self, name: str, inputs: Array) -> Array:
        outputs: Array = self.arrays[f"{name}.weight"] @ inputs + self.arrays[f"{name}.bias"]
        return outputs

    def _traits(self, tokens: Array | None) -> Array | None:
        if tokens is None or "user_tokens" not in self.arrays or not tokens.any():
            return None
        traits: Array = token_sums(self.arrays["user_tokens"], tokens[None])[0]
        return traits


class FmReader(PooledReader):
    options: FmOptions

    def _query(self, items: Array, shares: Array, traits: Array | None) -> Array:
        history = self._pooled(items, shares)
        groups = {"history": history, "traits": 0 * history if traits is None else traits}
        blocks = [sum(groups[name][:-2] for name in names) for names in self.options.blocks]
        return np.concatenate([*blocks, [history[-2] + groups["traits"][-2], 1]])

    def embed(self, items: Array, tokens: Array, embeddings: Array) -> Array:
        """Vectors also for items newer than the weights. One with nothing to go on gets zeros."""
        return in_chunks(self._embed, items, tokens, embeddings)

    def _embed(self, items: Array, tokens: Array, embeddings: Array) -> Array:
        ids, content = item_parts(self.arrays, items, tokens, embeddings)
        groups, both = {"item": ids, "content": content}, ids + content
        blocks = [
            sum(groups[name][:, :-2] for name in names) for names in self.options.blocks.values()
        ]
        return np.column_stack([*blocks, both.any(axis=1), both[:, -1]])


class TwoTowerReader(PooledReader):
    options: TowerOptions

    def _query(self, items: Array, shares: Array, traits: Array | None) -> Array:
        pooled = self._pooled(items, shares, VECTORS)
        pooled = self.options.gain * (pooled if traits is None else pooled + traits)
        return pooled + self._linear("down", np.maximum(self._linear("up", pooled), 0))

    def embed(self, items: Array, tokens: Array, embeddings: Array) -> Array:
        """Vectors also for items newer than the weights. One with nothing to go on gets zeros."""
        return item_vectors(Weights("two-tower", dict(self.arrays), {}), items, tokens, embeddings)


class DaeReader(PooledReader):
    def _query(self, items: Array, shares: Array, traits: Array | None) -> Array:
        query = self._decode(np.tanh(self._pooled(items, shares) + self.arrays["hidden_bias"]))
        query[-1] = 1
        return query

    def _decode(self, hidden: Array) -> Array:
        return hidden


class VaeReader(DaeReader):
    def _decode(self, hidden: Array) -> Array:
        means = self._linear("encoder", hidden)[: len(hidden)]
        decoded: Array = np.tanh(self._linear("decoder", means))
        return decoded


class DiceReader(PooledReader):
    def _query(self, items: Array, shares: Array, traits: Array | None) -> Array:
        return self._pooled(items, shares) + self.arrays["usual"]

    def _reading(self, query: Array, conformity: float) -> Reading:
        query[len(query) // 2 :] *= conformity
        return DotReading(self, query)


class GraphReader(PooledReader):
    def _query(self, items: Array, shares: Array, traits: Array | None) -> Array:
        user = self._pooled(items, shares)
        priors = np.log(np.abs(shares).clip(1e-20))
        for attention, table in zip(self.arrays["attention"], ("inputs", "middle"), strict=True):
            keys = self.arrays[table].take(items, axis=0)
            logits = keys @ (user @ attention) + priors
            odds = np.exp(logits - logits.max())
            user = user + (odds * np.sign(shares)) @ keys / odds.sum()
        return user


class EarlyFusionReader(PooledReader):
    def _query(self, items: Array, shares: Array, traits: Array | None) -> Array:
        return self._linear("user_half", self._pooled(items, shares))

    def _reading(self, query: Array, conformity: float) -> Reading:
        return FusedReading(self, query)


class FusedReading(DotReading):
    """Scores come from the MLP. `query` is the MLP's mean slope over the items, to shortlist by."""

    def __init__(self, reader: Reader, user_half: Array) -> None:
        arrays = reader.arrays
        active = (1 + np.tanh(0.8 * (user_half + arrays["centre"]) / arrays["spread"])) / 2
        super().__init__(reader, arrays["output"] * active)
        self._user_half = user_half

    def score(self, items: Array) -> Array:
        rows = self._reader.rows(items)
        hidden = self._vectors.take(rows, axis=0)
        hidden += self._user_half
        scores = np.maximum(hidden, 0, out=hidden) @ self._reader.arrays["output"]
        return np.where(self._reader.known[rows], scores, np.float32(0))

    def best(self, count: int) -> Array:
        shortlist = super().best(SHORTLIST * count)
        return shortlist[largest(self.score(shortlist), count)]
