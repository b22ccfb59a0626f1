"""Real `tidefeed serve` processes with no broker."""

import pytest
from processes import KEYS, SHOP, Server, two_tastes


def serving(folder, key=None, **settings):
    with Server(folder / "data", server_heartbeat_seconds=0.5, **settings) as server:
        server.key = key
        server.ready().ok("/v1/events", two_tastes())
        yield server
        assert server.stop() == 0
        assert "Traceback" not in server.output


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    settings = {"server_names": "Recs.example", "server_pending_megabytes": 17}
    yield from serving(tmp_path_factory.mktemp("open"), server_open_feeds=4, **settings)


@pytest.fixture(scope="package")
def locked(tmp_path_factory):
    settings = {f"server_{scope}_keys": key for scope, key in KEYS.items() if scope != "shop"}
    settings["server_read_keys"] += f",{KEYS['shop']}"
    settings["server_write_keys"] += f",{KEYS['shop']}"
    settings |= {"server_origins": SHOP, "server_log_format": "json", "server_log_calls": True}
    yield from serving(tmp_path_factory.mktemp("locked"), KEYS["admin"], **settings)


@pytest.fixture(scope="package")
def fuzzed(tmp_path_factory):
    """For tests that leave any state behind. It opens no feed, since a feed has no end."""
    settings = {"server_admin_keys": KEYS["admin"], "server_open_feeds": 0}
    folder = tmp_path_factory.mktemp("fuzzed")
    yield from serving(folder, KEYS["admin"], server_busy_seconds=0.001, **settings)
