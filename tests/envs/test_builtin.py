import gymnasium
import numpy as np
import pytest
from pytest import approx

import torchmc as mc


def outcomes(mdp, state, action):
    found = {}
    for prob, *outcome in zip(*(table[state, action].tolist() for table in (mdp.prob, mdp.next_state, mdp.reward))):
        if prob:
            found[tuple(outcome)] = found.get(tuple(outcome), 0) + prob
    return found


def test_walls_goals_and_slip():
    mdp = mc.envs.grid((2, 3), walls=[(0, 1)], goals=[(0, 2)], slip=0, gamma=1)
    assert mc.exact.solve(mdp).v.tolist() == [6, 0, 0, 7, 8, 9]
    with pytest.raises(mc.InputError, match="A row of walls is 6"):
        mc.envs.grid(walls=[(6, 0)])


def test_m3_repeated_outcomes():
    assert outcomes(mc.MDP.from_gymnasium("FrozenLake-v1"), 0, 0)[0, 0] == approx(2 / 3)
    slippery = outcomes(mc.MDP.from_gymnasium("CliffWalkingSlippery-v1"), 36, 0)
    assert slippery == approx({(36, -1): 1 / 3, (24, -1): 1 / 3, (36, -100): 1 / 3})


def test_m5_a_table_that_is_not_the_environment_is_refused():
    with pytest.raises(mc.InputError, match="fickle_passenger"):
        mc.MDP.from_gymnasium("Taxi-v4", fickle_passenger=True)
    with pytest.raises(mc.InputError, match="wrapped in TransformReward"):
        mc.MDP.from_gymnasium(gymnasium.wrappers.TransformReward(gymnasium.make("Taxi-v4"), abs))
    assert isinstance(mc.envs.gymnasium("Taxi-v4", {"fickle_passenger": True}), mc.Simulator)


def test_m6_blackjack():
    mdp = mc.envs.blackjack()
    best, sticking = mc.exact.solve(mdp), mc.exact.evaluate(mdp, "stick_on_20")
    values = best.value, mc.exact.evaluate(mdp, "uniform").value, sticking.value
    assert values == approx((-0.0431131054, -0.3941745570, -0.3501111461), abs=1e-10)
    named = [sticking.v[mdp.states.index(label)] for label in ("soft 13 v 2", "natural v 10", "soft 21 v 10")]
    assert named == approx([-0.277204191825, 12 / 13, 0.888576], abs=1e-6)
    assert not mdp.terminal.any()
    for kind, lowest in (
        ("soft", [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]),
        ("hard", [17, 13, 13, 12, 12, 12, 17, 17, 17, 17]),
    ):
        for card, threshold in zip(["A", *range(2, 11)], lowest):
            sticks = [best.policy[mdp.states.index(f"{kind} {total} v {card}"), 0] == 1 for total in range(12, 22)]
            assert sticks == [total >= threshold for total in range(12, 22)]


@pytest.mark.parametrize("masked", [False, True])
def test_icu_sepsis(masked):
    mdp = mc.envs.icu_sepsis(admissible_only=masked)
    values = (
        mc.exact.solve(mdp).value,
        mc.exact.evaluate(mdp, "uniform").value,
        mc.exact.evaluate(mdp, "clinicians").value,
    )
    assert values == approx((0.8751416996, 0.7800709046, 0.7818448903), abs=1e-9)
    assert mdp.allowed[:713].sum(1).max() == (13 if masked else 25)


def test_a_straight_track_worked_on_paper(save):
    # Speeds 1, 2 and 3 cover the six cells to the finish.
    assert mc.exact.solve(mc.envs.racetrack(save("\ufeffs.....f\r\n\r\n"), noise=0)).value == -3


def test_a_car_cannot_jump_a_wall_and_a_crash_restarts_it():
    mdp = mc.envs.racetrack("S..#F\n.....\n", noise=0)
    state, keep = mdp.states.index("0|2|0|2"), mdp.actions.index("up+0|right+0")
    assert outcomes(mdp, state, keep) == {(mdp.states.index("0|0|0|0"), -1): 1}
    assert not mdp.terminated[state, keep].any()


@pytest.mark.parametrize(
    ("text", "message"), [("S.F\n..\n", "line 2 has 2 cells"), ("S.F\n.x.\n", "'X' on line 2"), ("S..\n", "finish")]
)
def test_a_bad_track(text, message):
    with pytest.raises(mc.InputError, match=message):
        mc.envs.racetrack(text)


MODEL = """state,action,next_state,prob,reward,terminated
high,search,high,0.5,4,0
high,search,low,0.5,4,0
high,wait,end,1,1,1
low,search,end,1,-3,1
low,wait,end,1,1,1
"""


def test_a_model_file_keeps_its_labels(save):
    mdp = mc.MDP.load(save(MODEL), gamma=1, start="high")
    found = mc.exact.solve(mdp)
    assert found.value == approx(9)  # v = 4 + v / 2 + 1 / 2
    assert mdp.actions[found.policy[mdp.states.index("low")].argmax()] == "wait"
    assert mc.exact.solve(mc.MDP.load(save(MODEL.replace(",", ";").replace("0.5", "0,5")), gamma=1)).value == approx(5)
    assert (
        mc.exact.solve(
            mc.MDP.load(save(MODEL.replace("low,wait,end,1,1,1\n", "")), gamma=1, start="low", missing="forbid")
        ).value
        == -3
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("low,wait,end,1,1,1\n", "", "line 5 .* 'low'. It has no row for action wait"),
        ("high,0.5", "high,0.6", "line 2 .* 'high'. With action search, its probabilities sum to 1.1"),
        ("search,low", "search,lwo", "line 3 .* 'lwo'. No row starts from that state"),
        ("1,-3,1", "1,,1", "line 5 .* reward is empty"),
    ],
)
def test_a_wrong_model_file_names_the_row_and_the_label(save, old, new, message):
    with pytest.raises(mc.InputError, match=message):
        mc.MDP.load(save(MODEL.replace(old, new)))


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "model.npz", P=np.array([{}], object), R=[0])
    with pytest.raises(mc.InputError, match="plain arrays"):
        mc.MDP.load(tmp_path / "model.npz")
