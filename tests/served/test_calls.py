"""The HTTP interface of a real `tidefeed serve` process with no broker."""

import gzip
import http.client
import json
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from processes import PATIENCE, Server, bearer, click, item_ids, tidefeed, wait_for

MIB = 2**20


def lines(*events):
    return "\n".join(map(json.dumps, events))


def test_one_posted_click_changes_the_next_list(server):
    assert server.ok("/v1/events", click("ann", "tea-0"))["accepted"] == 1
    server.ok("/v1/events", click("bob", "saw-0"))
    assert [item[:3] for item in server.items("ann", k=2)] == ["tea", "tea"]
    assert [item[:3] for item in server.items("bob", k=2)] == ["saw", "saw"]
    first = server.items("ann")[0]
    server.ok("/v1/events", click("ann", first))
    assert not {"tea-0", first} & set(server.items("ann"))


def test_similar_and_top_lists(server):
    similar = server.ok("/v1/similar", {"item_id": "saw-1", "k": 2})
    assert [item[:3] for item in item_ids(similar)] == ["saw", "saw"]
    assert set(similar["items"][0]) == {"item_id", "score", "reasons"}
    sales = [click(f"buyer-{n}", "saw-3", event_type="purchase") for n in range(9)]
    server.ok("/v1/events", sales)
    assert item_ids(server.ok("/v1/top", {"by": "sales", "k": 1})) == ["saw-3"]
    assert len(server.ok("/v1/top", b"")["items"]) == 10


@pytest.mark.parametrize(
    ("body", "accepted"),
    [
        (json.dumps(click("u", "x"), indent=2), 1),
        (b"\xef\xbb\xbf" + json.dumps(click("u", "x")).encode(), 1),
        ([click("u", "x"), click("u", "y")], 2),
        (lines(click("u", "x"), click("u", "y")) + "\r\n\n", 2),
        pytest.param([click("u", "x", commas="," * 200_000)] * 3, 3, id="many-commas"),
        ([], 0),
    ],
)
def test_events_come_alone_in_arrays_or_as_lines(server, body, accepted):
    before = server.stats()["events"]
    assert server.ok("/v1/events", body) == {"accepted": accepted, "duplicates": 0, "rejected": []}
    assert server.stats()["events"] == before + accepted


def test_a_bad_event_is_rejected_alone(server):
    twice = click("u", "x", event_id="once")
    result = server.ok("/v1/events", "{oops\n" + lines(twice, {"user_id": "u"}, twice))
    assert (result["accepted"], result["duplicates"]) == (1, 1)
    assert [one["index"] for one in result["rejected"]] == [0, 2]
    assert "item_id" in result["rejected"][1]["error"]


def test_the_largest_batch_is_accepted_and_keeps_its_indexes(server):
    result = server.ok("/v1/events", [click("bulk", "x")] * 49_999 + [7])
    assert (result["accepted"], result["rejected"][0]["index"]) == (49_999, 49_999)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/v1/events", b"", 400, "not an event"),
        ("/v1/events", b"\xff\xfe", 400, "not an event"),
        ("/v1/events", b"user_id=u&item_id=x", 400, "not an event"),
        ("/v1/events", b'[\n{"user_id": "u", "item_id": "x"}\n', 400, "truncated"),
        pytest.param("/v1/events", b"[" * 100_000, 400, "not an event", id="nested"),
        pytest.param("/v1/events", [{}] * 50_001, 413, "50,000 events", id="long-array"),
        pytest.param("/v1/events", [0] * 10**6, 413, "50,000 events", id="very-long-array"),
        pytest.param("/v1/events", b"{}\n" * 50_001, 413, "50,000 events", id="many-lines"),
        ("/v1/events", None, 405, "use POST"),
        ("/v1/recommend", b"", 400, "user_id"),
        ("/v1/recommend", b'{"user_id": "\xff"}', 400, "bad request"),
        ("/v1/recommend", {"user_id": "u", "k": -1}, 400, "`k`"),
        ("/v1/recommend", {"user_id": "u", "limit": 5}, 400, "limit"),
        ("/v1/recommend", {"user_id": "u", "now": "soon"}, 400, "`now`"),
        ("/v1/recommend", {"user_id": "u", "filter": {"price": {"near": 5}}}, 400, "near"),
        ("/v1/similar", [], 400, "object"),
        pytest.param("/v1/similar", b" " * (4 * MIB + 1), 413, "4 MiB", id="long-arguments"),
        ("/v1/top", {"by": "luck"}, 400, "luck"),
        ("/v2/nothing", None, 404, "/v2/nothing"),
    ],
)
def test_bad_calls_get_one_error_format(server, path, body, status, cause):
    answered, content = server.call(path, body)
    assert (answered, list(content)) == (status, ["error"])
    assert cause in content["error"]


def begin_upload(server, declared, sent):
    connection = server.connect()
    connection.request("POST", "/v1/events", sent, {"Content-Length": str(declared)})
    return closing(connection)


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with begin_upload(server, 16 * MIB + 1, b"") as connection:
        assert connection.getresponse().status == 413


def test_compressed_bodies_are_limited_by_their_full_size(server):
    def post(body):
        return server.call("/v1/events", body, {"Content-Encoding": "gzip"})

    assert post(gzip.compress(json.dumps(click("u", "x")).encode()))[1]["accepted"] == 1
    assert post(gzip.compress(b"[]".ljust(16 * MIB)))[0] == 200
    assert post(gzip.compress(b"[]".ljust(16 * MIB + 1)))[0] == 413


def test_overload_is_refused_and_passes(server):
    all_but_a_byte = 10 * MIB, b"[]".ljust(10 * MIB - 1)
    with (
        begin_upload(server, *all_but_a_byte) as one,
        begin_upload(server, *all_but_a_byte) as other,
    ):
        (answered,), _, _ = select.select([one.sock, other.sock], [], [], PATIENCE)
        refused, kept = (one, other) if answered is one.sock else (other, one)
        refusal = refused.getresponse()
        assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
        assert server.items("ann")
        kept.send(b" ")
        assert kept.getresponse().status == 200
    assert server.call("/v1/events", b"[]".ljust(16 * MIB))[0] == 200


def test_reads_behind_too_much_work_are_refused_and_events_are_not(fuzzed):
    calls = [("/v1/recommend", {"user_id": "ann"}), ("/v1/events", click("u", "x"))] * 50
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(fuzzed.connect())) for _ in calls]
        for connection in connections:  # so that the server has taken it up
            connection.request("GET", "/healthz")
            connection.getresponse().read()
        fuzzed.child.send_signal(signal.SIGSTOP)
        for connection, (path, body) in zip(connections, calls, strict=True):
            connection.request("POST", path, json.dumps(body), bearer(fuzzed.key))
        fuzzed.child.send_signal(signal.SIGCONT)
        statuses = [connection.getresponse().status for connection in connections]
    assert (set(statuses[::2]), set(statuses[1::2])) == ({200, 503}, {200})
    assert fuzzed.items("ann")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 200),
        ({"Host": "recs.example", "Origin": "https://recs.example"}, 200),
        ({"Host": "[::1]:8080"}, 200),
    ],
)
def test_pages_of_other_sites_can_neither_post_nor_read(server, headers, status):
    before = server.stats()["events"]
    assert server.call("/v1/events", click("u", "x"), headers)[0] == status
    assert server.call("/v1/stats", None, headers)[0] == status
    assert server.stats()["events"] == before + (status == 200)


def test_probes_and_the_default_address(server):
    assert server.ok("/healthz") == {"status": "alive"}
    assert server.ok("/readyz") == {"status": "ready"}
    assert f"http://127.0.0.1:{server.port}" in server.output


def test_a_taken_port_is_a_clear_error(server, tmp_path):
    result = tidefeed("serve", "--data", tmp_path / "data", "--port", server.port)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: cannot listen on 127.0.0.1:{server.port}")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_acknowledged_events_survive_a_stop_under_load(tmp_path, how):
    acknowledged = []

    def post_until_stopped(user):
        with suppress(OSError, http.client.HTTPException):
            for number in range(10**6):
                event = click(user, f"item-{number % 50}", event_id=f"{user}-{number}")
                first.ok("/v1/events", event)
                acknowledged.append(event)

    with (
        ThreadPoolExecutor() as pool,
        Server(tmp_path / "data", storage_checkpoint_rows=500) as first,
    ):
        first.ready()
        posters = [pool.submit(post_until_stopped, f"user-{n}") for n in range(4)]
        wait_for(lambda: len(acknowledged) > 200)
        wait_for(lambda: first.metrics()["tidefeed_checkpoints_total"])
        with first.feed(user_id="user-0") as feed:
            assert first.stop(how) == (-how if how == signal.SIGKILL else 0)
            if how != signal.SIGKILL:
                assert feed.response.read().endswith(b"\n\n")
        assert [poster.result() for poster in posters] == [None] * 4
        assert first.output.count("\n") == 1
    with Server(tmp_path / "data") as second:
        assert len(acknowledged) <= second.ready().stats()["events"] <= len(acknowledged) + 4
        assert second.ok("/v1/events", acknowledged)["duplicates"] == len(acknowledged)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "data.log"}
