"""The manual's examples run, and its tables agree with the code."""

import re

import pytest
from processes import ROOT

from tidefeed.streams.actions import known_action

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "printed"), [("README.md", ""), ("docs/python.md", "('boot', 1.0")]
)
def test_the_python_example_runs(page, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1], {})
    assert printed in capsys.readouterr().out
    assert (tmp_path / "data" / "state").is_dir()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_listed_synonyms_are_known():
    table = (ROOT / "docs" / "events.md").read_text().split("also known as")[1].split("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", line) for line in table.splitlines()[2:]]
    assert len(rows) == 8
    assert all(known_action(name) == names[0] for names in rows for name in names)
