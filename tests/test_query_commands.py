import json

from processes import tidefeed
from scenes import act, ids, item, tastes


def test_recommend_and_stats_read_a_folder_that_is_in_use(rec):
    rec.ingest([*tastes(), item("a2", title="[bold]Red\x1b[0m shoe"), act("me", "a1")])
    listed = tidefeed("recommend", "me", "--data", rec.folder, "--json", "-k", 3).stdout
    assert [one["item_id"] for one in json.loads(listed)["items"]] == ids(
        rec.recommend("me", 3, record=False)
    )
    assert (
        r"[bold]Red\x1b[0m shoe"
        in tidefeed("recommend", "me", "--data", rec.folder, "-k", 40).stdout
    )
    assert json.loads(tidefeed("stats", "--data", rec.folder, "--json").stdout) == rec.stats()
    assert "1501" in tidefeed("stats", "--data", rec.folder).stdout


def test_a_mistyped_folder_is_an_error_and_is_not_created(tmp_path):
    result = tidefeed("stats", "--data", tmp_path / "typo")
    assert result.returncode == 1
    assert "holds no Tidefeed data" in result.stderr
    assert not (tmp_path / "typo").exists()
