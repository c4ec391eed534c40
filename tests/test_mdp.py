import numpy as np
import pytest
import torch
from support import assert_same, small_mdp

import torchmc as mc


def one_state(row, **changes):
    shape = 1, 1, len(row)
    tables = {"next_state": np.zeros(shape), "reward": np.ones(shape), "terminated": np.ones(shape, bool)}
    return mc.MDP(**tables | {"prob": np.reshape(row, shape), "start": [1], "gamma": 1} | changes)


@pytest.mark.parametrize("row", [[0.1] * 10, np.full(3, 1 / 3, np.float32)])
def test_m1_rows_that_sum_to_one_but_for_rounding_are_accepted(row):
    assert mc.exact.solve(one_state(row)).value == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prob": [[[0.5, 0.575]]]}, "State 0, action 0 has probabilities that sum to 1.075"),
        ({"prob": [[[1.5, -0.5]]]}, "probability of -0.5"),
        ({"prob": [[[np.nan, 1]]]}, "probability of nan"),
        ({"reward": [[[0, np.nan]]]}, "State 0, action 0 has a reward of nan"),
        ({"reward": [[0, 1]]}, r"reward has shape \[1, 2\]"),
        ({"next_state": [[[0, 1]]]}, "next state 1"),
        ({"next_state": [[[0, 0.5]]]}, "next state 0.5"),
        ({"terminated": [[[0, 0.5]]]}, "true or false"),
        ({"start": [0.5]}, "start sums to 0.5"),
        ({"allowed": [[False]]}, "no allowed action"),
        ({"gamma": 1.5}, "gamma is 1.5"),
        ({"max_steps": 0}, "max_steps is 0"),
        ({"max_steps": 10**9}, "the limit is 10,000,000"),
        ({"prob": np.broadcast_to(0.0, (10**6, 100, 100))}, "past the limit"),
    ],
)
def test_a_bad_model_is_refused_with_the_place(changes, message):
    with pytest.raises(mc.InputError, match=message):
        one_state([0.5, 0.5], **changes)


def test_m7_a_long_chain_loads_and_solves_without_a_square_array():
    state = np.arange(count := 100_000)
    step = np.stack([np.maximum(state - 1, 0), np.minimum(state + 1, count - 1)], 1)[..., None]
    tables = {
        "next_state": step,
        "prob": np.ones(step.shape),
        "reward": -np.ones(step.shape),
        "terminated": step == count - 1,
    }
    assert mc.exact.solve(mc.MDP(**tables, start=state == 0, gamma=1)).value == -(count - 1)


def test_m8_an_action_that_is_not_allowed_needs_no_transition():
    tables = {"next_state": [[[0], [0]]], "prob": [[[1], [0]]], "reward": [[[-5], [0]]], "terminated": [[[1], [0]]]}
    mdp = mc.MDP(**tables, start=[1], gamma=1, allowed=[[True, False]])
    for method in "onpolicy", "boltzmann", "exploring_starts", "offpolicy_weighted":
        learnt = mc.control(mdp, method, episodes=500)
        assert (learnt.policy.tolist(), learnt.v.tolist()) == ([[[1, 0]]], [[-5]])
    assert mc.exact.solve(mdp).value == -5


def test_the_model_does_not_share_memory_with_its_input():
    prob = torch.tensor([[[0.5, 0.5]]], dtype=torch.float64)
    mdp = one_state([0, 0], prob=prob)
    prob.zero_()
    assert mdp.prob.sum() == 1


def test_dense_arrays_with_each_shape_of_reward():
    moves = np.array([[[0.5, 0.5]], [[0, 1]]])  # two steps on average before the absorbing state
    for reward in [3, 0], [[3], [0]], [[[2, 4]], [[0, 0]]]:
        assert mc.exact.solve(mc.MDP.from_dense(moves, reward, gamma=1)).v.tolist() == pytest.approx([6, 0])
    assert mc.exact.solve(mc.MDP.from_dense(moves, [3, 7], gamma=1, terminal=[1])).v.tolist() == pytest.approx([6, 0])
    with pytest.raises(mc.InputError, match="swap its first two axes"):
        mc.MDP.from_dense(moves.swapaxes(0, 1), [3, 0], gamma=1)


def test_saving_and_loading_keeps_everything(tmp_path):
    for mdp in small_mdp(1), mc.envs.blackjack():
        mdp.save(tmp_path / "model.npz")
        again = mc.MDP.load(tmp_path / "model.npz")
        assert (repr(again), again.states, list(again.policies)) == (repr(mdp), mdp.states, list(mdp.policies))
        assert_same(mc.exact.solve(again).q, mc.exact.solve(mdp).q)
