import duckdb
import pytest
from scenes import START

from tidefeed.errors import InputError
from tidefeed.streams.events import Impression
from tidefeed.streams.files import EventFiles, FileOptions

WANTED = [("ann", ["a", "b", "c"]), ("ann", "click", "b"), ("bob", ["c", "a"])]


def read(*paths, **columns):
    with EventFiles(paths, FileOptions(columns=columns)) as files:
        return list(files.events(100)), [problem.cause for problem in files.problems.first]


def told(events):
    return [
        (one.user_id, one.items)
        if isinstance(one, Impression)
        else (one.user_id, one.event_type, one.item_id)
        for one in events
    ]


def csv(tmp_path, *lines, name="slates.csv"):
    (tmp_path / name).write_text("\n".join(lines) + "\n")
    return tmp_path / name


@pytest.mark.parametrize(
    "spell",
    ["|".join, " ".join, ", ".join, str, lambda items: str(items).replace("'", '""')],
)
def test_a_row_with_a_list_is_an_impression_and_its_clicks(tmp_path, spell):
    events, problems = read(
        csv(
            tmp_path,
            "user,time,impressions,clicked",
            f'bob,{START + 9},"{spell(["c", "a"])}",',
            f'ann,{START},"{spell(["a", "b", "c"])}",b',
        )
    )
    assert (told(events), problems) == (WANTED, [])
    assert events[0].slate_id == events[1].slate_id != events[2].slate_id


def test_parquet_lists_of_numbers_are_read(tmp_path):
    rows = f"SELECT 'ann' AS user_id, {START} AS ts, [7, 8] AS shown, 8 AS clicked_item_id"
    duckdb.sql(rows).write_parquet(str(tmp_path / "slates.parquet"))
    assert told(read(tmp_path / "slates.parquet")[0]) == [
        ("ann", ["7", "8"]),
        ("ann", "click", "8"),
    ]


@pytest.mark.parametrize("slate_id", ["search_id", "unrelated"])
def test_rows_of_shown_items_are_gathered_in_order_of_position(tmp_path, slate_id):
    events, problems = read(
        csv(
            tmp_path,
            f"user,time,{slate_id},item,position,click,booked",
            f"ann,{START},1,c,10,0,0",
            f"bob,{START + 9},2,c,1,false,0",
            f"ann,{START},1,b,2,1,1",
            f"bob,{START + 9},2,a,2,,0",
            f"ann,{START},1,a,1,0,0",
        )
    )
    assert (told(events), problems) == ([*WANTED[:2], ("ann", "purchase", "b"), WANTED[2]], [])


def test_an_impression_precedes_its_click_in_another_file(tmp_path):
    clicks = csv(tmp_path, "user,item,time,event", f"ann,b,{START},click", name="clicks.csv")
    slates = csv(tmp_path, "user,time,listing", f"ann,{START},a|b|c")
    assert (
        told(read(clicks, csv(tmp_path, "user,time,shown", f"ann,{START},a|b|c", name="s.csv"))[0])
        == WANTED[:2]
    )
    assert told(read(slates, items="listing")[0]) == WANTED[:1]


def test_a_click_log_with_positions_stays_a_click_log(tmp_path):
    events, _ = read(csv(tmp_path, "user,item,time,position,impressions", f"ann,b,{START},3,40"))
    assert told(events) == [("ann", None, "b")]


def test_a_bad_slate_is_left_out_alone_with_its_cause(tmp_path):
    lines = [f"ann,{START},a|b|c,b", f"cy,{START},,", "di,,a|b,", f"ed,{START},a|b,1"]
    events, problems = read(csv(tmp_path, "user,time,shown,clicked", *lines))
    assert told(events) == WANTED[:2]
    assert problems == [
        "`items` is missing",
        "`timestamp` is missing",
        "beside a list, a click is given by its item's id",
    ]
    lines = [f"ann,{START},a,first,0", f"bob,{START},a,1,maybe"]
    _, problems = read(csv(tmp_path, "user,time,item,position,clicked", *lines))
    assert problems == ["`position` is not a number", "`clicked` is neither 1 nor 0"]


def test_slates_need_a_time(tmp_path):
    with pytest.raises(InputError, match="--column timestamp=NAME"):
        read(csv(tmp_path, "user,shown", "ann,a|b"))
