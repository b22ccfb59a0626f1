from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import START, act, item, medley, shown

import tidefeed
from tidefeed.streams.events import decode, validate
from tidefeed.streams.records import decode_record, encode_record, pack

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize(
    "instant",
    [
        START,
        float(START),
        START * 1000,
        START * 10**6,
        str(START),
        "2023-11-14T22:13:20Z",
        "2023-11-15T01:13:20+03:00",
        "2023-11-14 22:13:20",
        datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC),
    ],
)
def test_one_instant_in_every_spelling(instant):
    (event,), _ = validate([act("u", "a", timestamp=instant)])
    assert event.timestamp == START


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"user_id": "u"}, "item_id"),
        (act("", "a"), "user_id"),
        (act(1.5, "a"), "user_id"),
        (act(True, "a"), "user_id"),
        (act("u" * 257, "a"), "256"),
        (act("\ud800", "a"), "surrogate"),
        (act("u", "a", timestamp="2099-01-01T00:00:00Z"), "ahead of the clock"),
        (act("u", "a", timestamp="yesterday"), "ISO 8601"),
        (act("u", "a", timestamp=-5), "1970"),
        (act("u", "a", timestamp=float("nan")), "timestamp"),
        (act("u", "a", value=float("inf")), "not finite"),
        (act("u", "a", context={"device": 3}), "context"),
        (shown("u", []), "items"),
        (item("a", attributes={"price": float("nan")}), "not finite"),
        (item("a", attributes={"size": {"eu": 4}}), "attributes"),
        (item("a", expires_at="soon"), "expires_at"),
        ({"kind": "merge", "user_id": "u"}, "from_user_id"),
        ({"kind": "settings", "user_id": "u"}, "kind"),
        ("text", "object"),
    ],
)
def test_a_bad_event_is_rejected_alone_with_its_position_and_cause(rec, bad, cause):
    result = rec.ingest([act("u", "a"), bad, act("u", "b")])
    assert (result.accepted, [one.index for one in result.rejected]) == (2, [1])
    assert cause in result.rejected[0].error
    assert rec.stats()["events"] == 2


def test_numpy_values_count_as_pythons(rec):
    interaction = act(np.int64(7), np.str_("a"), timestamp=np.int64(START), value=np.float32(2))
    dated = act(7, "a", timestamp=np.datetime64("2023-11-14T22:13:20.000000000"))
    events, rejected = validate([interaction, dated, item("b", embedding=np.ones(2))])
    assert (rejected, events[2].embedding) == ([], [1, 1])
    assert [(event.user_id, event.timestamp) for event in events[:2]] == [("7", START)] * 2
    assert rec.recommend(np.int64(7), np.int64(3), exclude=np.array([1, 2])).items == []


def test_items_may_be_old_and_may_never_expire(rec):
    rec.ingest([item("a", published_at="1942-11-26", expires_at=253402300799, available=None)])
    rec.ingest([item("a", title="Casablanca")])
    assert len(rec.top(filter={"published_at": {"lt": "1950-01-01"}}).items) == 1


def test_attributes_may_pile_up_past_the_limit_of_one_event(tmp_path):
    with tidefeed.Recommender(tmp_path) as rec:
        rec.ingest(item("a", attributes={f"{n}-{m}": 1 for m in range(200)}) for n in range(7))
    with tidefeed.Recommender(tmp_path) as rec:
        assert [len(rec.top(filter={key: 1}).items) for key in ("0-0", "2-0", "6-0")] == [0, 1, 1]


def test_positions_count_across_the_records_of_one_call(rec, monkeypatch):
    monkeypatch.setattr(tidefeed.recommender, "EVENTS_PER_RECORD", 2)
    result = rec.ingest([act("u", "a")] * 5 + [{}])
    assert (result.accepted, [one.index for one in result.rejected]) == (5, [5])


def test_any_field_of_any_event_can_hold_anything(rec):
    fields = "timestamp value title categories attributes embedding available expires_at group"
    fields += " published_at producer_id event_id session_id context items user_id event_type"

    @given(st.sampled_from(medley(200, 0)), st.sampled_from(fields.split()), JSON)
    def check(event, field, value):
        result = rec.ingest([{**event, field: value}])
        assert result.accepted + result.duplicates + len(result.rejected) == 1

    check()
    digest = rec.engine.digest()
    with tidefeed.Recommender(rec.folder / "copy") as copy:
        copy.commit(list(rec.log.replay(1)))
        assert copy.engine.digest() == digest


@given(st.integers(0, 1000))
def test_json_and_python_events_give_one_record_that_survives_the_log(seed):
    events = medley(30, seed)
    record = pack(validate(events)[0], 1.0)
    assert pack(decode([msgspec.json.encode(event) for event in events])[0], 1.0) == record
    assert decode_record(encode_record(record)) == record


def test_an_event_id_counts_once_across_restarts_and_other_events_all_count(tmp_path):
    repeated = [act("u", "a", event_id="e1"), shown("u", ["a", "b"], event_id=2)]
    with tidefeed.Recommender(tmp_path) as rec:
        result = rec.ingest([*repeated, *repeated, act("u", "a", event_id="e3"), act("u", "a")])
        assert (result.accepted, result.duplicates) == (4, 2)
    with tidefeed.Recommender(tmp_path) as rec:
        result = rec.ingest([act("other", "z", event_id="e1"), shown("v", ["y"], event_id="2")])
        assert (result.accepted, result.duplicates) == (0, 2)
        stats = rec.stats()
    assert [stats[key] for key in ("events", "impressions", "users", "items")] == [3, 1, 1, 2]


def test_synonyms_and_mapped_types_weigh_as_their_action_and_keep_their_name(make):
    rec = make(learning={"event_types": {"kauf": "purchase"}})
    for name, event_type in enumerate(["kauf", "Transaction", "purchase", "hover", "view"]):
        rec.ingest(act(user, name, event_type) for user in range(5))
    assert {one.item_id for one in rec.top("conversion").items if one.score} == {"0", "1", "2"}
    assert rec.stats()["event_types"]["hover"] == 5


def test_event_type_names_are_bounded(rec):
    rec.ingest(act("u", "a", f"type{number}") for number in range(300))
    counted = rec.stats()["event_types"]
    assert (len(counted), counted["(other)"], sum(counted.values())) == (257, 44, 300)
