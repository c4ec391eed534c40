import numpy as np
import pytest
import torch
from pytest import approx

import torchmc as mc
from torchmc import ragged


@pytest.mark.parametrize(
    ("q", "expected"), [([0, 1, 0], [0.1, 0.8, 0.1]), ([1, 1, 0], [0.45, 0.45, 0.1]), ([0, 0, 0], [1 / 3] * 3)]
)
def test_p1_tied_actions_share(q, expected):
    assert mc.policies.epsilon_greedy(q, 0.3).tolist() == approx(expected)


def test_ties_forgive_rounding_but_not_a_large_penalty_elsewhere():
    assert mc.policies.greedy([0.1 + 0.2, 0.3]).tolist() == [0.5, 0.5]
    assert mc.policies.greedy([-1, -2, -1e15]).tolist() == [1, 0, 0]
    assert mc.policies.greedy([1, 1], ties="lowest").tolist() == [1, 0]


def test_an_action_without_data_is_not_greedy():
    assert mc.policies.greedy([[np.nan, -5], [np.nan, np.nan]]).tolist() == [[0, 1], [0.5, 0.5]]


def test_p2_boltzmann_with_large_values_and_small_temperatures():
    assert mc.policies.boltzmann([1000, 1001], 1).tolist() == approx([0.268941, 0.731059], abs=1e-6)
    for temperature in 1e-6, 1e-39, 0:
        assert mc.policies.boltzmann(torch.tensor([1000.0, 1001.0]), temperature).tolist() == [0, 1]


def test_masks_apply_to_the_logits_only():
    q, mask = torch.tensor([-5, -6, -torch.inf], dtype=torch.float64), [True, True, False]
    policy = mc.policies.boltzmann([-5, -6, 0], 1, mask)
    assert policy.tolist() == approx([0.731059, 0.268941, 0], abs=1e-6)
    assert mc.policies.state_values(policy, q) == approx(-5.268941)
    with pytest.raises(mc.InputError, match="no action"):
        mc.policies.boltzmann(q, 1, [False] * 3)


def returns(rewards, lengths, gamma):
    return ragged.returns(torch.tensor(rewards, dtype=torch.float64), torch.tensor(lengths), gamma).tolist()


def test_v3_returns_stay_inside_their_episode():
    assert returns([0, 0, 0, 1, 0, 0, 0, -1], [4, 4], 0.9) == approx([0.729, 0.81, 0.9, 1, -0.729, -0.81, -0.9, -1])


def test_v4_long_episodes_and_a_discount_of_zero():
    assert returns([1] * 2000, [2000], 0.5) == approx([2 - 0.5**k for k in range(1999, -1, -1)])
    assert returns([1, 2, 3], [3], 0) == [1, 2, 3]
    assert returns([1] * 500, [500], 0.95)[400] == approx(19.8816, abs=1e-4)


def test_the_scan_keeps_an_overflow_behind_a_zero():
    a = torch.tensor([0.0] + [4.0] * 600 + [0.0], dtype=torch.float64)
    assert ragged.scan_back(a, torch.ones_like(a), len(a))[0] == 1
    later_ratios = ragged.scan_back(torch.tensor([0.0, 2, 2, 0]), torch.tensor([0.0, 0, 0, 1]), 4)
    assert later_ratios.tolist() == [0, 4, 2, 1]
