"""What must hold on any model, tried on random ones that also have a state that nothing reaches, and an endless one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import assert_same, mdps, soft_policy

import torchmc as mc
from torchmc.learn.options import PRESETS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TABLES = "next_state", "prob", "reward", "terminated"


def with_odd_states(mdp, reach_loop):
    """Two more states: the last is a loop that pays nothing and never ends, and nothing leads to the one before."""
    tables = {name: np.pad(getattr(mdp, name), ((0, 2), (0, 0), (0, 0)), "edge") for name in TABLES}
    loop = len(tables["prob"]) - 1
    tables["next_state"][loop], tables["reward"][loop], tables["terminated"][loop] = loop, 0, False
    if reach_loop:
        tables["next_state"][0, :, 0] = loop
    allowed = np.pad(mdp.allowed, ((0, 2), (0, 0)), "edge")
    return mc.MDP(**tables, start=np.pad(mdp.start, (0, 2)), allowed=allowed, gamma=mdp.gamma, max_steps=mdp.max_steps)


odd_mdps = st.builds(with_odd_states, mdps, st.booleans())


@given(odd_mdps, st.sampled_from(["every", "first"]))
def test_estimates_lie_within_their_errors_of_the_exact_values(mdp, visits):
    mdp, target = mdp.replace(max_steps=60), soft_policy(mdp, 1, 50)
    found = mc.predict(mdp, target, soft_policy(mdp, 2, 50), episodes=20_000, visits=visits, cut="terminal")
    truth, well_met = mc.exact.evaluate(mdp, target), found.count[0] > 300
    slack = 1e-8 * float(mdp.reward.abs().max())  # what 60 steps leave out
    assert ((found.q[0] - truth.q).abs() <= 5.5 * found.stderr[0] + slack)[well_met].all()
    assert found.value[0] == approx(truth.value, abs=4.5 * found.value_stderr.item() + slack)
    assert found.q[0, -2].isnan().all()


@given(odd_mdps, st.sampled_from(list(PRESETS)), st.sampled_from([1, 64, 65]))
def test_the_engines_agree(mdp, method, size):
    options = {"episodes": 3 * size, "round_size": size, "half_life": size, "device": "cpu"}
    ours, theirs = (mc.control(mdp, method, engine=engine, **options) for engine in ("numba", "torch"))
    assert ours.count.tolist() == theirs.count.tolist()
    assert_same(theirs.q, ours.q)


@given(odd_mdps, st.integers(0, 99))
def test_renumbering_the_states_changes_no_exact_value(mdp, seed):
    old = np.random.default_rng(seed).permutation(mdp.shape[0])
    tables = {name: getattr(mdp, name)[old] for name in (*TABLES, "start", "allowed")}
    renumbered = mc.MDP(**tables | {"next_state": old.argsort()[tables["next_state"]]}, gamma=mdp.gamma)
    assert_same(mc.exact.solve(renumbered).v, mc.exact.solve(mdp).v[old])


@given(odd_mdps, st.integers(0, 99))
def test_relabelling_a_log_or_splitting_it_changes_no_estimate(mdp, seed):
    random, target = np.random.default_rng(seed), soft_policy(mdp, 1)
    log = mc.rollout(mdp, soft_policy(mdp, 2), episodes=60)
    names = np.array([f"état {number}" for number in random.permutation(mdp.shape[0])])
    columns = {
        "episode": np.repeat(np.arange(len(log)), log.length),
        "state": names[log.state],
        "action": log.action.numpy(),
        "reward": log.reward.numpy(),
        "behavior_prob": log.behavior_prob.numpy(),
    }
    at = random.integers(1, log.steps)  # often inside an episode
    parts = [{name: column[rows] for name, column in columns.items()} for rows in (slice(at), slice(at, None))]
    relabelled = mc.Episodes.read(parts, files="continued"), mc.Policy(target, tuple(names), mdp.actions)
    before, after = (mc.estimate(*given, gamma=mdp.gamma, cut="terminal") for given in ((log, target), relabelled))
    close = {"rel": 1e-6, "abs": 1e-9 * float(mdp.reward.abs().max())}
    assert after.estimates == approx(before.estimates, **close)
    assert (after.value, after.low, after.high) == approx((before.value, before.low, before.high), **close)
