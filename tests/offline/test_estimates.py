import numpy as np
import pytest
import torch
from hypothesis import given
from pytest import approx
from scipy import optimize
from support import LOG_L, log_of, mdps, small_mdp, soft_policy

import torchmc as mc
from torchmc.estimators import FOR_PREDICTION
from torchmc.offline import estimators
from torchmc.offline.intervals import Likelihood
from torchmc.offline.steps import Fit, Steps

BASIC = "ordinary", "weighted", "per_decision", "weighted_per_decision"


def basic(found):
    return [found.estimates[name] for name in BASIC]


def test_i1_i2_i5_log_l(save):
    log = mc.Episodes.read(save(LOG_L))
    for target in None, [[0.8, 0.2]] * 2:
        found = mc.estimate(log, target, gamma=1)
        assert basic(found) == approx([3.733333, 3.111111, 4.053333, 3.377778])
    assert (found.ess, found.largest_share, found.mean_weight) == approx((1.819407, 0.711111, 1.2))
    assert basic(mc.estimate(log, gamma=0.5)) == approx([2.24, 1.866667, 2.56, 2.133333])
    assert basic(mc.estimate(log, "uniform", gamma=1)) == approx([10 / 3] * 4)
    assert mc.predict(log, None, gamma=1, estimator="ordinary").q[0, 0].tolist() == approx([3, 4])


def test_i3_an_ended_episode_keeps_its_weight():
    log = log_of([("x", 0, 0, 0.5, 0.1)], [("x", 1, 0, 0.5, 0.9), ("y", 0, 1)])
    assert basic(mc.estimate(log, gamma=1)) == approx([0.9] * 4)


@pytest.mark.parametrize("target", [1, 0.25])
def test_i4_weights_out_of_range(target):
    log = log_of(*([("x", 0, 0, 0.5, target)] * 1099 + [("x", 0, total, 0.5, target)] for total in (1, 3)))
    found = mc.estimate(log, gamma=1)
    assert (found.value, found.estimates["weighted"], found.estimates["weighted_per_decision"], found.ess) == approx(
        (2, 2, 2, 2)
    )
    assert (found.estimates["ordinary"], found.episodes, found.low) == (None if target == 1 else 0, 2, None)
    assert mc.predict(log, None, gamma=1, visits="first").v.item() == approx(2)


def test_weights_are_compared_within_each_state():
    def episode(state, ratios, total):
        return [(state, 0, total), *[("z", 0, 0, 0.25, ratio / 4) for ratio in ratios]]

    log = log_of(
        episode("a", [4] * 600, 1),
        episode("a", [4] * 601, 2),
        episode("b", [0.25] * 600, 1),
        episode("b", [0.25] * 601, 2),
        episode("a", [4] * 600 + [0], 9),
    )
    assert mc.predict(log, None, gamma=1).v[0, :2].tolist() == approx([1.8, 1.2])


def test_i5_no_episode_matches():
    found = mc.estimate(log_of([("x", 0, 1, 0.5, 0)], [("x", 0, 2, 0.5, 0)]), gamma=1)
    assert (found.ess, found.value, found.estimates["weighted"], found.low) == (0, None, None, None)
    assert "never would" in found.declined


def test_i6_equal_returns():
    found = mc.estimate(log_of([("x", 0, 1, 0.5, 0.8)], [("x", 1, 1, 0.5, 0.2)], [("x", 1, 1, 0.5, 0.2)]), gamma=1)
    assert (*basic(found)[:2], found.stderrs["weighted"], found.value) == approx((0.8, 1, 0, 1))
    assert "same return" in found.declined


@pytest.mark.parametrize(
    ("gamma", "expected"),
    [
        (1, [7 / 2, 7 / 3, 3, 11 / 5, 7 / 2, 7 / 3, 7 / 4, 32 / 15]),
        (0.5, [11 / 4, 11 / 6, 9 / 4, 17 / 10, 5 / 2, 20 / 11, 11 / 8, 28 / 15]),
    ],
)
def test_fixture_f(gamma, expected):
    # The model is Q = [[3, 6], [2, 0]], so V = [4, 1].
    fit = Fit(np.array([4.0, 4.0]), np.array([1 - 3, 2 + gamma - 6, 3 - 2]), 0.0)
    steps = Steps(np.array([1.0, 2, 3]), np.log([2, 0.5, 2]), np.array([1, 2]), gamma, lambda: fit)
    assert [estimators.apply(name, steps)[0] for name in list(estimators.ESTIMATORS)[:8]] == approx(expected)
    log = log_of([(0, 0, 1, 1 / 3)], [(0, 1, 2, 2 / 3), (1, 0, 3, 1 / 4)])
    found = mc.estimate(log, [[2 / 3, 1 / 3], [1 / 2, 1 / 2]], gamma=gamma)
    assert (*list(found.estimates.values())[:6], found.ess) == approx([*expected[:6], 9 / 5])


@given(mdps)
def test_the_two_families_agree_where_they_overlap(mdp):
    target, played = soft_policy(mdp, 1), mc.rollout(mdp, soft_policy(mdp, 2), episodes=30)
    state, first = played.state + 1, played.length.cumsum(0) - played.length
    state[first] = 0  # so that V of state 0 is the start value
    columns = {
        "episode": torch.repeat_interleave(played.length),
        "reward": played.reward,
        "behavior_prob": played.behavior_prob,
    }
    log = mc.Episodes.from_arrays(
        state=state, action=played.action, target_prob=target[played.state, played.action], **columns
    )
    found = mc.estimate(log, gamma=mdp.gamma, interval="none")
    for name in FOR_PREDICTION:
        assert mc.predict(log, None, gamma=mdp.gamma, estimator=name).v[0, 0].item() == approx(
            found.estimates[name], rel=1e-9, abs=0
        )


@pytest.mark.parametrize("cap", [100, 2])
def test_every_estimator_is_centred_and_its_standard_error_is_right(cap):
    mdp = small_mdp(5, ending=0.4, max_steps=cap)
    target, behavior = soft_policy(mdp, 1, 15), soft_policy(mdp, 2, 15)
    exact = mc.exact.evaluate(mdp, target, horizon=cap).value
    found = [
        mc.estimate(mc.rollout(mdp, behavior, episodes=1500, seed=seed), target, gamma=0.9, interval="none")
        for seed in range(150)
    ]
    assert found[0].horizon == (2 if cap == 2 else None)
    for name in estimators.ESTIMATORS:
        values = np.array([each.estimates[name] for each in found])
        assert values.mean() == approx(exact, abs=4 * values.std() / 150**0.5), name
        if name != "model":
            assert np.mean([each.stderrs[name] for each in found]) == approx(values.std(), rel=4 / 300**0.5), name


def graph(slip):
    """COBS's Graph, with four steps."""
    tables = np.zeros((4, 7, 2, 2))
    for state, action, slipped in np.ndindex(7, 2, 2):
        t, even = (state + 1) // 2, action ^ slipped
        last = (state, 1 if state % 2 else -1, True)
        tables[:, state, action, slipped] = (
            slip if slipped else 1 - slip,
            *(last if t == 3 else (2 * t + 1 + even, 1 - 2 * even, False)),
        )
    return mc.MDP(
        **dict(zip(("prob", "next_state", "reward", "terminated"), tables)), start=np.arange(7) == 0, gamma=0.98
    )


@pytest.mark.parametrize(
    ("first", "slip", "value", "errors"),
    [
        (0.2, 0, 2.3289552, [1.1605, 0.210, 0.16874, 0.0430]),
        (0.6, 0.25, 1.1644776, [0.034547, 0.0255, 0.024661, 0.0203]),
    ],
)
def test_the_graph_figures(first, slip, value, errors):
    mdp, target, behavior = graph(slip), [[0.8, 0.2]] * 7, [[first, 1 - first]] * 7
    assert mc.exact.evaluate(mdp, target).value == approx(value)
    for name, error in ("ordinary", errors[0]), ("per_decision", errors[2]):
        assert mc.planning.variance(mdp, target, behavior, estimator=name) / 256 / value**2 == approx(error, rel=1e-4)
    logs = (mc.rollout(mdp, behavior, episodes=256, seed=seed) for seed in range(1500))
    squares = (
        np.array([basic(mc.estimate(log, target, gamma=0.98, estimators=BASIC, interval="none")) for log in logs])
        / value
        - 1
    ) ** 2
    assert (np.abs(squares.mean(0) - errors) < 4 * squares.std(0) / 1500**0.5).all()


def test_the_interval_ends_where_a_general_optimiser_says():
    random = np.random.default_rng(0)
    w, g = random.lognormal(-0.5, 1, 200), random.random(200)

    def peak(v, free):
        walls = [lambda p: p[0], lambda p: p[0] + p[1], lambda p: 1 - p[0] - p[1] * v]

        def loss(p):
            return -np.log(np.maximum(1 + p[0] * (w - 1) + free * p[1] * (w * g - v), 1e-300)).sum()

        return -optimize.minimize(
            loss, [0.1, 0], method="SLSQP", constraints=[{"type": "ineq", "fun": f} for f in walls], tol=1e-12
        ).fun

    for end in Likelihood(np.log(w), g, (0, 1)).interval(0.95):
        assert 2 * (peak(end, 1) - peak(end, 0)) == approx(3.8415, abs=1e-3)


def test_on_policy_the_interval_is_the_usual_one():
    g = np.random.default_rng(0).normal(size=5000)
    half = 1.96 * g.std() / 5000**0.5
    assert Likelihood(np.zeros(5000), g, (g.min(), g.max())).interval(0.95) == approx(
        (g.mean() - half, g.mean() + half), abs=half / 50
    )


@pytest.mark.parametrize("options", [{}, {"interval": "bound", "returns": (-25, 25)}])
def test_intervals_cover_under_heavy_weights_and_hold_the_value(options):
    mdp = small_mdp(5, masks=False, ending=0.15, max_steps=200)
    target = np.tile([0.7, 0.2, 0.1], (5, 1))
    exact = mc.exact.evaluate(mdp, target).value
    found = [
        mc.estimate(mc.rollout(mdp, "uniform", episodes=300, seed=seed), target, gamma=0.9, estimators=[], **options)
        for seed in range(100)
    ]
    given = [each for each in found if not each.declined]
    assert len(given) >= 90 and all(each.low <= each.value <= each.high for each in given)
    assert sum(not each.low <= exact <= each.high for each in given) <= 7


def test_a_uniform_log_of_taxi_declines_unless_given_a_range():
    mdp = mc.MDP.from_gymnasium("Taxi-v4")
    log, target = mc.rollout(mdp, "uniform", episodes=300), mc.policies.epsilon_greedy(mc.exact.solve(mdp).q, 0.1)
    assert mc.estimate(log, target, gamma=0.99).low is None
    found = mc.estimate(log, target, gamma=0.99, returns=(-1000, 20))
    assert found.low < mc.exact.evaluate(mdp, target).value < found.high
    with pytest.raises(mc.InputError, match="Widen it"):
        mc.estimate(log, target, gamma=0.99, returns=(0, 20))


def test_targets_are_ranked_with_their_gains():
    mdp = small_mdp(5, ending=0.6)
    q, uniform = mc.exact.solve(mdp).q, mc.policies.uniform(mdp)
    targets = {
        name: mc.policies.epsilon_greedy(sign * q, 0.5, mdp.allowed) for name, sign in (("bad", -1), ("good", 1))
    } | {"same": uniform}
    ranked = mc.rank(mc.rollout(mdp, uniform, episodes=20_000), targets, gamma=0.9)
    assert list(ranked) == ["good", "same", "bad"]
    for name, found in ranked.items():
        gain, low, high = found.gain
        assert low <= gain <= high and high - low < (0.005 if name == "same" else 0.3)
        assert (
            low - 1e-9
            <= mc.exact.evaluate(mdp, targets[name]).value - mc.exact.evaluate(mdp, uniform).value
            <= high + 1e-9
        )


def test_probability_on_actions_never_logged_is_reported(save):
    policy = save("state,action,prob\nx,0,0.5\nx,new,0.5\ny,0,0.5\ny,1,0.5\nunseen,0,1\n", "policy.csv")
    assert mc.estimate(save(LOG_L), policy, gamma=1).unlogged_prob == approx(0.5 * 3 / 5)
    with pytest.raises(mc.InputError, match="says nothing about the log's states y"):
        mc.estimate(save(LOG_L), save("state,action\nx,0\n", "policy.csv"), gamma=1)


def test_l3_no_propensities(save):
    log = mc.Episodes.read(save(LOG_L), columns={"behavior_prob": ""})
    with pytest.raises(mc.InputError, match="behavior=counts"):
        mc.estimate(log, gamma=1)
    found = mc.estimate(log, gamma=1, behavior="counts")
    assert basic(found)[:2] == approx([3.2, 3.2])
    assert found.behavior_estimated and any("estimated from counts" in note for note in found.notes)


def test_l5_an_unfinished_tail_is_set_aside_and_counted():
    found = mc.estimate(log_of([("x", 0, 1), ("x", 0, 2)], [("x", 0, 3)], cut=[1]), gamma=1)
    assert (found.value, found.episodes, found.cut_episodes, found.set_aside) == (3, 1, 1, 1)


def test_other_cuts_bootstrap_or_are_refused(save):
    text = "episode,state,action,reward,behavior_prob,next_state,done\n1,a,0,1,1,b,0\n2,a,0,1,1,b,0\n2,b,0,10,1,,1\n"
    found = mc.estimate(save(text), "uniform", gamma=0.5)
    assert found.bootstrapped and list(found.estimates.values()) == approx([6] * 9)
    with pytest.raises(mc.InputError, match=r"1 episodes were cut.*cut=terminal"):
        mc.estimate(save(text.replace(",b,0\n", ",,0\n")), "uniform", gamma=0.5)
    assert mc.estimate(save(text), "uniform", gamma=0.5, cut="terminal").value == 3.5


def test_episodes_from_different_behaviors_pool():
    mdp = small_mdp(5, ending=0.5)
    log = mc.Episodes.concat(
        [mc.rollout(mdp, soft_policy(mdp, seed), episodes=20_000, seed=seed) for seed in (1, 2, 3)]
    )
    found = mc.estimate(log, mc.policies.uniform(mdp), gamma=0.9)
    assert found.estimates["per_decision"] == approx(
        mc.exact.evaluate(mdp, "uniform").value, abs=4 * found.stderrs["per_decision"]
    )
    mixed = mc.Episodes.concat([log_of([("b", "u", 1)]), log_of([("a", "u", 2), ("b", "v", 3)])])
    assert (mixed.states, mixed.state.tolist(), mixed.length.tolist()) == (("a", "b"), [1, 0, 1], [1, 2])


@pytest.mark.parametrize("method", ["offpolicy_retrace", "offpolicy_weighted"])
def test_a_policy_is_learnt_from_a_log_and_scored_on_the_rest(method):
    mdp = small_mdp(5, ending=0.4)
    learnt = mc.control(mc.rollout(mdp, "uniform", episodes=40_000), method, gamma=0.9)
    value = mc.exact.evaluate(mdp, learnt.policy[0]).value
    assert value == approx(mc.exact.solve(mdp).value, abs=0.02)
    assert (learnt.episodes, learnt.held_out.episodes) == (28_000, 12_000)
    assert learnt.held_out.low < value < learnt.held_out.high


def test_an_action_without_data_is_never_recommended():
    log = log_of([("a", 0, -5), ("b", 1, -5)], [("c", 0, -1)])[:1]
    assert mc.control(log, gamma=1, hold_out=0).policy.tolist() == [[[1, 0], [0, 1], [0, 0]]]


@pytest.mark.parametrize("logged", [0.4, 0.05])
def test_probabilities_that_the_weights_refute_get_no_interval(logged):
    log = log_of(*[[(0, 0, 0, logged, 0.2)], [(0, 1, 1, logged, 0.8)]] * 200)
    found = mc.estimate(log, gamma=1, returns=(0, 1))
    assert (found.value, found.low) == (approx(0.8), None) and "Check that behavior_prob" in found.declined


def test_a_handful_of_episodes_gets_no_interval():
    assert (
        "only 10 episodes"
        in mc.estimate(mc.rollout(mc.envs.grid(), "uniform", episodes=10), "uniform", gamma=0.95).declined
    )


def test_a_rollout_takes_its_models_policies_and_a_file_needs_labels(tmp_path):
    masked = small_mdp(5)
    assert mc.estimate(mc.rollout(masked, "uniform", episodes=50), "uniform", gamma=1).ess == approx(50)
    cards = mc.envs.blackjack()
    log, table = mc.rollout(cards, "uniform", episodes=500), cards.policies["stick_on_20"]
    log.write(path := tmp_path / "log.csv")
    with pytest.raises(mc.InputError, match="which entry is whose"):
        mc.estimate(mc.Episodes.read(path), table[: mc.Episodes.read(path).shape[0]], gamma=1)
    labelled = mc.Policy(table, cards.states, cards.actions)
    assert mc.estimate(path, labelled, gamma=1).value == approx(mc.estimate(log, "stick_on_20", gamma=1).value)


def test_indices_may_repeat_and_reorder():
    log = log_of([("a", 0, 1), ("a", 0, 2)], [("a", 0, 3)])
    assert log[np.array([1, 0, 0])].reward.tolist() == [3, 1, 2, 1, 2]
    assert log[::-1].length.tolist() == [1, 2]


def test_retrace_from_a_log_settles_on_the_optimal_values():
    mdp = mc.envs.gridworld(gamma=0.95)  # moves are certain, so the log's own optimum is the exact one
    learnt = mc.control(mc.rollout(mdp, "uniform", episodes=2000), gamma=0.95, hold_out=0)
    seen = learnt.count[0] > 0
    assert learnt.q[0][seen].tolist() == approx(mc.exact.solve(mdp).q[seen].tolist(), abs=1e-3)


def test_a_long_corridor_is_learnt_from_a_log_to_its_far_end():
    mdp = mc.envs.grid((1, 80), slip=0, gamma=1, max_steps=3)
    learnt = mc.control(mc.rollout(mdp, "uniform", episodes=20_000), gamma=1, hold_out=0)
    assert learnt.v[0, 0] == approx(9 - 78, abs=0.01)
