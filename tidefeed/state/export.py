"""What is held about one user, as plain data. Times are epoch seconds."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from math import isnan
from typing import Any

import msgspec
import numpy as np

from tidefeed.models.online import users
from tidefeed.state.memory import Memory
from tidefeed.state.users import NOBODY
from tidefeed.streams.actions import ACTIONS
from tidefeed.streams.events import Merge
from tidefeed.streams.forgotten import users_of
from tidefeed.streams.records import Activity, Record

Entry = dict[str, Any]


def recent_visits(memory: Memory, user_id: str) -> list[Entry]:
    """The history that lists are made from, newest first."""
    user, catalogue = memory.users.row(memory.users.find(user_id)), memory.catalogue
    visits = user["history"][: user["visits"]]
    return [
        {
            "item_id": catalogue.ids[visit["item"]],
            "title": catalogue.titles.get(int(visit["item"])),
            "action": ACTIONS[visit["action"]],
            "time": float(visit["time"]),
            "in_latest_session": bool(visit["session"] == visits[0]["session"]),
        }
        for visit in visits
    ]


def held_state(memory: Memory, user_id: str) -> Entry:
    people = memory.users
    slot = people.find(user_id)
    user_id = people.id_of(slot) or user_id
    profile = people.profile(user_id)
    return {
        "user_id": user_id,
        "known": slot != NOBODY,
        "merged_ids": profile.aliases,
        "former_ids": [one for one in profile.former_aliases if one not in profile.aliases],
        "profile": {"group": profile.group, "attributes": profile.attributes},
        "history": recent_visits(memory, user_id),
        "items": [_tie(memory, tie) for tie in people.ties(slot)],
        "slates": [
            {"slate_id": slate_id, "items": items}
            for slate_id, items in memory.slates.all_of(user_id).items()
        ],
        "taste": people.row(slot)["taste"].tolist() if slot != NOBODY else [],
    } | (_ranker_table(memory, [people.row(slot)["serial"], *profile.serials]) if slot else {})


def _ranker_table(memory: Memory, serials: list[int]) -> Entry:
    if memory.impressions is None:
        return {}
    (slates, deeds), ids = memory.impressions.owned(serials), memory.catalogue.ids
    lists = [
        {"time": time, "items": [ids[item] for item in rows["item"].tolist() if item]}
        for time, rows in slates
    ]
    actions = [
        {"time": time, "item_id": ids[item], "action": ACTIONS[action]}
        for time, item, action in deeds[["time", "item", "action"]].tolist()
    ]
    return {"ranker_table": {"lists": lists, "actions": actions}}


def _tie(memory: Memory, tie: np.void) -> Entry:
    return {
        "item_id": memory.catalogue.ids[tie["item"]],
        "seen": bool(tie["flags"] & users.SEEN),
        "disliked": bool(tie["flags"] & users.DISLIKED),
        "actions": [action for bit, action in enumerate(ACTIONS) if tie["actions"] >> bit & 1],
        "last_acted": int(tie["acted_at"]) or None,
        "last_shown": int(tie["shown_at"]) or None,
    }


def logged_rows(
    records: Iterable[Record], user_ids: Collection[str], former_ids: Collection[str]
) -> list[Entry]:
    """The rows under these ids, but for those of whoever else logged in on the same device.

    A device's rows before its first login belong to that login, and later ones to the latest.
    """
    rows: list[Entry] = []
    ever = {*user_ids, *former_ids}
    own, unclaimed = set(ever), set(ever)
    for part in (part for record in records for part in record.parts):
        if isinstance(part, Merge) and (device := str(part.from_user_id)) in ever:
            if part.user_id in ever:
                own.add(device)
            else:
                own.discard(device)
                if device in unclaimed:
                    rows = [row for row in rows if row["user_id"] != device]
            unclaimed.discard(device)
        if isinstance(part, Activity):
            rows += _activity_rows(part, own)
        elif (named := users_of(part)) and named[0] in own:
            rows.append(msgspec.to_builtins(part))
    unproven = unclaimed.intersection(former_ids)  # the log no longer says whose they were
    return [row for row in rows if row["user_id"] not in unproven]


def _activity_rows(activity: Activity, user_ids: Collection[str]) -> Iterator[Entry]:
    codes = [code for code, user_id in enumerate(activity.users) if user_id in user_ids]
    rows = activity.rows[np.isin(activity.rows["user"], codes)]
    events = np.cumsum(rows["position"] <= 1).tolist()
    for _, group in groupby(zip(events, rows, strict=True), lambda pair: pair[0]):
        same = [row for _, row in group]
        row, items = same[0], [activity.items[row["item"]] for row in same]
        common = {"user_id": activity.users[row["user"]], "timestamp": float(row["time"])}
        if row["position"]:
            yield {"kind": "impression", **common, "items": items}
        else:
            yield {
                "kind": "interaction",
                **common,
                "item_id": items[0],
                "event_type": activity.event_types[row["event_type"]],
                "value": None if isnan(row["value"]) else float(row["value"]),
                "context": dict(activity.contexts[row["context"]]),
            }
