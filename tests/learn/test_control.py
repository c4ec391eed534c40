import numpy as np
import pytest
import torch
from pytest import approx
from support import assert_same, small_mdp

import torchmc as mc
from torchmc.app.scoring import Scorer
from torchmc.engines import records
from torchmc.learn.learner import Learner, Member
from torchmc.learn.options import preset
from torchmc.learn.schedules import schedules


def regrets(mdp, learnt):
    scorer = Scorer(mdp)
    return (scorer.optimum.value - scorer.values(learnt.policy.numpy())) / (scorer.optimum.value - scorer.uniform_value)


def test_the_headline_ends_within_one_percent():
    mdp = mc.envs.grid()
    assert (regrets(mdp, mc.control(mdp, "offpolicy_weighted", runs=60, seed=123)) <= 0.01).mean() >= 0.95


@pytest.mark.parametrize(
    "method",
    ["onpolicy", "boltzmann", "exploring_starts", "offpolicy_ordinary", "offpolicy_weighted", "offpolicy_retrace"],
)
@pytest.mark.parametrize("env", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_the_tuned_methods_converge(method, env):
    mdp = mc.MDP.from_gymnasium(env)
    assert np.median(regrets(mdp, mc.control(mdp, method, episodes=500_000, runs=4))) <= 0.01


def test_on_policy_control_learns_the_best_soft_policy():
    mdp = mc.envs.grid()
    learnt = mc.control(mdp, "onpolicy", epsilon=0.1, episodes=2_000_000, runs=4)
    values = mc.policies.state_values(mc.policies.epsilon_greedy(learnt.q, 0.1), learnt.q.nan_to_num()) @ mdp.start
    assert values.mean() == approx(1.2835028038, abs=0.02)


@pytest.mark.parametrize(
    "estimator", ["ordinary", "weighted", "per_decision", "discounting_aware", "weighted_discounting_aware", "retrace"]
)
def test_every_estimator_converges_to_the_optimal_q_through_cuts(estimator):
    mdp = small_mdp(2, max_steps=3)
    q = mc.control(mdp, estimator=estimator, behavior="uniform", episodes=200_000, runs=16).q
    assert ((q.mean(0) - mc.exact.solve(mdp).q).abs() < 5 * q.std(0) / 4)[mdp.allowed].all()


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"update": "blend", "rate": 0.25}, [0.25 * 0.75**2, 0.25 * 0.75, 0.25]),
        ({"update": "blend", "rate": 1}, [0, 0, 1]),
        ({"update": "blend"}, [1 / 3] * 3),
        ({"update": "mean"}, [1 / 3] * 3),
        ({}, np.array([1, 64, 729]) / 794),
    ],
)
def test_each_update_counts_the_rounds_as_it_says(options, shares):
    mdp = small_mdp(0, states=1, actions=1, max_steps=1)
    averages = mc.rollout(mdp, "uniform", episodes=30).reward.view(3, 10).mean(1).numpy()
    assert mc.control(mdp, "onpolicy", episodes=30, round_size=10, cut="terminal", **options).q.item() == approx(
        averages @ shares
    )


def test_a_pair_that_a_round_does_not_visit_keeps_its_value():
    tables = {"next_state": [[[0], [0]]], "prob": [[[1], [1]]], "reward": [[[9], [5]]], "terminated": [[[1], [1]]]}
    learnt = mc.control(mc.MDP(**tables, start=[1], gamma=1), "batch_replacement", epsilon=0, episodes=1000)
    assert learnt.q.tolist() == [[[9, 5]]]


def test_schedules():
    table = schedules([preset("boltzmann")], 0, 0, 200_000)[0]
    assert table[[20, 1999], records.TEMPERATURE].tolist() == [0.5, 0.1]
    assert table[[0, 20], records.EPSILON].tolist() == [1, 0.02]
    assert schedules([preset("onpolicy", round_size=1000)], 20, 20_000, 21_000)[0, 0, records.EPSILON] == 0.5
    assert schedules([preset("boltzmann", temperature=2)], 5, 500, 600)[0, 0, :2].tolist() == [0, 2]


def test_boltzmann_does_not_depend_on_the_scale_of_the_rewards():
    small, large = (mc.control(small_mdp(1, scale=scale), "boltzmann", episodes=5000).q for scale in (2**-10, 2**10))
    assert_same(small * 2**20, large, 0)


def test_t1_exploring_starts_cover_every_live_pair_and_return():
    mdp = mc.envs.gridworld()
    learnt = mc.control(mdp, "exploring_starts", episodes=20_000)
    assert (learnt.count[0] > 0).all(1).tolist() == [False, *[True] * 14, False]
    assert mc.exact.evaluate(mdp, learnt.policy[0]).value == approx(mc.exact.solve(mdp).value)


def test_one_pair_a_round():
    learnt = mc.control(small_mdp(0, max_steps=1), "exploring_starts", starts="one_pair", episodes=3000, round_size=300)
    assert not (learnt.count % 300).any() and learnt.count.count_nonzero() > 1


def test_s1_one_seed_decides_everything():
    def learn(seed, runs=2):
        torch.manual_seed(np.random.randint(1000))
        return mc.control(mc.envs.grid(), episodes=3000, runs=runs, seed=seed).q.nan_to_num()

    assert torch.equal(learn(0), learn(0)) and torch.equal(learn(0, 1)[0], learn(0, 7)[0])
    assert len({tuple(q.ravel().tolist()) for q in (*learn(0), *learn(1))}) == 4


@pytest.mark.parametrize("method", ["boltzmann", "offpolicy_weighted", "incremental"])
def test_launches_may_end_anywhere_and_hold_other_settings(method):
    mdp, options = mc.envs.grid(), preset(method, round_size=20)
    learner = Learner(mdp, [Member(preset(options, epsilon=0.2), 9, 3), Member(options, 4, 2)], 3000)
    for until in range(60, 3001, 60):
        while learner.episodes < until:
            learner.advance(until)
    assert_same(learner.result(1).q, mc.control(mdp, options, episodes=3000, runs=2, seed=4).q, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 2}, "epsilon is 2, but must be between 0 and 1"),
        ({"epsilon": float("nan")}, "finite"),
        ({"epsilom": 0.1}, "Did you mean epsilon"),
        ({"method": "onpolcy"}, "Did you mean onpolicy"),
        ({"rate": 0.1}, "no effect unless update is blend"),
        ({"temperature": 1}, "no effect unless behavior is boltzmann"),
        ({"behavior": "optimal"}, "the behavior policy never does"),
        ({"target": "boltzmann", "epsilon": 0}, "never does"),
        ({"episodes": 0}, "episodes is 0"),
        ({"runs": 1.5}, "whole number"),
        ({"runs": 10**7}, "need about"),
        ({"seed": -1}, "seed is -1"),
        ({"device": "cuda:99"}, "no such CUDA GPU"),
        ({"device": "gpu"}, "must be auto, cpu, cuda"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(mc.InputError, match=message):
        mc.control(mc.envs.grid(), **options)


def test_a_high_constant_epsilon_draws_a_warning():
    with pytest.warns(UserWarning, match="few long episodes stay greedy"):
        mc.control(mc.envs.grid(), epsilon=0.7, episodes=10)
