"""Logs and stand-in systems for the tests of replay."""

from functools import cache

import numpy as np

from tidefeed import Config
from tidefeed.replay.plan import Plan, Source
from tidefeed.replay.run import prepared
from tidefeed.streams.events import validate
from tidefeed.streams.records import pack
from tidefeed.streams.simulator import Shop, ShopSettings

DEFAULTS = {"tidefeed": {}}


def clicks(*pairs):
    """One event a second from pairs such as "ann hat" or "ann hat dislike"."""
    fields = ("user_id", "item_id", "event_type")
    return [
        dict(zip(fields, pair.split(), strict=False), timestamp=second)
        for second, pair in enumerate(pairs)
    ]


def activity(events):
    return pack(validate(events)[0], 0.0).parts[0]


def source(events, size=1000, items=()):
    batches = (activity(events[start : start + size]) for start in range(0, len(events), size))
    return Source(len(events), batches, validate(items)[0])


def random_log(length, users, items):
    pairs = np.random.default_rng(0).integers((users, items), size=(length, 2))
    return clicks(*(f"u{user} i{item}" for user, item in pairs))


@cache
def shop_log():
    log = Shop(settings=ShopSettings(items=180)).organic(8000)
    return [e for e in log if "kind" not in e], [e for e in log if "kind" in e]


def shop():
    events, items = shop_log()
    return source(events, items=items)


def compare(systems, log, advance=lambda _: None, **plan):
    with prepared(log, Config(), Plan(**plan)) as exam:
        return exam.put_to(systems, advance)


class Spy:
    """Answers with a fixed list, and notes how much it knew at each question."""

    def __init__(self, answer=()):
        self.answer, self.times, self.questions = list(answer), [], []

    def learn(self, batch):
        self.times += batch.rows["time"].tolist()

    def recommend(self, question, k):
        self.questions.append((question.user_id, question.time, len(self.times)))
        return self.answer
