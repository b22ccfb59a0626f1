"""`/v1/feed`."""

import json
import socket
import time
from contextlib import ExitStack

import pytest
from processes import click, wait_for


def tastes(items):
    return {item[:3] for item in items}


def merge(user, visitor):
    return {"kind": "merge", "user_id": user, "from_user_id": visitor}


@pytest.fixture(autouse=True)
def no_feed_stays_open(server):
    yield
    wait_for(lambda: server.metrics()["tidefeed_open_feeds"] == 0)


def test_a_slate_comes_at_once_and_another_when_its_user_acts(server):
    with server.feed(user_id="fay", k=2) as feed, server.feed(user_id="gus") as other:
        assert feed.response.headers["Content-Type"] == "text/event-stream"
        first = feed.message()
        assert first["id"] == json.loads(first["data"])["slate_id"]
        assert 1000 <= int(first["retry"]) <= 3000
        assert len(other.items()) == 10
        server.ok("/v1/events", {"kind": "impression", "user_id": "gus", "items": ["tea-0"]})
        server.ok("/v1/events", click("fay", "saw-0"))
        items = feed.items()
        assert tastes(items) == {"saw"}
        assert "saw-0" not in items
        assert other.message() == {"": "heartbeat"}
    with server.feed({"Last-Event-ID": first["id"]}, user_id="fay", k=2) as again:
        assert tastes(again.items()) == {"saw"}


def test_the_arguments_of_recommend_apply(server):
    hats = [{"kind": "item", "item_id": id, "categories": ["hat"]} for id in ("007", "7", "a&b\n")]
    server.ok("/v1/events", hats)
    before, hat = server.stats()["slates"], json.dumps({"category": "hat"})
    with server.feed(user_id="50% + é", filter=hat, exclude=["7", "x"], record="false") as feed:
        assert set(feed.items()) == {"007", "a&b\n"}
        server.ok("/v1/events", {"kind": "item", "item_id": "007", "available": False})
        assert feed.items() == ["a&b\n"]
        soon = {"kind": "item", "item_id": "a&b\n", "expires_at": time.time() + 1}
        server.ok("/v1/events", soon)
        assert [] in (feed.items() for _ in range(2))
    assert server.stats()["slates"] == before


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("", "user_id"),
        ("user_id=a&user_id=b", "twice"),
        ("user_id=a&k=1001", "`k`"),
        ("user_id=a&after=x", "after"),
        ("user_id=a&filter=shoes", "JSON"),
        ('user_id=a&filter={"price":{"near":1}}', "near"),
    ],
)
def test_a_bad_argument_gets_a_status_and_no_stream(server, query, cause):
    status, content = server.call(f"/v1/feed?{query}")
    assert status == 400
    assert cause in content["error"]


def test_a_feed_follows_a_login_from_either_side(server):
    server.ok("/v1/events", click("hal", "tea-0"))
    with server.feed(user_id="visitor", k=3) as visitor, server.feed(user_id="hal", k=3) as hal:
        visitor.items(), hal.items()
        server.ok("/v1/events", merge("hal", "visitor"))
        assert tastes(visitor.items()[:2]) == tastes(hal.items()[:2]) == {"tea"}
        for user, item in ("hal", "tea-1"), ("visitor", "tea-2"):
            server.ok("/v1/events", click(user, item))
            assert item not in visitor.items() + hal.items()


def test_a_feed_does_not_bring_back_a_forgotten_user(server):
    users = server.stats()["users"]
    server.ok("/v1/events", [click("ida", "tea-0"), merge("ida", "ida's phone")])
    with server.feed(user_id="ida's phone", k=1000) as feed:
        assert "tea-0" not in feed.items()
        server.ok("/v1/events", {"kind": "forget", "user_id": "ida"})
        assert "tea-0" in feed.items()
    assert server.stats()["users"] == users


def test_a_burst_shares_slates_and_the_last_reflects_it_all(server):
    with server.feed(user_id="jo", k=1000) as feed:
        feed.items()
        server.ok("/v1/events", [click("jo", "saw-0")] * 1999 + [click("jo", "tea-4")])
        slates = 1
        while "tea-4" in feed.items():
            slates += 1
        assert slates < 16  # the number of records that the burst is learned in


def test_open_feeds_are_limited_and_a_closed_one_frees_its_place(server):
    with ExitStack() as stack:
        feeds = [stack.enter_context(server.feed(user_id=n)) for n in range(5)]
        assert [feed.response.status for feed in feeds] == [200] * 4 + [429]
        assert "server.open_feeds" in json.load(feeds[-1].response)["error"]


def test_a_reader_who_stops_is_dropped(server):
    long = [f"{n:x<256}" for n in range(400)]
    server.ok(
        "/v1/events", [{"kind": "item", "item_id": id, "categories": ["long"]} for id in long]
    )
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.connect(("127.0.0.1", server.port))
        reader.sendall(b"GET /v1/feed?user_id=kim&k=400 HTTP/1.1\r\nHost: localhost\r\n\r\n")

        def is_dropped():
            server.ok("/v1/events", click("kim", "tea-0"))
            return server.metrics()["tidefeed_dropped_feeds_total"]

        assert wait_for(is_dropped) == 1
    server.ok("/v1/events", [{"kind": "item", "item_id": id, "available": False} for id in long])
