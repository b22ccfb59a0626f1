"""The Python client."""

import json
import re
import subprocess
import sys
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from processes import KEYS, ROOT, click, free_ports

from tidefeed import Client
from tidefeed.client import ServerError

SLATE = b'data: {"slate_id": "%d", "items": []}\n\n'


def client_of(server, key=None, **options):
    return Client(f"http://127.0.0.1:{server.port}", key, **options)


@pytest.fixture
def scripted():
    """A server that gives its `replies` in turn, as raw bytes, and keeps each call's body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.wfile.write(server.replies.pop(0))

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.port, server.bodies = server.server_port, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_it_loads_no_model_and_no_server():
    heavy = {"numba", "torch", "faust", "aiohttp", "rocksdict", "duckdb"}
    code = f"import sys; from tidefeed import Client; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_the_example_in_the_manual_runs(server, capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)[1]
    exec(code.replace("8080", str(server.port)), {})
    assert capsys.readouterr().out.count("'") == 2 * 5


def test_every_call(locked):
    with client_of(locked, KEYS["admin"]) as client:
        event = click(np.int64(42), "saw-0", timestamp=datetime.now(UTC))
        assert client.ingest(event).accepted == 1
        assert "event_id" not in event
        slate = client.recommend(42, 2, exclude=("saw-1",))
        assert [item.item_id[:3] for item in slate.items] == ["saw", "saw"]
        following = client.recommend(42, 2, after=slate.slate_id)
        assert not {one.item_id for one in slate.items} & {one.item_id for one in following.items}
        assert client.similar("tea-1", 1).items[0].item_id.startswith("tea")
        assert len(client.top(k=3).items) == 3
        assert client.why_not(42, "saw-0").cause == "seen"
        assert "saw-0" in json.dumps(client.export(42)["log"])
        assert client.stats()["events"] > 200
        pins = [{"item_id": "tea-3"}]
        browser = client_of(locked, client.token(42))
        with closing(browser.feed(42, 3, pins=pins, exclude=["saw-1"], record=False)) as feed:
            pinned, first, _ = next(feed).items
            assert pinned.item_id == "tea-3"
            browser.ingest(click(42, first.item_id))
            assert not {first.item_id, "saw-1"} & {item.item_id for item in next(feed).items}
        with pytest.raises(ServerError, match="another user") as refusal:
            next(browser.feed(43))
        assert refusal.value.status == 403


def test_rejections_keep_their_places_across_calls(server, monkeypatch):
    monkeypatch.setattr("tidefeed.client.BATCH_EVENTS", 2)
    good, unsendable = click("u", "x"), click("u", object())
    huge = click("u", "x", padding="." * 2**18)
    result = client_of(server).ingest(iter([good, unsendable, good, 7, huge, good, {}]))
    assert (result.accepted, [one.index for one in result.rejected]) == (3, [1, 3, 4, 6])


def test_a_retry_waits_as_asked_and_sends_the_same_event_ids(scripted, monkeypatch):
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    busy = b"HTTP/1.0 429 Busy\r\nRetry-After: 7\r\n\r\n"
    scripted.replies = [b"", busy, b'HTTP/1.0 200 OK\r\n\r\n{"accepted": 3}']
    events = [click("u", "x"), click("u", "x"), click("u", "x", event_id=0)]
    assert client_of(scripted).ingest(events).accepted == 3
    assert waits[-1] == 7
    assert scripted.bodies == scripted.bodies[:1] * 3
    first, second, third = (event["event_id"] for event in json.loads(scripted.bodies[0]))
    assert (first != second, third) == (True, 0)


def test_it_gives_up_with_the_cause(scripted):
    scripted.replies = [b'HTTP/1.0 503 No\r\n\r\n{"error": "starting"}'] * 2
    scripted.replies += [b"HTTP/1.0 400 Bad\r\n\r\n<html>", b"HTTP/1.0 200 OK\r\n\r\n<html>"]
    for cause in "starting", "400 Bad", "does not answer as Tidefeed":
        with pytest.raises(ServerError, match=cause):
            client_of(scripted, retries=1).stats()
    with pytest.raises(ServerError, match="no answer"):
        Client(f"http://127.0.0.1:{free_ports(1)[0]}", retries=0).stats()


def test_a_feed_reconnects_after_an_end_or_a_break(scripted, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n"
    scripted.replies = [
        b"HTTP/1.0 200 OK\r\n\r\n: heartbeat\n\n" + SLATE % 1 + b"event: failed\ndata: {}\n\n",
        chunked % (len(SLATE % 2), SLATE % 2),
        b"HTTP/1.0 200 OK\r\n\r\n" + SLATE % 3,
    ]
    with closing(client_of(scripted).feed("ann")) as feed:
        assert [next(feed).slate_id for _ in range(3)] == ["1", "2", "3"]
