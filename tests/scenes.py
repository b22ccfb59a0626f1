"""Small logs with planted patterns."""

import random

START = 1_700_000_000


def act(user, item, event_type="view", **fields):
    return {"user_id": user, "item_id": item, "event_type": event_type, **fields}


def item(item_id, **fields):
    return {"kind": "item", "item_id": item_id, **fields}


def shown(user, items, **fields):
    return {"kind": "impression", "user_id": user, "items": items, **fields}


def ids(slate):
    return [entry.item_id for entry in slate.items]


def tastes(groups="abc", size=20, users=300, visits=5, seed=0):
    """Each user keeps to one group of items, named a0, a1, ..., b0, and so on."""
    rng = random.Random(seed)
    return [
        act(f"u{user}", f"{groups[user % len(groups)]}{number}", timestamp=START + 60 * user + step)
        for user in range(users)
        for step, number in enumerate(rng.sample(range(size), visits))
    ]


def medley(count, seed, users=30, items=40):
    """Events of every kind, late and repeated ones among them."""
    rng = random.Random(seed)
    types = ["view", "view", "click", "cart", "buy", "dislike", "skip", "rating", "odd"]

    def one(number):
        user, thing = f"u{rng.randrange(users)}", f"i{rng.randrange(min(items, number + 2))}"
        common = {
            "timestamp": START + 100 * number - rng.choice([0, 0, 0, 5000]),
            "event_id": rng.choice([None, f"e{rng.randrange(2 * count)}"]),
            "slate_id": rng.choice([None, f"s{rng.randrange(3)}"]),
        }
        roll = rng.random()
        if roll < 0.75:
            session, value = rng.choice([None, "x", "y"]), rng.choice([None, 1, 3, 5])
            context = rng.choice([None, {"device": "phone"}, {"device": "pc", "region": "n"}])
            extras = {"session_id": session, "value": value, "context": context}
            return act(user, thing, rng.choice(types), **common, **extras)
        if roll < 0.85:
            return shown(user, [f"i{rng.randrange(items)}" for _ in range(4)], **common)
        if roll < 0.92:
            described = {"title": f"thing {rng.randrange(9)}", "categories": [rng.choice("pqr")]}
            stock = {"available": rng.random() < 0.8, "attributes": {"price": rng.randrange(99)}}
            return item(thing, **rng.choice([described, stock]))
        if roll < 0.95:
            return {"kind": "user", "user_id": user, "group": rng.choice("gh")}
        if roll < 0.985:
            return {"kind": "merge", "user_id": user, "from_user_id": f"u{rng.randrange(users)}"}
        return {"kind": "forget", "user_id": user}

    return [one(number) for number in range(count)]


def bargains(slates):
    """Cheap items draw clicks and dear ones sell. None is shown twice, so only price can tell."""
    rng, events = random.Random(0), []
    for user in range(slates):
        prices = {f"i{user}-{place}": rng.choice([5, 50, 500]) for place in range(4)}
        events += [item(name, attributes={"price": price}) for name, price in prices.items()]
        events.append(shown(user, list(prices), timestamp=START + 10 * user))
        for name, price in prices.items():
            if rng.random() < {5: 0.7, 50: 0.35, 500: 0.15}[price]:
                sold = rng.random() < {5: 0.01, 50: 0.1, 500: 0.9}[price]
                kind = "purchase" if sold else "click"
                events.append(act(user, name, kind, timestamp=START + 10 * user + 1))
    for name, price, margin in zip(
        ("cheap", "middling", "dear"), (5, 50, 500), (None, 200, 2), strict=True
    ):
        events.append(item(name, attributes={"price": price, "margin": margin}))
    return events
