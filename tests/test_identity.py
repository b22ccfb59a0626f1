"""Logins and erasure."""

from scenes import act, ids, tastes

import tidefeed


def merge(user, visitor):
    return {"kind": "merge", "user_id": user, "from_user_id": visitor}


def forget(user):
    return {"kind": "forget", "user_id": user}


def test_a_login_takes_effect_at_once_and_the_old_id_follows(rec):
    rec.ingest([*tastes(), act("ann", "a1"), act("anon", "b1"), act("anon", "b2")])
    page = rec.recommend("anon")
    rec.ingest([merge("ann", "anon")])
    assert ids(rec.recommend("ann"))[0][0] == "b"
    assert not set(ids(page)) & set(ids(rec.recommend("ann", after=page.slate_id)))
    rec.ingest([act("anon", "c1")])
    assert rec.engine.seen("ann") == rec.engine.seen("anon") == ["a1", "b1", "b2", "c1"]
    assert rec.stats()["users"] == 301


def test_chains_and_cycles_of_merges_end_in_one_user(rec):
    rec.ingest([act("a", "1"), act("b", "2"), act("c", "3")])
    rec.ingest([merge("b", "a"), merge("c", "b"), merge("a", "c"), merge("c", "c")])
    assert [sorted(rec.engine.seen(user)) for user in "abc"] == [["1", "2", "3"]] * 3
    assert rec.stats()["users"] == 1


def test_a_second_login_on_one_device_gets_none_of_the_first_users_history(rec):
    rec.ingest([act("ann", "private"), merge("ann", "device"), merge("bob", "device")])
    rec.ingest([act("device", "later"), forget("ann")])
    assert rec.engine.seen("bob") == rec.engine.seen("device") == ["later"]


def test_merged_ids_are_bounded_and_their_items_stay(rec):
    for device in range(300):
        rec.ingest([act(f"d{device}", device), merge("ann", f"d{device}")])
    assert [len(rec.engine.seen(name)) for name in ("ann", "d299", "d0")] == [300, 300, 0]
    rec.ingest([forget("ann")])
    assert not rec.engine.memory.tables.baskets["owner"].any()


def test_being_forgotten_again_and_again_does_not_renew_the_caps(rec):
    rec.ingest([act("bot", "spam", "buy"), forget("bot")] * 50 + [act("bot", "spam")])
    assert rec.stats()["capped_events"] == 48
    assert rec.engine.seen("bot") == ["spam"]


def test_forget_erases_the_user_their_aliases_baskets_and_slates(tmp_path):
    with tidefeed.Recommender(tmp_path) as rec:
        rec.ingest([act("secret-anon", "a"), act("secret-anon", "b"), act("other", "a")])
        rec.ingest([{"kind": "user", "user_id": "secret-ann", "attributes": {"x": "secret"}}])
        rec.recommend("secret-anon"), rec.recommend("secret-ann")
        rec.ingest([merge("secret-ann", "secret-anon"), act("secret-ann", "c")])
        rec.checkpoint()
        rec.ingest([forget("secret-anon"), forget("nobody")])
    with tidefeed.Recommender(tmp_path) as rec:
        memory = rec.engine.memory
        assert not [key for key, value in memory.store.scan(b"") if b"secret" in key + value]
        assert memory.tables.baskets["size"].sum() == 1
        assert memory.tables.trail["item"].tolist().count(0) == len(memory.tables.trail) - 1
        assert rec.engine.seen("secret-ann") == []
        assert (rec.stats()["users"], rec.stats()["events"]) == (1, 4)
