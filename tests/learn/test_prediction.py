import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import assert_same, log_of, mdps, plain_prediction, small_mdp, soft_policy

import torchmc as mc
from torchmc.estimators import FOR_PREDICTION


def repeating_state(reward=1.0, **options):
    """Action 0 stays and action 1 leaves; both pay."""
    tables = {"next_state": [[[0], [0]]], "prob": [[[1], [1]]], "reward": [[[reward]] * 2], "terminated": [[[0], [1]]]}
    return mc.MDP(**tables, start=[1], **{"gamma": 1} | options)


def assert_unbiased_and_covering(estimates, stderr, exact):
    runs = len(estimates)
    assert estimates.mean() == approx(exact, abs=4 * estimates.std().item() / runs**0.5)
    assert ((estimates - exact).abs() < 1.96 * stderr).double().mean() > 0.95 - 3 * (0.05 * 0.95 / runs) ** 0.5


def test_v1_v2_first_and_every_visit():
    log = log_of([("A", 0, 1), ("B", 0, 2), ("A", 1, 3), ("A", 0, 4)])
    first, every = (mc.predict(log, None, gamma=1, visits=visits) for visits in ("first", "every"))
    assert (first.v.tolist(), every.v.tolist()) == ([[10, 9]], [[7, 9]])
    assert (first.q[0, 0].tolist(), every.q[0, 0, 0]) == ([10, 7], 7)
    assert first.q[0, 1, 1].isnan() and first.count[0, 1, 1] == 0
    halved = [mc.predict(log, None, gamma=0.5, visits=visits).v[0, 0] for visits in ("first", "every")]
    assert halved == approx([3.25, 4.083333])


@given(mdps, st.sampled_from(FOR_PREDICTION), st.sampled_from(["first", "every"]), st.booleans())
def test_simulated_and_logged_estimates_equal_plain_loops(mdp, estimator, visits, greedy):
    behavior = soft_policy(mdp, 2)
    target = mc.policies.greedy(soft_policy(mdp, 1)).numpy() if greedy else soft_policy(mdp, 1)
    log, options = (
        mc.rollout(mdp, behavior, episodes=40, seed=3),
        {"estimator": estimator, "visits": visits, "cut": "terminal"},
    )
    v, q = plain_prediction(log, target / np.maximum(behavior, 1e-300), mdp.gamma, estimator, visits == "first")
    for found in (
        mc.predict(mdp, target, behavior, episodes=40, seed=3, **options),
        mc.predict(log, target, gamma=mdp.gamma, **options),
    ):
        assert_same(found.v[0], v)
        assert_same(found.q[0], q)


@pytest.mark.parametrize("estimator", FOR_PREDICTION)
@pytest.mark.parametrize("visits", ["every", "first"])
@pytest.mark.parametrize("cap", [3, 100])
def test_every_estimator_converges_with_and_without_cuts(estimator, visits, cap):
    mdp = small_mdp(7, max_steps=cap)
    target, behavior = soft_policy(mdp, 1, 10), soft_policy(mdp, 2, 10)
    found, exact = (
        mc.predict(mdp, target, behavior, episodes=200_000, estimator=estimator, visits=visits),
        mc.exact.evaluate(mdp, target),
    )
    assert ((found.q[0] - exact.q).abs() < 4.5 * found.stderr[0])[mdp.allowed].all()
    assert ((found.v[0] - exact.v).abs() < 4.5 * found.v_stderr[0]).all()
    assert found.v_stderr.max() < 0.02


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(mdps, st.sampled_from(FOR_PREDICTION))
def test_a_target_equal_to_the_behavior_gives_the_on_policy_result(mdp, estimator):
    policy = soft_policy(mdp, 1)
    assert_same(
        mc.predict(mdp, policy, policy, episodes=300, estimator=estimator).q,
        mc.predict(mdp, policy, episodes=300).q,
        1e-7,
    )


@pytest.mark.parametrize(("gamma", "cap"), [(0.95, 500), (0.95, 8), (0.99, 64), (1, 64)])
def test_unbiased_and_covering_where_most_episodes_are_cut(gamma, cap):
    mdp = mc.envs.grid(gamma=gamma, max_steps=cap)
    found = mc.predict(mdp, "uniform", episodes=2000, runs=150, seed=1)
    assert found.converged and (found.cut_share > 0.6 or cap == 500)
    assert_unbiased_and_covering(found.value, found.value_stderr, mc.exact.evaluate(mdp, "uniform").value)


@pytest.mark.parametrize(("gamma", "exact"), [(0.99, -384.80403684), (1, -9681.79)])
def test_taxi_where_nearly_every_episode_is_cut(gamma, exact):
    found = mc.predict(mc.MDP.from_gymnasium("Taxi-v4", gamma=gamma), "uniform", episodes=30_000)
    assert found.cut_share == approx(0.95, abs=0.01)
    assert found.value[0] == approx(exact, abs=4 * found.value_stderr.item())
    assert found.value_stderr[0] < -0.06 * exact


def test_a_rare_trap_that_the_first_episodes_miss_is_still_valued():
    moves = np.array([[[0, 1e-3, 1 - 1e-3]], [[0, 1, 0]], [[0, 0, 1]]])
    mdp = mc.MDP.from_dense(moves, [0, -1, 0], gamma=0.99, start=[1, 0, 0], max_steps=20)
    assert mc.predict(mdp, "uniform", episodes=20_000, runs=10).v[:, 1].tolist() == approx([-100] * 10, rel=1e-3)


def test_t1_a_looping_policy_returns_and_says_so():
    mdp, always_up = mc.envs.gridworld().replace(start=torch.arange(16) == 1), torch.full((16,), 2)
    with pytest.warns(UserWarning, match="Not converged: 100% of episodes were cut"):
        found = mc.predict(mdp, always_up, episodes=100)
    assert found.v[0, 1].isnan() and found.unresolved[0, 1] == approx(1) and not found.converged
    assert mc.predict(mdp, always_up, episodes=100, gamma=0.9).v[0, 1] == approx(-10, rel=1e-3)


def test_t2_the_share_of_cut_episodes_is_part_of_the_result():
    found = mc.predict(
        mc.MDP.from_gymnasium("CliffWalking-v1", gamma=1, max_steps=100), "uniform", episodes=500, cut="terminal"
    )
    assert found.cut_share > 0.95


def test_every_visit_weights_are_pooled_and_errors_are_grouped_by_episode():
    found = mc.predict(repeating_state(), [[0.6, 0.4]], "uniform", episodes=20_000, runs=100)
    assert_unbiased_and_covering(found.v[:, 0], found.v_stderr[:, 0], 2.5)
    found = mc.predict(repeating_state(), [[0.9, 0.1]], episodes=1000, runs=400)
    assert_unbiased_and_covering(found.q[:, 0, 0], found.stderr[:, 0, 0], 11)


def test_sums_stay_exact_past_float32_and_errors_are_centred():
    found = mc.predict(repeating_state(0.1), [[0, 1]], episodes=20_000_000)
    assert (found.count.sum(), found.v[0, 0]) == (20_000_000, approx(0.1, rel=1e-8))
    shape = 1, 1, 3
    mdp = mc.MDP(
        next_state=np.zeros(shape),
        prob=np.full(shape, 1 / 3),
        reward=1e9 + np.arange(3).reshape(shape),
        terminated=np.ones(shape),
        start=[1],
        gamma=1,
    )
    assert mc.predict(mdp, "uniform", episodes=6400).stderr[0, 0, 0] == approx((2 / 3 / 6400) ** 0.5, rel=4 / 126**0.5)


def test_a_behavior_must_cover_the_target_but_may_share_its_zeros():
    assert mc.predict(repeating_state(), [[0, 1]], [[0, 1]], episodes=9).v[0, 0] == 1
    for behavior in [[0, 1]], [[1e-12, 1]]:
        with pytest.raises(mc.InputError, match=r"In state 0 the target policy takes action 0 with probability 0\.5"):
            mc.predict(repeating_state(), "uniform", behavior)


def test_a_run_is_the_same_alone_or_in_a_batch():
    alone, batch = (mc.predict(mc.envs.grid(), "uniform", episodes=3000, runs=runs, cut="terminal") for runs in (1, 5))
    assert alone.q[0].nan_to_num().tolist() == batch.q[0].nan_to_num().tolist()


def test_memory_does_not_grow_with_the_episodes():
    def peak(episodes):
        tracemalloc.start()
        mc.predict(mc.envs.grid(), "optimal", episodes=episodes)
        mc.control(mc.envs.grid(), episodes=episodes)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(10)
    assert peak(5_000_000)[0] < peak(50_000)[0] + 10**7


@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_chosen_states_and_pairs(engine):
    mdp = small_mdp(7, masks=False, max_steps=3)
    target, behavior = soft_policy(mdp, 1, 10), soft_policy(mdp, 2, 10)
    exact = mc.exact.evaluate(mdp, target)
    for chosen, truth in ({"states": [4, 0]}, exact.v[[4, 0]]), ({"pairs": [(1, 2), (3, 0)]}, exact.q[[1, 3], [2, 0]]):
        found = mc.predict_from(mdp, target, behavior, episodes=20_000, engine=engine, **chosen)
        assert ((found.value - truth).abs() < 4 * found.stderr).all() and found.stderr.max() < 0.03


def test_chosen_states_read_only_the_rows_that_they_meet():
    mdp = mc.envs.grid(600, slip=0)
    policy = torch.full(mdp.shape, torch.nan, dtype=torch.float64)
    policy[597:599] = torch.tensor([0.0, 1, 0, 0])
    assert mc.predict_from(mdp, policy, states=[597], episodes=10).value[0] == approx(-1 + 0.95 * 9)


def test_a_chosen_state_whose_episodes_never_end_has_no_value():
    with pytest.warns(UserWarning, match="had not ended"):
        assert mc.predict_from(repeating_state(max_steps=5), [[1, 0]], states=[0], episodes=2).value.isnan()


def test_a_reward_that_has_not_been_met_yet_is_within_the_errors():
    lake = mc.MDP.from_gymnasium("FrozenLake8x8-v1")
    found, truth = mc.predict(lake, "uniform", episodes=2000, runs=30), mc.exact.evaluate(lake, "uniform")
    for estimate, stderr, exact in (found.q, found.stderr, truth.q), (found.v, found.v_stderr, truth.v):
        assert ((estimate - exact).abs() <= 1.96 * stderr)[stderr.isfinite()].double().mean() > 0.9


def test_a_certain_return_has_no_error():
    world = mc.envs.gridworld()
    assert mc.predict(world, "optimal", episodes=1000).v_stderr[0, 1:15].tolist() == [0] * 14
    stderr = mc.predict(world, "uniform", episodes=1000).stderr[0, 1]
    assert stderr[3] == 0 < stderr[:3].min()  # left, from state 1, is into the corner


def test_errors_cover_where_tails_carry_a_little_of_the_weight():
    mdp = mc.envs.grid(max_steps=130)
    found = mc.predict(mdp, "uniform", episodes=3000, runs=400)
    covered = (found.value - mc.exact.evaluate(mdp, "uniform").value).abs() < 1.96 * found.value_stderr
    assert covered.double().mean() > 0.95 - 3 * (0.05 * 0.95 / 400) ** 0.5
