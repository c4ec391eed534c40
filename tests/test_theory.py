"""Improvement, importance sampling on its own, and planning."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from support import assert_same, sample_and_weight, small_mdp, soft_policy, steps_of

import torchmc as mc


def test_one_look_ahead_on_the_uniform_values_solves_the_gridworld():
    mdp = mc.envs.gridworld()
    better = mc.improvement.improve(mdp, mc.exact.evaluate(mdp, "uniform").v)
    assert_same(mc.exact.evaluate(mdp, better).v, mc.exact.solve(mdp).v)
    assert mc.improvement.check(mdp, "uniform", better).holds


def test_the_check_names_the_states_where_it_fails_or_cannot_tell():
    mdp = mc.envs.gridworld()
    worse = mc.policies.uniform(mdp)
    worse[1] = torch.tensor([0, 1, 0, 0])  # right, to a state worth -20, from one worth -14
    found = mc.improvement.check(mdp, "uniform", worse)
    assert (found.holds, found.failing, found.advantage[1]) == (False, [1], approx(-7))
    assert mc.improvement.check(mdp, "uniform", worse, q=torch.full((16, 4), torch.nan)).unknown == [1]


def test_importance_sampling_worked_on_paper():
    found = mc.importance.estimate([1, 2], [0.8, 0.2], [0.5, 0.5])  # terms 1.6 and 0.8
    assert (found.value, found.variance, found.ess) == approx((1.2, 0.16, 4 / 2.72))
    assert mc.importance.estimate([1, 1, 1], [0.8, 0.2, 0.2], [0.5] * 3, weighted=True).value == approx(1)
    assert mc.importance.variance([1, 2], [0.8, 0.2], [0.5, 0.5]) == approx(0.16)
    best = mc.importance.optimal_proposal([1, -2], [0.8, 0.2])
    assert best.tolist() == approx([2 / 3, 1 / 3])
    assert mc.importance.variance([1, 2], [0.8, 0.2], best) == approx(0)
    with pytest.raises(mc.InputError, match="biased"):
        mc.importance.variance([1, 2], [0.8, 0.2], [1, 0])


def test_published_variances():
    chain, cards = mc.envs.infinite_variance(), mc.envs.blackjack(start="soft 13 v 2")
    assert mc.planning.variance(chain, "left", [[0.95, 0.05]]) == approx(1)
    assert mc.planning.variance(chain, "left", "uniform") == math.inf
    assert mc.planning.episodes_needed(chain, "left", "uniform", precision=0.1) == math.inf
    assert mc.planning.episodes_needed(chain, "left", [[0.95, 0.05]], precision=0.1) == 385  # (1.96 / 0.1)^2
    assert mc.planning.variance(cards, "stick_on_20", "uniform") == approx(10.1562126206)


@pytest.mark.parametrize("estimator", ["ordinary", "per_decision"])
@pytest.mark.parametrize("horizon", [None, 2])
def test_exact_variances_match_simulation(estimator, horizon):
    mdp = small_mdp(3, ending=0.5, max_steps=horizon or 100)
    target, behavior = soft_policy(mdp, 1, 20), soft_policy(mdp, 2, 20)
    terms = np.array(
        [
            sample_and_weight(
                estimator, [r for *_, r in steps], [target[s, a] / behavior[s, a] for s, a, _ in steps], 0.9
            )[0]
            for steps in steps_of(mc.rollout(mdp, behavior, episodes=40_000))
        ]
    )
    squares = (terms - terms.mean()) ** 2
    exact = mc.planning.variance(mdp, target, behavior, estimator=estimator, horizon=horizon)
    assert exact == approx(squares.mean(), abs=4 * squares.std() / 200)


def test_no_nearby_behavior_beats_the_best():
    mdp = small_mdp(4)
    target = soft_policy(mdp, 1)
    best = mc.planning.best_behavior(mdp, target).numpy()
    least = mc.planning.variance(mdp, target, best, estimator="per_decision")
    for seed in range(10):
        nearby = 0.98 * best + 0.02 * soft_policy(mdp, seed)
        assert mc.planning.variance(mdp, target, nearby, estimator="per_decision") > least


def test_the_best_behavior_may_drop_an_action_that_earns_nothing():
    chain = mc.envs.infinite_variance()
    best = mc.planning.best_behavior(chain, "uniform")
    assert best.tolist() == [[1, 0]]
    # The estimate is 2^-T with T geometric: its second moment is 0.025 / (1 - 0.225), and its mean 1/11.
    assert mc.planning.variance(chain, "uniform", best, estimator="per_decision") == approx(0.025 / 0.775 - 1 / 121)
