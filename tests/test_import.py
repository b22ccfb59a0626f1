"""Importing into a data folder: every row once, whatever happens between the runs."""

import gzip
import json
import random
import signal
import subprocess
import sys
from collections import Counter
from itertools import islice

import pytest
from typer.testing import CliRunner

from tidefeed import importer
from tidefeed.cli import app
from tidefeed.errors import InputError
from tidefeed.recommender import Recommender
from tidefeed.streams.files import EventFiles, FileOptions
from tidefeed.streams.records import Mark


def write_log(path, seed, rows=40):
    """Each row has its own item, and two times that disagree. Some rows lack `other`."""
    rng = random.Random(seed)
    lines = [
        f"u{row % 5},{seed}-{row},{rng.randrange(20)},{rng.randrange(20)},{'x' * (row % 3)}"
        for row in range(rows)
    ]
    path.write_text("\n".join(["user_id,item_id,timestamp,seen,other", *lines]))
    return path


def run(*arguments):
    result = CliRunner().invoke(app, ["import", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def events_in(folder):
    with Recommender(folder, read_only=True) as recommender:
        return recommender.stats()["events"]


@pytest.mark.parametrize("seed", range(4))
def test_runs_cut_short_under_changing_options_hand_out_each_row_once(tmp_path, seed):
    rng = random.Random(seed)
    paths = [write_log(tmp_path / f"{number}.csv", number) for number in range(3)]
    marks, seen = {}, Counter()

    def go(paths, options, records=None):
        with EventFiles(paths, options) as files:
            files.skip_imported(marks)
            for record, _ in islice(files.records(7), records):
                activity, *new_marks = record.parts
                seen.update(activity.items[code] for code in activity.rows["item"])
                marks.update((mark.source, mark.progress) for mark in new_marks)
                assert all(isinstance(mark, Mark) for mark in new_marks)

    mappings = [{}, {"timestamp": "seen"}, {"timestamp": ""}, {"user_id": "other"}]
    for _ in range(5):
        options = FileOptions(columns=rng.choice(mappings), since=rng.choice([None, 5, 12]))
        go(rng.sample(paths, rng.randint(1, 3)), options, rng.randint(1, 3))
    assert 0 < len(seen) < 120
    go(paths, FileOptions())
    assert (len(seen), set(seen.values())) == (120, {1})


def test_a_row_rejected_as_ahead_of_the_clock_is_taken_once_it_is_not(tmp_path, monkeypatch):
    path = tmp_path / "events.csv"
    path.write_text("user,item,time\nu,early,2020-01-01\nu,late,2021-01-01\nu,untimed,\n")
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1.6e9)
        with EventFiles([path]) as files:
            mark = next(files.records(9))[0].parts[-1]
    with EventFiles([path]) as files:
        files.skip_imported({mark.source: mark.progress})
        assert [batch.items for batch in files.batches(9)] == [["late"]]


def test_repeated_renamed_and_regrouped_imports_add_nothing_twice(tmp_path):
    first, second = write_log(tmp_path / "a.csv", 1), write_log(tmp_path / "b.csv", 2)
    renamed = tmp_path / "renamed.gz"
    renamed.write_bytes(gzip.compress(first.read_bytes()))
    data = tmp_path / "data"
    recent = json.loads(run(first, "--data", data, "--since", "10", "--json").stdout)
    assert recent["imported"] == events_in(data) == 40 - recent["before_since"] < 40
    run(second, renamed, "--data", data)
    again = run(first, second, "--data", data, "--event-type", "click")
    assert again.stdout == "Imported 0 events.\nSkipped 80 rows imported before.\n"
    assert events_in(data) == 80


KILLED_AFTER_TWO_RECORDS = """
import os, signal, sys
from contextlib import nullcontext
from tidefeed import importer

done = []
def advance(rows):
    done.append(rows)
    if len(done) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

importer.ROWS_PER_RECORD = 7
importer.import_files([sys.argv[1]], sys.argv[2], progress=lambda *_: nullcontext(advance))
"""


def test_a_killed_import_resumes_to_the_state_of_an_unbroken_one(tmp_path, monkeypatch):
    path = write_log(tmp_path / "events.csv", 1)
    importer.import_files([path], tmp_path / "whole")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-c", KILLED_AFTER_TWO_RECORDS, path, tmp_path / "killed"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    resumed = importer.import_files([path], tmp_path / "killed")
    assert (resumed.already_imported, resumed.imported) == (14, 26)
    lists = []
    for name in ("whole", "killed"):
        with Recommender(tmp_path / name) as recommender:
            assert recommender.stats()["events"] == 40
            lists.append(recommender.top(k=40, now=20).items)
    assert lists[0] == lists[1] != []


def test_a_catalogue_alone_gives_items_that_filters_find(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text("sku,title,price\na,Lamp,80\nb,Mug,9.5\n")
    assert run("--items", path, "--data", tmp_path / "data").stdout == "Imported 2 items.\n"
    with Recommender(tmp_path / "data") as recommender:
        slate = recommender.recommend("u", filter={"price": {"lt": 50}})
    assert [item.item_id for item in slate.items] == ["b"]


def test_the_report_names_columns_bad_rows_and_duplicates(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("visitorid,sku,time,event_id,[b]\x1b\nu,a,1,e,\nu,a,2,e,\nu,,3,f,\n")
    result = run(path, "--data", tmp_path / "data")
    assert result.stdout == "Imported 1 event.\nSkipped 1 row with a repeated event_id.\n"
    assert result.stderr.splitlines() == [
        f"{path}: user_id=visitorid, item_id=sku, timestamp=time, event_id=event_id;"
        " not used: [b]\\x1b",
        "Left out 1 bad row:",
        f"  {path}:4: `item_id` is missing",
    ]


def test_an_unusable_file_imports_none_of_the_others(tmp_path):
    good, data = write_log(tmp_path / "good.csv", 1), tmp_path / "data"
    with pytest.raises(InputError, match=r"cannot read .*absent\.csv: No such file"):
        run(good, tmp_path / "absent.csv", "--data", data)
    assert not data.exists()
    with pytest.raises(InputError, match="every row is bad"):
        run(good, "--data", data, "--time-format", "%d of %B")
