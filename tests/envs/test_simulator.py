import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx

import torchmc as mc


class Counter(gymnasium.Env):
    """Counts up from 5. Action -1 stops and is paid the count; action 0 goes on."""

    observation_space = spaces.Tuple([spaces.Discrete(9, start=5), spaces.Discrete(2)])
    action_space = spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        self.count = 5
        return (self.count, 0), {}

    def step(self, action):
        self.count += int(action == 0)
        return (self.count, 0), float(self.count * (action == -1)), bool(action == -1), False, {}


def test_autoreset_steps_are_not_recorded_and_truncation_is_not_termination():
    simulator = mc.Simulator(Counter, gamma=1, max_steps=3)
    log = mc.rollout(simulator, "uniform", episodes=2000)
    first = log.length.cumsum(0) - log.length
    assert {log.states[s] for s in log.state[first]} == {"5|0"}
    assert torch.equal(log.returns(1)[first], torch.where(log.cut, 0, 4 + log.length).double())
    assert {log.states[s] for s in log.final_state[log.cut]} == {"8|0"}
    assert log.cut.double().mean() == approx(1 / 8, abs=4 * (7 / 64 / 2000) ** 0.5)


def test_control_on_a_users_class_repeats_and_acts():
    simulator = mc.Simulator(Counter, gamma=1, max_steps=3)
    learnt, again = (mc.control(simulator, "offpolicy_weighted", episodes=1000, cut="terminal") for _ in range(2))
    policy = mc.Policy(learnt.policy[0], simulator.states, simulator.actions)
    assert [policy.act((count, 0)) for count in (5, 6, 7)] == [0, 0, -1]
    assert torch.equal(learnt.count, again.count)


def test_prediction_on_gymnasiums_blackjack_agrees_with_our_tables():
    simulator = mc.Simulator("Blackjack-v1", gamma=1, sab=True)
    hits = np.array([int(label.split("|")[0]) < 20 for label in simulator.states])
    found = mc.predict(simulator, hits, episodes=8000)
    assert found.value[0] == approx(-0.3501111461, abs=4 * 0.9 / 8000**0.5)


def test_cut_episodes_of_a_simulator_bootstrap():
    exact = mc.exact.evaluate(mc.MDP.from_gymnasium("CliffWalking-v1", gamma=0.8), "uniform").value
    found = mc.predict(mc.Simulator("CliffWalking-v1", gamma=0.8, max_steps=12), "uniform", episodes=3000)
    assert found.cut_share > 0.99
    assert found.value[0] == approx(exact, abs=4 * found.value_stderr.item())


def test_what_a_simulator_cannot_do_is_refused():
    with pytest.raises(mc.InputError, match="Discrete"):
        mc.Simulator("CartPole-v1")
    with pytest.raises(mc.InputError, match="no exploring starts"):
        mc.control(mc.Simulator("Blackjack-v1"), "exploring_starts")
    with pytest.raises(mc.InputError, match="need an MDP's tables"):
        mc.exact.solve(mc.Simulator("Blackjack-v1"))


def test_the_step_cap_is_the_least_time_limit():
    lake, limited = gymnasium.make("FrozenLake-v1"), gymnasium.wrappers.TimeLimit
    assert mc.MDP.from_gymnasium(limited(lake, 500)).max_steps == 100
    assert mc.Simulator(lambda: limited(Counter(), 1000)).max_steps == 1000


def test_copies_with_different_maps_are_refused():
    with pytest.raises(mc.InputError, match="its copies differ"):
        mc.Simulator("FrozenLake-v1", map_name=None)
