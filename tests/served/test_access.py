"""Keys, scopes, tokens and origins, on a server that has keys."""

import json
import socket
import time
from contextlib import ExitStack, closing

import jwt
import pytest
from processes import KEYS, SHOP, bearer, click, tidefeed

from tidefeed.agents.backend import ROUTES
from tidefeed.config import load_config
from tidefeed.errors import ConfigError
from tidefeed.serving.http.access import Access

ITEM = {"kind": "item", "item_id": "tea-0", "title": "Tea"}
MERGE = {"kind": "merge", "user_id": "ann", "from_user_id": "ann's phone"}
FORGET = {"kind": "forget", "user_id": "ann"}
ANN = {"user_id": "ann"}


def token_for(server, user="ann", key="shop", **more):
    status, content = server.call("/v1/tokens", {"user_id": user, **more}, bearer(KEYS[key]))
    assert status == 200
    return content["token"]


def signed(key=KEYS["shop"], algorithm="HS256", seconds=60, **claims):
    key = key and jwt.Key.load(key, algorithm)
    return jwt.encode({"sub": "ann", "exp": int(time.time()) + seconds} | claims, key, algorithm)


def test_an_address_that_others_can_reach_needs_keys(tmp_path):
    result = tidefeed("serve", "--data", tmp_path / "data", "--host", "0.0.0.0", "--port", 0)
    assert result.returncode == 1
    assert "TIDEFEED_SERVER_ADMIN_KEYS" in result.stderr
    assert not (tmp_path / "data").exists()
    for host in "::", "recs.example", "localhost.example":
        with pytest.raises(ConfigError, match="needs API keys"):
            Access(load_config(server={"host": host}).server)
        assert Access(
            load_config(server={"host": host, "read_keys": [KEYS["read"]]}).server
        ).has_keys


@pytest.mark.parametrize(
    "bad",
    [
        {"write_keys": ["too-short"]},
        {"origins": ["*"]},
        {"origins": [f"{SHOP}/"]},
        {"open_feeds": -1},
    ],
)
def test_a_bad_setting_is_named_and_a_key_is_not_shown(bad):
    with pytest.raises(ConfigError, match=next(iter(bad))) as error:
        load_config(server=bad)
    assert "too-short" not in str(error.value)
    assert KEYS["read"] not in repr(load_config(server={"read_keys": [KEYS["read"]]}))


@pytest.mark.parametrize("route", [one for one in ROUTES if one.scope], ids=lambda one: one.path)
def test_every_call_with_a_scope_needs_a_key_that_has_it(locked, route):
    body = None if route.method == "GET" else {}
    assert locked.call(route.path, body, {})[0] == 401
    assert locked.call(route.path, body, bearer(KEYS["admin"] + "x"))[0] == 401
    assert locked.call(f"{route.path}?token={KEYS['admin']}", body, {})[0] == 401
    lacking = {"read": "write", "write": "read", "admin": "shop"}[route.scope]
    assert locked.call(route.path, body, bearer(KEYS[lacking]))[0] == 403
    if not route.for_tokens:
        assert locked.call(route.path, body, bearer(token_for(locked, key="admin")))[0] == 403


def test_probes_and_the_description_need_no_key(locked):
    for path in "/healthz", "/readyz", "/openapi.json":
        assert locked.call(path, None, {})[0] == 200


def test_only_an_admin_key_forgets(locked):
    events, before = [click("ann", "tea-0"), ITEM, MERGE], locked.stats()["events"]
    assert locked.call("/v1/events", [*events * 99, FORGET], bearer(KEYS["write"]))[0] == 403
    assert locked.stats()["events"] == before
    assert locked.call("/v1/events", events, bearer(KEYS["write"]))[1]["accepted"] == 3
    assert locked.call("/v1/events", FORGET, bearer(KEYS["admin"]))[1]["accepted"] == 1


def test_a_token_acts_for_its_user_as_an_event_source_would(locked):
    token = token_for(locked, 7)
    with locked.feed({"Origin": SHOP}, user_id=7, k=1, token=token) as feed:
        assert feed.response.headers["Access-Control-Allow-Origin"] == SHOP
        feed.items()
        assert locked.call(f"/v1/events?token={token}", click(7, "saw-0"), {})[1]["accepted"] == 1
        assert feed.items()[0].startswith("saw")
    assert locked.call("/v1/recommend", {"user_id": "7"}, bearer(token))[0] == 200
    assert locked.call("/v1/similar", {"item_id": "saw-0"}, bearer(token))[0] == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/feed?user_id=bob", None),
        ("/v1/feed?user_id=ann&now=2999-01-01", None),
        ("/v1/recommend", {"user_id": "bob"}),
        ("/v1/recommend", ANN | {"now": 5e9}),
        ("/v1/similar", {"item_id": "tea-0", "now": 5e9}),
        ("/v1/events", [click("ann", "tea-0"), click("bob", "tea-0")]),
        ("/v1/events", {"kind": "impression", "user_id": "bob", "items": ["tea-0"]}),
        ("/v1/events", ANN | {"kind": "user", "group": "staff"}),
        *(("/v1/events", event) for event in (ITEM, MERGE, FORGET)),
    ],
)
def test_a_token_does_nothing_else(locked, path, body):
    before = locked.stats()
    assert locked.call(path, body, bearer(token_for(locked, key="admin")))[0] == 403
    assert locked.stats() == before


def test_a_token_adds_no_item_and_takes_no_other_users_event_id(locked):
    headers, items = bearer(token_for(locked)), locked.stats()["items"]
    own = click("ann", "tea-0", event_id="order-1")
    shown = ANN | {"kind": "impression", "items": ["tea-0", "spam"]}
    _, result = locked.call("/v1/events", [own, own, click("ann", "spam"), shown, {}], headers)
    assert (result["accepted"], result["duplicates"]) == (1, 1)
    assert [one["index"] for one in result["rejected"]] == [2, 3, 4]
    assert locked.stats()["items"] == items
    assert locked.ok("/v1/events", click("bob", "tea-0", event_id="order-1"))["accepted"] == 1


def test_a_token_has_small_limits_and_no_more_scope_than_its_key(locked):
    token = token_for(locked, "lee", "read")
    assert locked.call("/v1/events", click("lee", "tea-0"), bearer(token))[0] == 403
    assert locked.call("/v1/recommend", b" " * (2**16 + 1), bearer(token))[0] == 413
    with ExitStack() as stack:
        feeds = [stack.enter_context(locked.feed(user_id="lee", token=token)) for _ in range(17)]
        assert [feed.response.status for feed in feeds] == [200] * 16 + [429]


def test_a_shop_can_sign_its_own_tokens_but_not_lasting_ones(locked):
    assert locked.call("/v1/recommend", ANN, bearer(signed()))[0] == 200
    for token in (
        signed(seconds=-1),
        signed(seconds=3600),
        signed("a-key-that-this-server-does-not-have"),
        signed(None, "none"),
        signed(sub=None),
        signed(exp=None),
        signed(exp=float("nan")),
        "a.b.c",
    ):
        assert locked.call("/v1/recommend", ANN, bearer(token))[0] == 401


def test_a_feed_ends_with_its_token(locked):
    with locked.feed(user_id="ann", token=token_for(locked, seconds=2)) as feed:
        assert list(iter(feed.message, {}))[-1]["event"] == "expired"


def test_tokens_hold_on_a_server_with_no_keys_too(server):
    headers = bearer(server.ok("/v1/tokens", ANN)["token"])
    assert server.call("/v1/recommend", ANN, headers)[0] == 200
    assert server.call("/v1/recommend", {"user_id": "bob"}, headers)[0] == 403
    assert server.call("/v1/stats", None, bearer(KEYS["read"]))[0] == 401


@pytest.mark.parametrize(
    ("method", "origin", "status"),
    [
        ("OPTIONS", SHOP, 204),
        ("POST", SHOP, 401),
        ("OPTIONS", f"{SHOP}.other.example", 403),
        ("POST", "http://shop.example", 403),
    ],
)
def test_only_configured_origins_can_read_a_reply(locked, method, origin, status):
    with closing(locked.connect()) as connection:
        connection.request(method, "/v1/events", None, {"Origin": origin})
        response = connection.getresponse()
    assert response.status == status
    assert response.headers["Access-Control-Allow-Origin"] == (SHOP if origin == SHOP else None)


def test_the_log_is_json_and_holds_no_key_or_token(locked):
    token = token_for(locked)
    assert locked.call(f"/v1/feed?token={token}&user_id=bob", None, {})[0] == 403
    assert locked.call(f"/{token}")[0] == 404
    with socket.create_connection(("127.0.0.1", locked.port)) as connection:
        connection.sendall(f"GET /v1/feed?token={token}&user_id=a b HTTP/1.1\r\n\r\n".encode())
        assert b'{"error":"the request is not valid HTTP' in connection.makefile("rb").read()
    assert not [secret for secret in (token, *KEYS.values()) if secret in locked.output]
    logged = [json.loads(line) for line in locked.output.splitlines() if "Serving" not in line]
    assert {"route": "/v1/feed", "status": 403, "level": "info"}.items() <= logged[-2].items()
