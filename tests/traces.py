"""A user whose ids and details can be searched for in files."""

from scenes import START, act, shown

from tidefeed.streams.records import Activity

# No four bytes repeat, so compression keeps the first mention in each block as it is.
ANN, DEVICE, SECRET = "zQ7xK2mWp9Lr", "yB4nV8cJt3Hd", "G5sF1wT6kZ0e"


def merge(user, visitor):
    return {"kind": "merge", "user_id": user, "from_user_id": visitor}


def forget(user):
    return {"kind": "forget", "user_id": user}


def ann_visits(rec):
    rec.ingest(
        [
            act(DEVICE, "a1", timestamp=START, context={"street": SECRET}),
            shown(DEVICE, ["a1", "a2"], timestamp=START),
            {"kind": "user", "user_id": ANN, "attributes": {"mail": SECRET}},
            act(ANN, "a2", "buy", timestamp=START + 9000),
            merge(ANN, DEVICE),
        ]
    )
    return rec.recommend(DEVICE, k=1)


def traces(folder):
    """The files that hold any of them, as text or in the hex of RocksDB's own messages."""
    texts = [text.encode() for text in (ANN, DEVICE, SECRET)]
    texts += [text.hex().upper().encode() for text in texts]
    found = []
    for path in folder.rglob("*"):
        try:
            found += [path] * (path.is_file() and any(map(path.read_bytes().__contains__, texts)))
        except FileNotFoundError:
            return traces(folder)
    return found


def rows_in(log):
    """The (user, item) pairs that a reader sees, and the user of any other row."""
    rows = []
    for part in (part for record in log.read() for part in record.parts):
        if isinstance(part, Activity):
            rows += [(part.users[row["user"]], part.items[row["item"]]) for row in part.rows]
        elif hasattr(part, "user_id"):
            rows.append(part.user_id)
    return rows
