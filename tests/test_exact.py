import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import assert_same, dense_values, mdps, small_mdp, soft_policy

import torchmc as mc

SOLVERS = mc.exact.solve, mc.exact.policy_iteration, mc.exact.value_iteration


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_robot(solver):
    assert solver(mc.envs.grid()).value == approx(2.0394966299, abs=1e-10)


def test_the_robot_under_the_uniform_policy_and_a_horizon():
    assert mc.exact.evaluate(mc.envs.grid(), "uniform").value == approx(-15.8759258063, abs=1e-10)
    assert mc.exact.solve(mc.envs.grid(gamma=1), horizon=50).value == approx(3.3666313636, abs=1e-10)
    assert mc.exact.evaluate(mc.envs.grid(gamma=1), "uniform", horizon=50).value == approx(-38.2272608729, abs=1e-10)


@pytest.mark.parametrize(
    ("env", "discounted", "undiscounted", "within_limit", "uniform"),
    [
        ("FrozenLake-v1", 0.54202593, 14 / 17, 0.74419029, 0.01235614),
        ("FrozenLake8x8-v1", 0.41464036, 1, 0.91322015, 0.00109961),
        ("CliffWalking-v1", -12.24789770, -13, -13, -1072.23602668),
        ("Taxi-v4", 6.32746431, 7.93, 7.93, -384.80403684),
    ],
)
def test_t3_m4_gymnasium(env, discounted, undiscounted, within_limit, uniform):
    mdp = mc.MDP.from_gymnasium(env)
    assert mc.exact.evaluate(mdp, "uniform").value == approx(uniform, abs=1e-8)
    assert mc.exact.solve(mdp.replace(gamma=1), horizon=mdp.max_steps).value == approx(within_limit, abs=1e-8)
    for solver, (model, value) in itertools.product(SOLVERS, [(mdp, discounted), (mdp.replace(gamma=1), undiscounted)]):
        found = solver(model)
        assert (found.value, mc.exact.evaluate(model, found.policy).value) == approx((value, value), abs=1e-8)


def test_m2_discount_one_is_ordinary():
    assert mc.exact.evaluate(mc.envs.gridworld(), "uniform").v[:4].tolist() == approx([0, -14, -20, -22])
    assert mc.exact.solve(mc.envs.gridworld()).v[:4].tolist() == approx([0, -1, -2, -3])


def test_t1_a_looping_policy_has_no_value_at_discount_one():
    always_up = torch.full((16,), 2)
    with pytest.warns(UserWarning, match="states 1, 2, 3, 5, .* may never end"):
        found = mc.exact.evaluate(mc.envs.gridworld(), always_up)
    assert found.endless == [1, 2, 3, 5, 6, 7, 9, 10, 11, 13, 14]
    assert found.v[12] == -3
    assert mc.exact.evaluate(mc.envs.gridworld(gamma=0.9), always_up).v[1] == approx(-10)


def test_t2_long_but_finite():
    assert mc.exact.evaluate(mc.MDP.from_gymnasium("CliffWalking-v1", gamma=1), "uniform").value == approx(-65375.13)


def stay_or_leave(stay, leave):
    tables = {
        "next_state": [[[0], [0]]],
        "prob": [[[1], [1]]],
        "reward": [[[stay], [leave]]],
        "terminated": [[[0], [1]]],
    }
    return mc.MDP(**tables, start=[1], gamma=1)


@pytest.mark.parametrize("solver", SOLVERS)
def test_loops_at_discount_one(solver):
    assert solver(stay_or_leave(0, -1)).value == 0
    assert solver(stay_or_leave(0, 1)).policy.tolist() == [[0, 1]]
    assert solver(stay_or_leave(-1, -100)).value == -100
    with pytest.raises(mc.InputError, match="go on earning for ever"):
        solver(stay_or_leave(1, 5))


@given(mdps)
def test_evaluation_equals_a_dense_solve(mdp):
    policy = soft_policy(mdp, 0)
    assert_same(mc.exact.evaluate(mdp, policy).v, dense_values(mdp, policy))


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.9, 1.0]), st.sampled_from([1e-12, 1, 1e12]))
def test_the_optimum_is_the_best_of_all_policies(seed, gamma, scale):
    mdp = small_mdp(seed, states=3, gamma=gamma, scale=scale, masks=False, ending=0.05)
    best = np.max([dense_values(mdp, np.eye(3)[list(actions)]) for actions in itertools.product(range(3), repeat=3)], 0)
    for solver in SOLVERS:
        assert_same(solver(mdp).v, best)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, 10**6))
def test_with_endless_states_the_optimum_is_the_best_that_has_a_value(seed):
    random, shape = np.random.default_rng(seed), (4, 2, 2)
    tables = {
        "next_state": random.integers(4, size=shape),
        "prob": np.full(shape, 0.5),
        "terminated": random.random(shape) < 0.1,
    }
    mdp = mc.MDP(**tables, reward=-1.0 * (random.random((4, 2, 1)) < 0.7).repeat(2, -1), start=[0.25] * 4, gamma=1)
    every = [mc.exact.evaluate(mdp, list(actions)).v for actions in itertools.product(range(2), repeat=4)]
    assert_same(mc.exact.solve(mdp).v, np.fmax.reduce(every))


@pytest.mark.parametrize("mdp", [mc.envs.random_mdp(20_000, gamma=0.999, termination=0), mc.envs.grid(70, gamma=1)])
def test_large_models_satisfy_the_bellman_equation(mdp):
    best, uniform = mc.exact.solve(mdp), mc.exact.evaluate(mdp, "uniform")
    assert_same(best.q.amax(1), best.v, 1e-11)
    assert_same(uniform.q.mean(1), uniform.v, 1e-11)


def from_rows(rows, **options):
    columns = zip(("state", "action", "next_state", "prob", "reward", "terminated"), zip(*rows))
    return mc.MDP.load(dict(columns), start="s", missing="forbid", **options)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_huge_penalty_elsewhere_hides_no_small_gain(solver):
    rows = [("s", "a", "end", 1, 1, 1), ("s", "b", "s", 1, 0.10001, 0), ("s", "c", "pit", 1, 0, 0)]
    assert solver(from_rows([*rows, ("pit", "a", "end", 1, -1e12, 1)], gamma=0.9)).value == approx(1.0001, rel=1e-11)


def test_a_huge_penalty_elsewhere_blurs_no_value_of_a_large_model():
    plain = mc.envs.random_mdp(3000, gamma=0.99, termination=0.01)
    tables = {name: getattr(plain, name).clone() for name in ("next_state", "prob", "reward", "terminated", "start")}
    tables["next_state"].clamp_(min=1)  # nothing leads to state 0
    without = mc.exact.solve(mc.MDP(**tables, gamma=0.99))
    tables["reward"][0] = -1e12
    assert_same(mc.exact.solve(mc.MDP(**tables, gamma=0.99)).v[1:], without.v[1:], 1e-10)


def test_a_reward_on_the_way_into_an_endless_loss_is_not_unbounded():
    rows = [("s", "a", "end", 1, 1, 1), ("s", "b", "trap", 1, 0, 0), ("trap", "a", "pit", 1, 1, 0)]
    with pytest.warns(UserWarning, match="pit, trap may never end"):
        assert mc.exact.solve(from_rows([*rows, ("pit", "a", "pit", 1, -1, 0)], gamma=1)).value == 1


@pytest.mark.parametrize("rewards", ["everywhere", "in one state", "of every size"])
@pytest.mark.parametrize("gamma", [0.9, 0.9999, 1])
def test_a_large_random_model_is_never_factorised(monkeypatch, rewards, gamma):
    """Its factors would be dense, and take hours."""
    monkeypatch.delattr("scipy.sparse.linalg.splu")
    mdp = mc.envs.random_mdp(20_000, 2, termination=0.02)
    tables = {name: getattr(mdp, name).clone() for name in ("next_state", "prob", "terminated", "start")}
    state = torch.arange(20_000)[:, None, None]
    scale = {"everywhere": 1, "in one state": state == 7, "of every size": 10.0 ** (state % 24 - 12)}[rewards]
    best = mc.exact.solve(mc.MDP(**tables, reward=-mdp.reward * scale, gamma=gamma))
    assert_same(best.q.amax(1), best.v, 1e-11)
