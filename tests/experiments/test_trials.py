"""Experiments as a caller meets them."""

from collections import Counter
from itertools import product

import pytest
from scenes import START, act, ids, item, tastes

import tidefeed
from tidefeed.config import load_config
from tidefeed.errors import ConfigError
from tidefeed.serving.assignment import assign
from tidefeed.serving.messages import RecommendRequest, parse_request

NOW = START + 20_000
CATALOGUE = [
    item(f"{group}{number}", categories=[group], producer_id=f"maker-{group}{number // 2}")
    for group in "abc"
    for number in range(20)
]
ONLY_C = {"filter": {"category": "c"}}
LIFT_C = {"boosts": [{"filter": {"category": "c"}, "by": 1e6}]}
HALVES = {"control": 0.5, "new": 0.5}


def experiment(settings=None, holdout=False, **more):
    new = {"share": 0.5, "settings": settings or {}, "holdout": holdout}
    return {"variants": {"control": {"share": 0.5}, "new": new}, **more}


@pytest.fixture
def shop(make):
    def shop(**config):
        recommender = make(**config)
        recommender.ingest(CATALOGUE + tastes(users=90))
        return recommender

    return shop


def users_in(variant, name="test"):
    return [f"u{n}" for n in range(0, 90, 3) if assign(f"u{n}", f"{name}/", HALVES) == variant]


def answer(recommender, user, **request):
    return recommender.engine.answer(
        parse_request({"user_id": user, "now": NOW, **request}, RecommendRequest)
    )


def test_a_variant_changes_the_list_and_the_control_does_not(shop):
    plain, tested = shop(), shop(experiments={"test": experiment(ONLY_C)})
    for user in users_in("control"):
        slate = answer(tested, user)[0]
        assert (slate.variants, slate.items) == ({"test": "control"}, answer(plain, user)[0].items)
    for user in users_in("new"):
        slate, served = answer(tested, user)
        assert slate.variants == served.variants == {"test": "new"}
        assert {one[0] for one in ids(slate)} == {"c"}
    assert tested.why_not(user, "a19", now=NOW).cause == "filtered"


def test_experiments_keep_to_their_placements_and_combine(shop):
    both = {
        "test": experiment(ONLY_C, placements=["home"]),
        "pin": experiment({"pins": [{"item_id": "c19"}]}),
    }
    recommender = shop(experiments=both)
    user = min(set(users_in("new")) & set(users_in("new", "pin")))
    assert recommender.recommend(user).variants == {"pin": "new"}
    slate = recommender.recommend(user, placement="home")
    assert slate.variants == {"test": "new", "pin": "new"}
    assert ids(slate)[0] == "c19"
    assert {one[0] for one in ids(slate)} == {"c"}


def test_a_holdout_gets_nothing_and_is_recorded(shop):
    recommender, user = shop(experiments={"test": experiment(holdout=True)}), users_in("new")[0]
    slate = recommender.recommend(user, pins=[{"item_id": "c1"}])
    assert (slate.items, slate.variants) == ([], {"test": "new"})
    assert (recommender.stats()["slates"], recommender.stats()["fallback_share"]) == (1, 0)
    assert recommender.recommend(user, after=slate.slate_id).items == []
    assert recommender.why_not(user, "a19").cause == "holdout"


def test_a_merged_id_takes_its_owners_variant(shop):
    recommender = shop(experiments={"test": experiment(ONLY_C)})
    owner, visitor = users_in("new")[0], users_in("control")[0]
    recommender.ingest({"kind": "merge", "user_id": owner, "from_user_id": visitor})
    assert recommender.recommend(visitor).variants == {"test": "new"}


def test_equal_variants_by_producer_change_no_list(shop):
    rules = {"default": {"caps": {"category": 6}, "pins": [{"item_id": "b3", "position": 2}]}}
    plain = shop(placements=rules)
    tested = shop(placements=rules, experiments={"test": experiment(by="producer")})
    for user in (f"u{number}" for number in range(30)):
        assert answer(tested, user)[0] == answer(plain, user)[0]


def test_only_treated_producers_get_the_boost_and_rules_hold(shop):
    recommender = shop(experiments={"test": experiment(LIFT_C, by="producer")})
    treated = {f"c{n}" for n in range(20) if assign(f"maker-c{n // 2}", "test/", HALVES) == "new"}
    for user in ("u0", "u3", "u6"):
        slate, served = answer(recommender, user)
        lifted = {one for one in ids(slate) if one[0] == "c"}
        assert lifted
        assert lifted <= treated
        assert served.producers.shown == [f"maker-{i[0]}{int(i[1:]) // 2}" for i in ids(slate)]
        ruled = answer(recommender, user, caps={"producer_id": 1}, pins=[{"item_id": "b0"}])[1]
        assert ruled.items[0] == "b0"
        assert len(set(ruled.producers.shown)) == 10


@pytest.mark.parametrize("caps", [{}, {"category": 5, "producer_id": 1}])
def test_every_draw_from_the_pools_obeys_the_rules(shop, caps):
    plain, randomised = shop(), shop(randomise={"share": 1, "slots": 4, "pool": 3})
    request = {"caps": caps, "pins": [{"item_id": "b0", "position": 2}], "exclude": ["a7"]}
    for user in ("u0", "u1", "u2", "nobody"):
        served = answer(randomised, user, **request)[1]
        pools = served.draws.pools
        assert [pool[0] for pool in pools] == answer(plain, user, **request)[1].items[:4]
        assert pools[1] == ["b0"]
        assert all(one in pool for one, pool in zip(served.items, pools, strict=False))
        for drawn in product(*pools):
            page = [*drawn, *served.items[4:]]
            assert len(set(page) - {"a7", *plain.engine.seen(user)} | {"b0"}) == 10
            if caps:
                assert max(Counter(one[0] for one in page).values()) <= 5
                assert len({(one[0], int(one[1:]) // 2) for one in page}) == 10


def test_slots_are_drawn_evenly_and_independently_in_the_set_share_of_lists(shop):
    recommender = shop(randomise={"share": 0.5, "slots": 2, "pool": 2})
    slates = [answer(recommender, f"new-{number}")[1] for number in range(1200)]
    draws = Counter(
        one.draws and tuple(map(list.index, one.draws.pools, one.items)) for one in slates
    )
    assert draws.pop(None) == pytest.approx(600, abs=55)
    assert list(draws.values()) == pytest.approx([150] * 4, abs=35)


@pytest.mark.parametrize(("candidates", "size"), [(4, None), (6, 2), (20, 4)])
def test_pools_shrink_before_the_list_does(shop, candidates, size):
    recommender = shop(randomise={"share": 1, "slots": 2})
    served = answer(recommender, "u0", k=4, candidates=[f"c{n}" for n in range(candidates)])[1]
    assert len(served.items) == 4
    assert (served.draws and len(served.draws.pools[0])) == size


def test_asking_changes_no_state(shop):
    by_producer = experiment(LIFT_C, by="producer", placements=["home"])
    recommender = shop(
        experiments={"a": experiment(holdout=True), "b": by_producer},
        randomise={"share": 1, "placements": ["cart"]},
    )
    recommender.ingest(act("u0", "a1"))
    before = recommender.engine.digest()
    for user, placement in product(["u0", "u1", "u2", "u3", "new"], ["home", "cart"]):
        first = answer(recommender, user, placement=placement)
        assert answer(recommender, user, placement=placement) == first
    assert recommender.engine.digest() == before


def with_shares(**shares):
    return {"variants": {name: {"share": share} for name, share in shares.items()}}


@pytest.mark.parametrize(
    ("experiments", "message"),
    [
        ({"x": with_shares(a=0.5, b=0.5)}, "named `control`.*experiments.x"),
        ({"x": with_shares(control=0.7, b=0.5)}, "add up to 1.2"),
        ({"x": with_shares(control=0.4, b=0.5) | {"by": "producer"}}, "add up to 1"),
        ({"x": experiment(ONLY_C, by="producer")}, "may set only"),
        ({"x": experiment(ONLY_C, holdout=True)}, "takes no `settings`"),
        ({"x": experiment(mixing=0.5)}, "by producer"),
        ({"x": experiment({"diversty": {}})}, "diversty.*experiments.x.variants.new.settings"),
        ({"x": experiment({"explore": {"share": 2}})}, "variants.new.settings.explore.share"),
        ({"x": experiment({"filter": {"price": {"near": 1}}})}, "variants.new.settings.filter"),
        ({"x": experiment(LIFT_C), "y": experiment(LIFT_C)}, "both decide `boosts`"),
        ({"x": experiment(by="producer"), "y": experiment(by="producer")}, "decide the order"),
    ],
)
def test_a_bad_experiment_is_refused_at_the_start(tmp_path, experiments, message):
    with pytest.raises(ConfigError, match=message):
        tidefeed.Recommender(tmp_path, {"experiments": experiments})


def test_a_loaded_config_loads_again():
    config = load_config({"experiments": {"x": experiment(LIFT_C)}, "randomise": {"share": 0.1}})
    assert load_config(config) == config
