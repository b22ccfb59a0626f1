import re
import shlex
import signal
from urllib.parse import urlsplit

import pytest
from processes import TIDEFEED, Process, Server, environment, free_ports, item_ids, tidefeed

from tidefeed.streams.simulator import Shop

ROW = re.compile(r" \d (.+?) +([A-Z]\w+) +([a-z].+)")


class Demo(Server):
    def __init__(self, folder):
        self.port, self.scratch = free_ports(1)[0], folder / "scratch"
        self.scratch.mkdir()
        variables = environment({}) | {"COLUMNS": "80", "TMPDIR": str(self.scratch)}
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "torch")  # which torch makes and keeps
        Process.__init__(
            self, [*TIDEFEED, "demo", "--port", self.port], folder / "log", env=variables
        )


@pytest.fixture(scope="module")
def shelves():
    """The shelf of each item, by id and by title."""
    shop = Shop()
    shop.organic(60_000)
    return {key: one.shelf.name for one in shop.products for key in (one.item_id, one.title)}


def lists(output):
    """The heading and the rows of each list: title, shelf and reason."""
    blocks = (block.splitlines() for block in output.split("\n\n"))
    found = [(lines[0], [ROW.fullmatch(line) for line in lines[1:]]) for lines in blocks if lines]
    return [(head, [row.groups() for row in rows]) for head, rows in found if rows and all(rows)]


def test_the_list_follows_the_clicks_and_the_state_is_kept(tmp_path, shelves):
    done = tidefeed("demo", "--no-serve", "--data", tmp_path / "shop")
    assert done.returncode == 0, done.stderr
    assert "curl" not in done.stdout
    (_, first), *later = lists(done.stdout)
    assert len({shelf for _, shelf, _ in first}) >= 3
    clicked = []
    for (heading, rows), shelf in zip(later, ["Camping", "Coffee", "Coffee"], strict=True):
        clicked.append(re.search("clicks (.+):", heading)[1])
        titles, shown_shelves, reasons = zip(*rows, strict=True)
        assert len(titles) == 5
        assert shelves[clicked[-1]] == shelf
        assert shown_shelves.count(shelf) >= 2
        assert any(clicked[-1] in reason for reason in reasons)
        assert not set(clicked) & set(titles)
    assert '"events":50003' in tidefeed("stats", "--json", "--data", tmp_path / "shop").stdout


def test_the_printed_commands_work_and_ctrl_c_leaves_nothing(tmp_path, shelves):
    with Demo(tmp_path) as demo:
        demo.ready().wait_for(lambda: "The dashboard is at" in demo.output)
        output = demo.output
        assert max(map(len, output.splitlines())) <= 80
        assert "…" not in output
        replies = []
        for command in re.findall(r"curl .+", output.replace("\\\n", "")):
            _, url, *flags = shlex.split(command)
            assert urlsplit(url).netloc == f"127.0.0.1:{demo.port}"
            replies.append(demo.ok(urlsplit(url).path, *flags[1:]))
        ingested, slate, stats = replies
        assert ingested["accepted"] == 1
        assert [shelves[item] for item in item_ids(slate)].count("Audio") >= 2
        assert stats["events"] >= 50_004
        assert f"The dashboard is at http://127.0.0.1:{demo.port}/\n" in output
        demo.wait_for(lambda: demo.stats()["clicks"] > stats["clicks"] + 5, "simulated visitors")
        assert demo.metrics()['tidefeed_posted_events_total{outcome="rejected"}'] == 0
        assert demo.stop(signal.SIGINT) == 0
        assert demo.output == output
    assert list(demo.scratch.iterdir()) == []


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "orders.csv").touch()
    done = tidefeed("demo", "--no-serve", "--data", tmp_path)
    assert (done.returncode, "is not empty" in done.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["orders.csv"]
