"""Which column holds which field of an event."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

# Usual column names, in the form that `plain_name` gives and in order of preference.
# A name after `*` also matches as an ending, as in `click_timestamp`, if only one column has it.
_ITEM_ID = (
    "*itemid *productid *articleid *movieid *videoid trackid songid bookid contentid newsid"
    " sku skuid asin stockcode item product article movie iid"
)
EVENT_FIELDS = {
    "user_id": "userid visitorid customerid clientid memberid reviewerid user visitor customer uid",
    "item_id": _ITEM_ID,
    "event_type": "eventtype eventname event actiontype action interactiontype interaction"
    " behaviortype behaviourtype behavior behaviour type",
    "timestamp": "*timestamp eventtime datetime ts unixtime createdat occurredat time eventdate"
    " invoicedate date",
    "date": "date eventdate",  # only beside a `time`, which may hold just the time of day
    "session_id": "sessionid session usersession visitid",
    "value": "value eventvalue rating",
    "event_id": "eventid",
    "slate_id": "slateid",
    "context": "context",
    "kind": "kind",
}
OUTCOMES = {"clicked": "click", "carted": "cart", "purchased": "purchase"}
SLATE_FIELDS = {
    "items": "shown shownitems impressions items itemids slate",
    "clicked": "clickeditemid clickeditemids clickeditem clickeditems clicked click isclick",
    "carted": "carted addedtocart cart",
    "purchased": "purchased purchase bought booked",
    "position": "position rank slot",
    "slate_id": "slateid impressionid requestid searchid",
    **{field: EVENT_FIELDS[field] for field in ("user_id", "item_id", "timestamp", "session_id")},
}
ITEM_FIELDS = {
    "item_id": f"{_ITEM_ID} id",
    "title": "title movietitle producttitle itemtitle productname itemname name",
    "categories": "categories category genres genre categoryname categoryid",
    "producer_id": "producerid producer sellerid creatorid",
    "available": "available isavailable",
    "published_at": "publishedat",
    "expires_at": "expiresat",
    "embedding": "embedding",
    "attributes": "attributes",
    "kind": "kind",
}


def untyped_name(column: str) -> str:
    """Drop the type that RecBole adds, as in `user_id:token`."""
    return re.sub(r":(token|float)(_seq)?$", "", column.strip())


@lru_cache(maxsize=1024)
def plain_name(column: str) -> str:
    """`userId`, `USER_ID`, `User ID` and `user_id:token` are all `userid`."""
    return re.sub(r"[\W_]", "", untyped_name(column)).casefold()


def recognise(
    columns: Sequence[str], fields: Mapping[str, str], named: Mapping[str, str]
) -> dict[str, str]:
    """The column of each field that has one. A field in `named` takes that column or none."""
    found = {}
    for field in fields.keys() & named.keys():
        alike = (name for name in columns if plain_name(name) == plain_name(named[field]))
        column = named[field] if named[field] in columns else next(alike, None)
        if named[field] and column:
            found[field] = column
    for field, usual in fields.items():
        free = [column for column in columns if column not in found.values()]
        if field not in named and (column := _usual_column(free, usual.split())):
            found[field] = column
    if "date" not in named and plain_name(found.get("timestamp", "")) != "time":
        found.pop("date", None)
    return {field: found[field] for field in fields if field in found}


def _usual_column(columns: Iterable[str], usual: Sequence[str]) -> str | None:
    names = {column: plain_name(column) for column in columns}
    for wanted in usual:
        for column, name in names.items():
            if name == wanted.removeprefix("*"):
                return column
    endings = tuple(wanted[1:] for wanted in usual if wanted.startswith("*"))
    alike = [column for column, name in names.items() if name.endswith(endings)]
    return alike[0] if len(alike) == 1 else None


def missing_fields(
    found: Mapping[str, str], fields: Mapping[str, str], named: Mapping[str, str]
) -> list[str]:
    """The fields that need a column and have none. A session can stand in for a user."""
    needed = {"item_id", *(field for field, column in named.items() if column)}
    if "session_id" not in found:
        needed.add("user_id")
    return [field for field in fields if field in needed and field not in found]


def anonymous_prefix(found: Mapping[str, str]) -> str:
    """What precedes a session id that stands in for a user: session 7 is not user 7."""
    return "session:" if "user_id" in found else ""


def implied_event_type(found: Mapping[str, str]) -> str | None:
    """The type of rows that state none."""
    return "rating" if plain_name(found.get("value", "")) == "rating" else None
