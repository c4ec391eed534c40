"""The engines play the same episodes. Without a GPU, Triton runs in its interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, mdps, small_mdp, soft_policy

import torchmc as mc
from torchmc.compiled import kernel
from torchmc.estimators import FOR_PREDICTION
from torchmc.learn.options import PRESETS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
GPU = torch.cuda.is_available()
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
OTHERS = [
    pytest.param({"engine": "torch", "device": "cpu"}, id="torch"),
    pytest.param({"engine": "triton", "device": "cuda" if GPU else "cpu"}, id="triton", marks=needs_triton),
    pytest.param(
        {"engine": "torch", "device": "cuda"}, id="torch-cuda", marks=pytest.mark.skipif(not GPU, reason="no GPU")
    ),
]
METHODS = [(name, {}) for name in PRESETS] + [
    ("incremental", {"ties": "lowest", "cut": "terminal", "rate": None}),
    ("onpolicy", {"starts": "one_pair", "epsilon": 0.2}),
    ("boltzmann", {"temperature": 0.5}),
    ("offpolicy_weighted", {"behavior": "boltzmann", "estimator": "weighted_discounting_aware", "visits": "first"}),
    ("offpolicy_ordinary", {"behavior": "uniform", "estimator": "per_decision", "target": "epsilon_greedy"}),
    ("offpolicy_retrace", {"target": "boltzmann", "starts": "exploring"}),
]


def assert_same_control(mdp, method, options, other, runs=2):
    options = {"episodes": 100, "runs": runs, "seed": 5, "half_life": 30, "round_size": 35} | options
    ours, theirs = mc.control(mdp, method, **options, device="cpu"), mc.control(mdp, method, **options, **other)
    assert (ours.engine, theirs.engine, ours.cut_share) == ("numba", other["engine"], theirs.cut_share)
    assert torch.equal(ours.count, theirs.count)
    assert_same(theirs.q, ours.q)


def assert_same_prediction(mdp, options, other):
    policies = soft_policy(mdp, 1), soft_policy(mdp, 2)
    ours, theirs = (
        mc.predict(mdp, *policies, episodes=70, runs=2, **options, **where) for where in ({"device": "cpu"}, other)
    )
    assert (ours.steps, ours.cut_share) == (theirs.steps, theirs.cut_share)
    assert torch.equal(ours.count, theirs.count)
    assert_same(theirs.q, ours.q)
    assert_same(theirs.v, ours.v)


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize(("method", "options"), METHODS)
def test_control(method, options, other):
    interpreted = other["engine"] == "triton" and not GPU
    assert_same_control(small_mdp(0, max_steps=3), method, options, other, runs=1 if interpreted else 3)


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize(("size", "episodes"), [(1, 6), (256, 550)], ids=["sparse rounds", "shared rounds"])
def test_control_in_tiny_and_large_rounds(size, episodes, other):
    options = {"round_size": size, "episodes": episodes, "visits": "first"}
    assert_same_control(small_mdp(0, states=7, max_steps=3), "offpolicy_weighted", options, other)


@pytest.mark.parametrize("other", OTHERS[:1] + OTHERS[1:] * GPU)
@pytest.mark.parametrize("ties", ["share", "lowest"])
def test_where_every_move_is_certain(ties, other):
    assert_same_control(mc.envs.gridworld(), "offpolicy_retrace", {"episodes": 400, "ties": ties}, other)
    assert_same_prediction(mc.envs.gridworld(), {}, other)


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize(
    ("estimator", "visits"), [*((name, "every") for name in FOR_PREDICTION), ("weighted", "first")]
)
def test_prediction(estimator, visits, other):
    assert_same_prediction(small_mdp(0, max_steps=5), {"estimator": estimator, "visits": visits}, other)


@pytest.mark.parametrize("other", OTHERS)
def test_rollouts_and_chosen_pairs(other):
    mdp = small_mdp(0, max_steps=5, masks=False, ending=0.6)
    ours, theirs = (mc.rollout(mdp, "uniform", episodes=300, **where) for where in ({}, other))
    for name in "state", "action", "reward", "length", "cut", "final_state":
        assert getattr(ours, name).tolist() == getattr(theirs, name).tolist()
    found = [
        mc.predict_from(mdp, "uniform", pairs=[(0, 1), (3, 2)], episodes=20, **where).value for where in ({}, other)
    ]
    assert_same(*found)


@pytest.mark.parametrize("other", OTHERS[:1] + OTHERS[1:] * GPU)
@settings(max_examples=60)
@given(
    mdp=mdps, method=st.sampled_from(METHODS), size=st.sampled_from([7, 150]), estimator=st.sampled_from(FOR_PREDICTION)
)
def test_on_random_models(mdp, method, size, estimator, other):
    assert_same_control(mdp, method[0], method[1] | {"round_size": size, "episodes": 3 * size + 1}, other)
    assert_same_prediction(
        mdp, {"estimator": estimator, "visits": method[1].get("visits", "every"), "cut": "terminal"}, other
    )


@pytest.mark.parametrize("other", OTHERS[:1] + OTHERS[1:] * GPU)
@pytest.mark.parametrize(
    "mdp", [mc.envs.grid(max_steps=40), mc.envs.random_mdp(5000, 11, 3, max_steps=40)], ids=["grid", "large"]
)
def test_longer_runs_and_large_tables(mdp, other):
    assert_same_control(mdp, "offpolicy_weighted", {"episodes": 2000, "round_size": 100}, other)
    assert_same_control(mdp, "exploring_starts", {"episodes": 40_000, "round_size": 20_000}, other, runs=1)
    assert_same_prediction(mdp, {"visits": "first", "cut": "terminal"}, other)


@needs_triton
def test_the_triton_kernels_compile_for_an_h100():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_for_h100.py")], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert [int(size) > 1000 for size in done.stdout.split()] == [True] * 9


def test_a_second_process_compiles_nothing():
    program = (
        "import torchmc as mc; g = mc.envs.grid(); mc.control(g, episodes=9); mc.predict(g, 'optimal', episodes=9)"
    )
    exec(program)
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    )
    assert "data loaded" in done.stdout
    assert "data saved" not in done.stdout
    assert "compiling" not in done.stderr


def test_with_nowhere_to_cache_kernels_still_compile(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert kernel(lambda x: x + 1)(1) == 2
