import re
import subprocess
import sys
import tomllib

import msgspec
import pytest
from processes import ROOT

from tidefeed.config import Config, load_config
from tidefeed.errors import ConfigError


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    path = tmp_path / "tidefeed.toml"
    path.write_text("[server]\nport = 1\n[explore]\nshare = 0.5\npolicy = 'ucb'", "utf-8-sig")
    monkeypatch.setenv("TIDEFEED_SERVER_PORT", "2")
    monkeypatch.setenv("TIDEFEED_EXPLORE_SHARE", "0.25")
    config = load_config(path, server={"port": 3, "host": None})
    assert (config.server.port, config.explore.share, config.explore.policy) == (3, 0.25, "ucb")


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"explore": {"shar": 1}}, "shar"),
        ({"exploration": {}}, "exploration"),
        ({"port": 1}, "port"),
        ({"explore": {"share": 2}}, "explore.share"),
        ({"weights": {"view": float("nan")}}, "weights.view"),
        ({"learning": {"lowest_rating": 9}}, "lowest_rating"),
        ("no-such-file.toml", "no-such-file.toml"),
    ],
)
def test_a_bad_setting_is_named(given, named):
    with pytest.raises(ConfigError, match=named):
        load_config(given)


def test_an_unknown_variable_is_named(monkeypatch):
    monkeypatch.setenv("TIDEFEED_SERVER_PROT", "1")
    with pytest.raises(ConfigError, match="TIDEFEED_SERVER_PROT"):
        load_config()


def test_the_documented_settings_are_the_defaults():
    page = (ROOT / "docs" / "configuration.md").read_text()
    documented = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert load_config(documented) == Config()
    for name, section in documented.items():
        defaults = msgspec.to_builtins(Config())[name]
        assert section.keys() == {key for key, value in defaults.items() if value is not None}


def test_help_imports_nothing_heavy():
    code = "import sys, tidefeed.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()
    assert not {"numba", "duckdb", "faust", "torch", "river"} & set(loaded)
