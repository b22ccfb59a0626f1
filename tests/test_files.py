"""Reading event files: formats, columns, spellings and bad rows."""

import csv
import gzip
import json
import math
import time
from datetime import UTC, datetime, timedelta, timezone

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidefeed.errors import InputError
from tidefeed.streams.events import Forget, Item, Merge, validate
from tidefeed.streams.files import EventFiles, FileOptions, workspace
from tidefeed.streams.records import Activity, Mark, pack

HEADER = "user_id,item_id,timestamp\n"
NOON = datetime(2024, 1, 31, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def write(tmp_path):
    def write(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def parquet(path, query):
    with duckdb.connect() as database:
        database.execute(f"COPY ({query}) TO '{path}' (FORMAT parquet)")
    return path


def read(*paths, size=1000, **options):
    """The rows as (user, item, type, time, value), and the problems as (line, cause)."""
    with EventFiles(paths, FileOptions(**options)) as files:
        rows = [
            (
                batch.users[row["user"]],
                batch.items[row["item"]],
                batch.event_types[row["event_type"]],
                float(row["time"]),
                None if math.isnan(row["value"]) else float(row["value"]),
            )
            for batch in files.batches(size)
            for row in batch.rows
        ]
        return rows, [(problem.line, problem.cause) for problem in files.problems.first]


def column(index, *paths, **options):
    rows, problems = read(*paths, **options)
    assert problems == []
    return [row[index] for row in rows]


CLEAN = "user_id,item_id,event_type,timestamp,value\n007,café,click,2024-01-31T12:00:00Z,4.5\n"
SAVED_AS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";").replace("4.5", "4,5"),
    "title and empty rows": f"Export, by user\n\n{CLEAN}\n ,,\n,,,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quoted": 'USER ID,"Item-Id",Action,TIME,Value\n"007","café","click","1706702400","4.5"',
    "other names": "visitorid,movieId:token,event,click_timestamp,rating\n"
    "007,café,click,1706702400000,4.5",
    "header again": CLEAN + CLEAN.splitlines()[0],
    "date and time": "user,item,event,date,time,value\n007,café,click,31.01.2024,12:00,4.5",
    "date beside an instant": "user,item,event,date,time,value\n"
    "007,café,click,2024-01-31,1706702400,4.5",
    "json": '{"userId":"007","sku":"café","event":"click","ts":1706702400,"value":4.5}',
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_row(write, form):
    assert read(write(SAVED_AS[form])) == ([("007", "café", "click", NOON, 4.5)], [])


ids = st.sampled_from(
    ["7", "007", "a/b", "50% + tax", "café", 'a,"b"', "x'y", "é" * 256, "x" * 257]
)
moments = st.datetimes(datetime(1969, 12, 31), datetime(2020, 1, 1))
zones = st.sampled_from([None, UTC, timezone(timedelta(hours=-3, minutes=-30))])
instants = st.one_of(
    st.integers(10**8, 16 * 10**8),
    st.integers(10**11, 16 * 10**11),
    st.integers(10**14, 16 * 10**14),
    st.integers(10**12, 16 * 10**12).map(lambda tenths_of_ms: tenths_of_ms / 1e4),
    st.builds(lambda moment, zone: moment.replace(tzinfo=zone).isoformat(), moments, zones),
    moments.map(lambda moment: moment.date().isoformat()),
    st.sampled_from([5, 5, -1, 10**11 - 1, 10**17, "20200131", "2099-01-01", "2020-02-30", "soon"]),
)
interactions = st.fixed_dictionaries(
    {"user_id": ids, "item_id": ids, "timestamp": instants},
    optional={
        "event_type": st.sampled_from(["view", "Buy", "t" * 65]),
        "value": st.floats(allow_nan=False) | st.integers(0, 5),
        "session_id": ids,
        "event_id": ids,
        "slate_id": ids,
    },
)


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(events=st.lists(interactions, min_size=8, max_size=30), size=st.sampled_from([3, 100]))
def test_a_file_gives_what_ingest_gives(tmp_path_factory, form, events, size):
    path = tmp_path_factory.mktemp("same") / "events"
    with path.open("w", encoding="utf-8", newline="") as file:
        if form == "jsonl":
            file.writelines(json.dumps(event) + "\n" for event in events)
        else:
            writer = csv.DictWriter(file, list({name: 0 for event in events for name in event}))
            writer.writeheader()
            writer.writerows(events)
    if form == "parquet":
        query = f"FROM read_csv('{path}', all_varchar = true, header = true, quote = '\"')"
        path = parquet(path.with_suffix(".parquet"), query)
    valid, rejected = validate(events)
    valid.sort(key=lambda event: event.timestamp)
    expected = [pack(valid[at : at + size], 0).parts[0] for at in range(0, len(valid), size)]
    with EventFiles([path]) as files:
        assert list(files.batches(size)) == expected
        assert (files.total, files.problems.count) == (len(valid), len(rejected))
        first_line = 2 if form == "csv" else 1
        lines = [problem.line for problem in files.problems.first]
        assert lines == [rejection.index + first_line for rejection in rejected[:10]]


def test_files_merge_by_time_and_ties_keep_their_order(write):
    first = write(HEADER + "u,c,30\nu,a1,10\nu,a2,1e1\nu,a3,10\n", "first.csv")
    second = write('{"user":1,"item":"b","ts":20}\n{"user":1,"item":"a4","ts":10}', "second.jsonl")
    assert column(1, first, second, size=4) == ["a1", "a2", "a3", "a4", "b", "c"]
    assert column(1, first, first, since=30) == ["c"]


def test_rows_with_no_time_keep_their_order_and_take_the_arrival_time(write):
    before = time.time()
    rows, _ = read(write("user,item\nu,c\nu,a\nu,b\n"))
    assert [row[1] for row in rows] == ["c", "a", "b"]
    assert before <= rows[0][3] <= time.time()


def test_a_sort_larger_than_the_memory_limit_spills(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "MEMORY_LIMIT", "64MB")
    count = 400_000
    path = parquet(
        tmp_path / "large",
        f"""SELECT repeat('u', 200) || i AS user_id, i % 7 AS item_id,
            i * 7919 % {count} AS timestamp FROM range({count}) AS numbers(i)""",
    )
    with EventFiles([path]) as files:
        times = [time for batch in files.batches(20_000) for time in batch.rows["time"].tolist()]
    assert times == list(range(count))


def test_parquet_ids_stay_exact_and_typed_times_are_read(tmp_path):
    path = parquet(
        tmp_path / "typed",
        """SELECT user_id::DOUBLE AS user_id, 9007199254740993 AS item_id,
            TIMESTAMP '2024-01-31 12:00:00' AS timestamp, {'device': 'tv', 'os': NULL} AS context
        FROM (VALUES ('12'), ('1e15'), ('1.5'), ('nan')) AS rows(user_id)""",
    )
    rows, problems = read(path)
    assert [row[0] for row in rows] == ["12", "1000000000000000", "1.5"]
    assert rows[0][1:4] == ("9007199254740993", "view", NOON)
    assert problems == [(4, "`user_id` is missing")]
    assert read(path, timezone="Asia/Tokyo")[0][0][3] == NOON - 9 * 3600
    with EventFiles([path]) as files:
        assert next(files.batches(9)).contexts == [(("device", "tv"),)]


@pytest.mark.parametrize(
    "typed",
    [
        "DATE '2024-01-31'",
        "TIMESTAMP '2024-01-31 00:00:00'",
        "TIMESTAMP_NS '2024-01-31 00:00:00.000000001'",
        "TIMESTAMPTZ '2024-01-31 03:00:00+03'",
        "1706659200000",
        "1706659200.0::DOUBLE",
    ],
)
def test_parquet_time_types(tmp_path, typed):
    path = parquet(tmp_path / "typed", f"SELECT 1 AS user_id, 2 AS item_id, {typed} AS time")
    assert column(3, path) == [NOON - 12 * 3600]


def test_a_session_stands_in_for_a_missing_user(write):
    mixed = write("session_id;user_id;item_id\n1;NA;a\n2;;a\n3;1;a\n")
    assert column(0, mixed) == ["session:1", "session:2", "1"]
    assert column(0, write('{"session":1,"item":1}\n{"user":1,"item":1}')) == ["session:1", "1"]
    assert column(0, write("SessionId\tItemId\n1\ta\n")) == ["1"]
    assert read(write("user_id,item_id\nNA,a\n")) == ([], [(2, "`user_id` is missing")])


@pytest.mark.parametrize("form", ["plain", "spelled"])
def test_event_types_are_renamed_set_or_implied(write, form):
    moment = "1" if form == "plain" else "31 Jan 2024"
    path = write(f"user,item,type,time\nu,a,4,{moment}\nu,a,it's,{moment}\nu,a,,{moment}\n")
    assert column(2, path, event_types={"4": "buy", "it's": "like"}) == ["buy", "like", "view"]
    assert column(2, path, event_type="click", event_types={"4": "buy"}) == ["buy", *["click"] * 2]
    assert column(2, write(f"user,item,rating,time\nu,a,4,{moment}\n")) == ["rating"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("2024-01-31 15:00:00+03:00", {"timezone": "Asia/Tokyo"}),
        ("2024-01-31 13:00:00", {"timezone": "Europe/Berlin"}),
        ("2024-01-31 12:00:00 UTC", {"timezone": "Europe/Berlin"}),
        ("2024/01/31 12:00", {}),
        ("31/01/2024 12:00:00", {}),
        ("1/31/24 12:00 PM", {}),
        ("31.01.2024 12:00", {}),
        ("31-Jan-2024 12:00", {}),
        ("January 31, 2024 12:00", {}),
        ("Wed, 31 Jan 2024 13:00:00 +0100", {}),
        ("45322.5", {"time_format": "spreadsheet"}),
        ("2024013112", {"time_format": "%Y%m%d%H"}),
    ],
)
def test_spellings_of_one_instant(write, text, options):
    assert column(3, write(f'{HEADER}u,i,"{text}"\n'), **options) == [NOON]


def test_day_and_month_are_told_apart_by_other_rows_or_by_the_flag(write):
    february = NOON + 12 * 3600
    assert column(3, write(HEADER + "u,i,01/02/2024\nu,i,13/02/2024\n"))[0] == february
    path = write(HEADER + "\nu,i,02/01/2024\n")
    assert column(3, path, time_format="month-first") == [february]
    with pytest.raises(InputError, match=r"events.csv:3: .*'02/01/2024'.*--time-format day-first"):
        read(path)


def test_numbers_with_separators(write):
    path = write("user;item;value\nu;i;1.234,5\nu;i;1,234.5\nu;i;1\u00a0234,5\nu;i;0,125\n")
    assert column(4, path) == [1234.5, 1234.5, 1234.5, 0.125]
    path = write("user;item;value\nu;i;1,234\nu;i;1.234\n")
    assert column(4, path, decimal=",") == [1.234, 1234]
    assert column(4, path, decimal=".") == [1234, 1.234]


def test_bad_rows_are_reported_by_line_and_their_neighbours_kept(write):
    lines = [
        "An export",
        "",
        "user_id,item_id,timestamp,value,note",
        'u,a,1,,"two\n\nlines"',
        "",
        "u,,2,,",
        "u,b,3",
        "u,b,4,,x,y",
        'u,b,5,,"never closed',
        "u,c,6,,",
        'u,d,7,,"fine"',
        "u,b,2099-01-01,,",
        "u,b,8,lots,",
        'u,e,9,,5" wide',
        'u,"f"g,10,,',
    ]
    rows, problems = read(write("\n".join(lines)))
    assert [row[1] for row in rows] == ["a", "c", "d", "e", "fg"]
    assert problems == [
        (8, "`item_id` is missing"),
        (9, "the row has fewer than 5 cells"),
        (10, "the row has more than 5 cells"),
        (11, "a quote is opened and never closed"),
        (14, "`timestamp` is more than a day ahead of the clock"),
        (15, "`value` is not a number: 'lots'"),
    ]


def test_all_bad_rows_are_counted_and_few_are_kept(write):
    with EventFiles([write(HEADER + "u,i,never\n" * 50)]) as files:
        assert (files.total, files.problems.count, len(files.problems.first)) == (0, 50, 10)


def test_json_lines_hold_every_kind_in_its_place(write):
    events = [
        {"kind": "item", "item_id": 1, "title": "Lamp"},
        {"user_id": "b", "item_id": 1, "timestamp": 20, "context": {"device": "tv"}},
        {"kind": "impression", "user_id": "a", "items": [1, 2], "slate_id": "s", "timestamp": 10},
        {"kind": "merge", "user_id": "a", "from_user_id": "b"},
        {"kind": "forget", "user_id": "a"},
        {"user_id": "a", "item_id": 2, "timestamp": 30},
        {"kind": "refund", "user_id": "a", "item_id": 2},
        {"user_id": 1.5, "item_id": 2},
    ]
    path = write("\n".join(map(json.dumps, events)) + "\n\n[1]\n{oops\n", "events.jsonl")
    with EventFiles([path]) as files:
        ((record, rows),) = files.records(100)
        assert [problem.line for problem in files.problems.first] == [7, 8, 10, 11]
    assert [type(part) for part in record.parts] == [Item, Activity, Merge, Forget, Activity, Mark]
    in_order = [events[index] for index in (0, 2, 1, 3, 4, 5)]
    assert (record.parts[:-1], rows) == (pack(validate(in_order)[0], 0).parts, 6)


@pytest.mark.parametrize("name", ["it's [1]*.csv", "user_id=x", 'a"?.CSV'])
def test_a_file_name_is_only_a_name(write, name):
    write(HEADER + "u,other,1\n", "it's 1.csv")
    assert column(1, write(HEADER + "u,wanted,1\n", name)) == ["wanted"]


def test_named_columns_and_encodings(write):
    path = write("Kunde;Artikel;type\nJörg;a;x\n".encode("utf-16"))
    named = {"user_id": "kunde", "item_id": "Artikel", "event_type": ""}
    assert read(path, columns=named, encoding="utf-16")[0][0][:3] == ("Jörg", "a", "view")
    numbered = {"user_id": "1", "item_id": "2"}
    assert column(1, write("1,2,rating\n3,4,pv\n"), columns=numbered, header=False) == ["2", "4"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("who,what\na,b\n", {}, "'who', 'what'. Add --column user_id=NAME --column item_id=NAME"),
        ('{"who":1,"item":2}', {}, "'who', 'item'. Add --column user_id=NAME"),
        ("5,17,pv\n6,18,pv\n", {}, "'5', '17', 'pv'.*--no-header --column user_id=N"),
        ("movieId,title\n1,Up\n", {}, "--items"),
        (HEADER, {"columns": {"timestamp": "when"}}, r"no column for timestamp \('when'\)"),
        (HEADER + "u,i,45322.5\n", {}, "--time-format spreadsheet"),
        ('user,item,value\nu,i,"1,234"\n', {}, "csv:2: .*--decimal"),
        ((HEADER + "u,i,1\nu,café,2\n").encode("cp1252"), {}, "csv:3: .*not utf-8.*--encoding"),
        (HEADER.encode("utf-16-le"), {}, "--encoding"),
        ("\n", {}, "is empty"),
        ('[{"user_id":1,"item_id":2}]', {}, "one object a line"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "cannot read .*events.csv"),
        (b"PAR1 cut short", {}, "cannot read .*events.csv"),
        (HEADER, {"columns": {"usr": "x"}}, "'usr' is no field"),
        (HEADER, {"timezone": "Mars"}, "--timezone"),
    ],
)
def test_an_unusable_file_names_the_cause_and_the_remedy(write, content, options, message):
    with pytest.raises(InputError, match=message):
        read(write(content), **options)
