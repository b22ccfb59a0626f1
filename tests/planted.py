"""Small corpora with a pattern that a model should find."""

import numpy as np
import torch

from tidefeed.models.trained import Corpus

# Models this small gain nothing from threads, which stall on a busy machine.
torch.set_num_threads(1)


def corpus_of(users, items, actions=None, item_count=None, **tables):
    items = np.asarray(items)
    actions = np.zeros(len(items), int) if actions is None else np.asarray(actions)
    times = np.arange(len(items), dtype=float)
    return Corpus(np.asarray(users), items, actions, times, item_count or items.max(), **tables)


def walks(rows, **more):
    """One user for each row of items. The last users' events are the latest."""
    rows = np.asarray(rows)
    return corpus_of(np.repeat(np.arange(len(rows)), rows.shape[1]), rows.ravel(), **more)


def ring(users=300, items=40, visits=5, step=1, seed=0, **more):
    """Each user starts anywhere, and then goes from item n to item n + step."""
    starts = np.random.default_rng(seed).integers(items, size=(users, 1))
    return walks(1 + (starts + step * np.arange(visits)) % items, **more)


def clubs(users=200, visits=6, seed=0, **more):
    """Each user keeps to one of six clubs: items 1 to 10, 11 to 20, and so on."""
    picks = np.random.default_rng(seed).random((users, 10)).argsort()[:, :visits]
    return walks(1 + picks + 10 * (np.arange(users)[:, None] % 6), **more)


def critics(users=150, scale=1):
    """Each user rates half of 20 items: high for 1 to 10 and low for the rest, or the reverse."""
    items = 1 + np.random.default_rng(0).random((users, 20)).argsort()[:, :10]
    ratings = scale * ((items <= 10) == (np.arange(users)[:, None] % 2)).astype(np.float32)
    return walks(items, actions=np.full(items.size, 5), ratings=ratings.ravel())
