import numpy as np
import pytest
from scenes import START, act, ids, item, shown

from tidefeed.models.kernels import uniform
from tidefeed.models.online import bandit, cohorts

POLICIES = [bandit.THOMPSON, bandit.UCB, bandit.EPSILON_GREEDY]


def play(policy, schedule, epsilon=0.05):
    """The arm chosen at each step, where `schedule` gives the arms' true rates at that step."""
    rng, random = np.random.default_rng(0), np.zeros(1, np.uint64)
    arms, chosen = np.zeros(1 + len(schedule[0]), bandit.ARM), []
    for clock, rates in enumerate(schedule):
        wander = uniform(random) < epsilon
        beliefs = [bandit.belief(arms, arms, 0, arm, clock) for arm in range(1, len(arms))]
        arm = int(np.argmax([bandit.appeal(policy, *one, wander, random) for one in beliefs]))
        bandit.learn(arms, arms, 0, arm + 1, clock, 1.0, bool(rng.random() < rates[arm]))
        chosen.append(arm)
    return np.array(chosen)


@pytest.mark.parametrize("policy", POLICIES)
def test_regret_grows_sublinearly(policy):
    rates = np.array([0.1, 0.15, 0.3, 0.2, 0.05])
    regret = np.cumsum(rates.max() - rates[play(policy, [rates] * 6000)])
    assert regret[-1] < 0.15 * 6000 * (rates.max() - rates.mean())
    if policy != bandit.EPSILON_GREEDY:  # whose fixed ε costs the same for ever
        assert regret[-1] / 6000 < 0.6 * regret[599] / 600


@pytest.mark.parametrize("policy", POLICIES)
def test_a_changed_best_arm_is_found_again(policy):
    chosen = play(policy, [[0.3, 0.1, 0.1]] * 4000 + [[0.05, 0.1, 0.3]] * 8000)
    assert (chosen[3000:4000] == 0).mean() > 0.9
    assert (chosen[-1000:] == 2).mean() > 0.9


def test_thompson_draws_from_the_beta_distribution():
    random, quantiles = np.zeros(1, np.uint64), [0.1, 0.5, 0.9]
    drawn = [bandit.appeal(bandit.THOMPSON, 2.0, 7.5, False, random) for _ in range(20_000)]
    expected = np.quantile(np.random.default_rng(0).beta(2, 7.5, 200_000), quantiles)
    assert np.quantile(drawn, quantiles) == pytest.approx(expected, rel=0.03)


def arm(rec, name):
    row = rec.engine.memory.tables.arms[rec.engine.memory.catalogue.numbers[name]]
    return pytest.approx((row["exposure"], row["rewards"]), rel=0.01)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("impression", "click", "rewards"),
    [
        ({}, {"timestamp": START + 3600}, 1),
        ({"slate_id": "s"}, {"timestamp": START + 5, "slate_id": "s"}, 1),
        ({"slate_id": "s"}, {"timestamp": START + 5}, 1),
        ({"slate_id": "s"}, {"timestamp": START - 600, "slate_id": "s"}, 1),
        ({"slate_id": "s"}, {"timestamp": START + 5, "slate_id": "other"}, 0),
        ({}, {"timestamp": START - 600}, 0),
        ({}, {"timestamp": START + 86_401}, 0),
    ],
)
def test_a_reward_joins_its_impression_in_either_order(rec, order, impression, click, rewards):
    events = [shown("u", ["a", "b", "c"], timestamp=START, **impression), act("u", "c", **click)]
    rec.ingest([*events[::order], act("someone else", "a", timestamp=START + 1)])
    assert (arm(rec, "a"), arm(rec, "c")) == ((1, 0), (0.5, rewards))


def test_served_slates_stand_in_until_the_site_reports_impressions(rec):
    rec.ingest(item(name) for name in "abc")
    slate = rec.recommend("u")
    first, _, third = ids(slate)
    rec.ingest([act("u", third, slate_id=slate.slate_id)])
    assert (arm(rec, first), arm(rec, third)) == ((1, 0), (0.25, 1))
    rec.ingest([shown("u", ids(slate), slate_id=slate.slate_id)])
    rec.recommend("v")
    assert arm(rec, first) == (1, 0)


def test_one_user_adds_only_so_much_exposure_and_reward(rec):
    rec.ingest([shown("bot", ["a"]), act("bot", "a", "click")] * 500)
    assert arm(rec, "a") == (bandit.MOST_SHOWINGS, 1)


def test_an_item_that_is_shown_and_ignored_ranks_under_one_that_is_not(rec):
    for user in range(40):
        rec.ingest(
            [shown(f"a{user}", ["liked"]), act(f"a{user}", "liked"), act(f"b{user}", "dull")]
        )
        rec.ingest(shown(f"c{user}-{more}", ["dull"]) for more in range(5))
    assert ids(rec.recommend("x")) == ["liked", "dull"]


def test_groups_can_have_arms_of_their_own(make):
    rec = make(learning={"bandit_per_group": True})
    for user in range(100):
        rec.ingest([{"kind": "user", "user_id": user, "group": user % 2}, shown(user, ["a"])])
        rec.ingest([act(user, "a")] * (user % 2))
    tables = rec.engine.memory.tables
    groups = [cohorts.audience("", "0"), cohorts.audience("", "1"), 0]
    beliefs = np.array([bandit.belief(tables.arms, tables.group_arms, g, 1, 50) for g in groups])
    assert beliefs[:, 0] / beliefs.sum(axis=1) == pytest.approx([0, 1, 0.5], abs=0.03)
