import re
import subprocess
import sys
import tomllib

import pytest
from processes import ROOT, environment

from tidefeed import InputError
from tidefeed.testing import START, Scenario


@pytest.fixture
def shop(tmp_path):
    with Scenario(tmp_path / "data", {"explore": {"share": 0}}) as scenario:
        yield scenario.crowd("tent", "stove", "mug").crowd("pan", "whisk", users=30)


def test_the_manuals_scenarios_pass_under_the_plugin_which_loads_nothing_heavy(tmp_path):
    manual = (ROOT / "docs" / "testing.md").read_text()
    (tmp_path / "test_shop.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    (tmp_path / "conftest.py").write_text(
        "import sys\n"
        "def pytest_collection_finish():\n"
        "    assert not {'numpy', 'numba', 'msgspec'} & sys.modules.keys()\n"
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (plugin,) = project["entry-points"]["pytest11"].values()
    variables = environment({}) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", plugin]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_a_missing_item_is_explained_beside_the_list(shop):
    ann = shop.item("stove", available=False).user("ann").clicks("tent")
    with pytest.raises(AssertionError) as failure:
        ann.sees("mug", "stove", top=2)
    lines = str(failure.value).splitlines()
    assert lines[:3] == [
        "'ann' should see 'stove' in the top 2.",
        "'stove': the catalogue marks it as not available",
        "The list was:",
    ]
    assert re.match(r"  1\. 'mug' \(.*\): .*tent", lines[3])


def test_each_check_can_fail_and_none_changes_the_state(shop):
    ann = shop.user("ann").clicks("tent")
    before = shop.recommender.engine.digest()
    ann.sees("stove", "mug", in_order=True).does_not_see("stove", exclude=["stove"])
    with pytest.raises(AssertionError, match="should see 'mug', 'stove' in that order"):
        ann.sees("mug", "stove", in_order=True)
    with pytest.raises(AssertionError, match="should not see 'stove' in the top 3"):
        ann.does_not_see("tent", "stove", top=3)
    with pytest.raises(AssertionError, match="no event of this scenario has named 'stvoe'"):
        ann.does_not_see("stvoe")
    with pytest.raises(InputError, match="at least one item"):
        ann.sees()
    assert shop.recommender.engine.digest() == before


def test_the_clock_is_the_scenarios_own(shop):
    assert shop.now == START + 120
    shop.item("stove", expires_at=shop.now + 3600).user("ann").sees("stove")
    shop.wait(hours=1).user("ann").does_not_see("stove")


def test_a_bad_event_is_an_error(shop):
    with pytest.raises(InputError, match=r"event 1 is bad: .*item_id"):
        shop.ingest([{"user_id": "ann", "item_id": "mug"}, {"user_id": "ann"}])


def test_files_set_the_clock_and_their_bad_rows_are_told(tmp_path):
    events, items = tmp_path / "events.csv", tmp_path / "items.csv"
    events.write_text("who,item_id,timestamp\nann,7,1500000000\nann,8,1500000060\nbob,,1\n")
    items.write_text("item_id,title\n9,Mug\n")
    with Scenario(tmp_path / "data") as scenario:
        with pytest.warns(UserWarning, match=r"events\.csv:4"):
            scenario.load(events, items=items, columns={"user_id": "who"})
        scenario.user("bob").views(7).sees(8, 9, in_order=True)
        assert scenario.now == 1_500_000_061
