import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import torchmc as mc
from torchmc import engines, rules
from torchmc.engines import sampler

CPU = engines.Choice("numba", engines.CPU)


def lottery(prob, actions=1):
    """One step, which pays the number of its outcome."""
    shape = 1, actions, len(prob)
    tables = {
        "next_state": np.zeros(shape),
        "terminated": np.ones(shape),
        "reward": np.broadcast_to(np.arange(len(prob)), shape),
    }
    return mc.MDP(**tables, prob=np.broadcast_to(prob, shape), start=[1], gamma=1)


@given(st.lists(st.sampled_from([0, 1e-7, 0.1, 1 / 6, 1, 7]), min_size=1, max_size=250).filter(any))
def test_p3_alias_tables_give_each_outcome_its_share_of_the_draws(weights):
    prob = np.array(weights) / sum(weights)
    world = sampler.world(lottery(prob), CPU)
    first_half = (world.cells[::8] + 1.0) / 2**31
    share = np.bincount(world.rewards[1::2].astype(int), np.stack([first_half, 1 - first_half], 1).ravel(), len(prob))
    assert np.abs(share / len(first_half) - prob).max() < 1e-9
    assert not set(world.rewards[1::2].tolist()) & set(np.flatnonzero(prob == 0))


@pytest.mark.parametrize(
    ("policy", "ends"), [([0, 0.5, 0.5, 0], [1, 2]), ([1 / 6] * 6 + [0], [0, 5]), ([1 / 41] * 41 + [0], [0, 40])]
)
def test_p3_the_least_and_the_greatest_draws_pick_possible_actions(policy, ends):
    table = torch.tensor([policy], dtype=torch.float64)
    limits = sampler.behavior(table, table, CPU).limits[0]
    assert [(limits < draw).sum() for draw in (0, 2**31 - 1)] == ends


def test_p1_actions_and_outcomes_are_drawn_independently_with_the_recorded_probability():
    policy, prob = np.array([0.1, 0.6, 0.3]), np.array([0.5, 0.2, 0.25, 0.05])
    log = mc.rollout(lottery(prob, 3), policy[None], episodes=1_000_000)
    assert np.allclose(log.behavior_prob, policy[log.action])
    counts = np.bincount(4 * log.action + log.reward.int())
    assert stats.chisquare(counts, 1e6 * np.outer(policy, prob).ravel()).pvalue > 1e-3


def test_draws_are_independent_across_steps_episodes_runs_and_seeds():
    def draw(seed=0, run=0, episode=0, step=0, half=0):
        key = rules.child(int(sampler.run_keys(seed, 2)[run]), torch.arange(500_000) * 2 + episode)
        return rules.draws(key, rules.salt(torch.tensor(step)))[half] >> 26

    for half in 0, 1:
        for other in {"seed": 1}, {"run": 1}, {"episode": 1}, {"step": 1}, {"step": -1}, {"half": 1 - half}:
            counts = np.bincount(32 * draw(half=half) + draw(**{"half": half} | other), minlength=1024)
            assert stats.chisquare(counts).pvalue > 1e-4


def test_several_steps_draws_are_jointly_even():
    key = rules.child(int(sampler.run_keys(0, 1)[0]), torch.arange(2_000_000))
    for steps in range(4), range(1000, 1004), (0, 256, 512, 1024):
        draws = [draw >> 29 for step in steps for draw in rules.draws(key, rules.salt(torch.tensor(step)))]
        counts = np.bincount(sum(draw << 2 * i for i, draw in enumerate(draws)), minlength=4**8)
        assert 1e-4 < stats.chisquare(counts).pvalue < 1 - 1e-4


def test_exploring_by_limits_is_exactly_the_uniform_choice():
    mdp = lottery([1.0], actions=7)
    limits = sampler.exploring(mdp, CPU)[1]
    for draw in np.add.outer(limits[:6], [-1, 0, 1]).ravel().tolist():
        assert (limits < draw).sum() == rules.uniform_choice(draw, 7)


def test_the_draws_that_explore_are_spread_evenly():
    draws = torch.randint(2**31, (2_000_000,), generator=torch.Generator().manual_seed(0))
    exploring = draws[rules.explores(draws, int(0.02 * 2**31))]
    assert len(exploring) == pytest.approx(40_000, abs=4 * 200)
    assert stats.chisquare(np.bincount(exploring >> 24)).pvalue > 1e-3
