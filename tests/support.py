"""Small models and logs, and references that share no code with the package."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from hypothesis import strategies as st

import torchmc as mc

ROOT = Path(__file__).parents[1]

# Three episodes; the behaviour is (0.5, 0.5) and the target (0.8, 0.2) in both states.
LOG_L = """episode,step,state,action,reward,behavior_prob,target_prob
1,0,x,0,1,0.5,0.8
1,1,y,1,2,0.5,0.2
2,0,x,1,4,0.5,0.2
3,0,x,0,0,0.5,0.8
3,1,y,0,3,0.5,0.8
"""


def log_of(*episodes, cut=()):
    """From lists of (state, action, reward, behavior_prob, target_prob); the last two default to 1."""
    rows = [
        (i, *step, *[1.0] * (5 - len(step)), t == len(steps) - 1 and i not in cut)
        for i, steps in enumerate(episodes)
        for t, step in enumerate(steps)
    ]
    names = "episode", "state", "action", "reward", "behavior_prob", "target_prob", "done"
    return mc.Episodes.from_arrays(**dict(zip(names, zip(*rows))))


def small_mdp(seed, states=5, actions=3, outcomes=3, gamma=0.9, scale=1.0, masks=True, ending=0.3, max_steps=60):
    """Random, with masked actions and outcomes of probability 0. With `ending`, every pair can terminate."""
    random, shape = np.random.default_rng(seed), (states, actions, outcomes)
    prob = random.random(shape) * (random.random(shape) < 0.8)
    prob[..., 0] += 0.2
    prob /= prob.sum(-1, keepdims=True)
    allowed = (random.random(shape[:2]) < 0.7) | (not masks)
    allowed[np.arange(states), random.integers(actions, size=states)] = True
    return mc.MDP(
        next_state=random.integers(states, size=(states, actions, outcomes + 1)),
        prob=np.concatenate([(1 - ending) * prob, np.full((states, actions, 1), ending)], -1),
        reward=scale * random.normal(size=(states, actions, outcomes + 1)),
        terminated=np.broadcast_to(np.arange(outcomes + 1) == outcomes, (states, actions, outcomes + 1)),
        start=random.dirichlet(np.ones(states)),
        gamma=gamma,
        allowed=allowed,
        max_steps=max_steps,
    )


mdps = st.builds(
    small_mdp,
    seed=st.integers(0, 10**6),
    states=st.integers(1, 7),
    actions=st.sampled_from([1, 2, 3, 9, 20]),
    outcomes=st.integers(1, 4),
    gamma=st.sampled_from([0.0, 0.5, 0.95, 1.0]),
    scale=st.sampled_from([1e-12, 1.0, 1e12]),
    max_steps=st.sampled_from([1, 3, 40]),
)


def soft_policy(mdp, seed, spread=5.0):
    weight = np.random.default_rng(seed).dirichlet(np.full(mdp.shape[1], spread), mdp.shape[0]) * mdp.allowed.numpy()
    return weight / weight.sum(1, keepdims=True)


def dense_values(mdp, policy):
    """V by a dense linear solve."""
    prob, states = mdp.prob.numpy() * np.asarray(policy)[..., None], mdp.shape[0]
    moves = np.zeros((states, states))
    np.add.at(moves, (np.indices(prob.shape)[0], mdp.next_state.numpy()), prob * ~mdp.terminated.numpy())
    return np.linalg.solve(np.eye(states) - mdp.gamma * moves, (prob * mdp.reward.numpy()).sum((1, 2)))


def steps_of(log):
    """Each episode as a list of (state, action, reward)."""
    steps = iter(zip(log.state.tolist(), log.action.tolist(), log.reward.tolist()))
    return [[next(steps) for _ in range(length)] for length in log.length.tolist()]


def sample_and_weight(name, rewards, ratios, gamma):
    """One episode's numerator and denominator, straight from the books' formulas."""
    w, last = np.cumprod(ratios), len(rewards) - 1
    discounted = [gamma**t * r for t, r in enumerate(rewards)]
    if name == "per_decision":
        return w @ discounted, 1
    if name in ("ordinary", "weighted"):
        return w[-1] * sum(discounted), w[-1] if name == "weighted" else 1
    c = np.array([gamma**t * (1 if t == last else 1 - gamma) for t in range(last + 1)])
    return (c * w) @ np.cumsum(rewards), c @ w if name.startswith("weighted") else 1


def plain_prediction(log, ratio, gamma, name, first_visit):
    """V and Q by plain loops, with cuts as terminal."""
    v, q = np.zeros((2, len(ratio))), np.zeros((2, *ratio.shape))
    for steps in steps_of(log):
        for t, (state, action, _) in enumerate(steps):
            rewards, ratios = [r for *_, r in steps[t:]], [ratio[s, a] for s, a, _ in steps[t:]]
            if not (first_visit and any(s == state for s, *_ in steps[:t])):
                v[:, state] += sample_and_weight(name, rewards, ratios, gamma)
            if not (first_visit and any((s, a) == (state, action) for s, a, _ in steps[:t])):
                q[:, state, action] += sample_and_weight(name, rewards, [1, *ratios[1:]], gamma)
    with np.errstate(invalid="ignore"):
        return v[0] / v[1], q[0] / q[1]


def assert_same(ours, reference, tolerance=1e-9):
    """To within a share of the largest entry, with NaN in the same places."""
    ours, reference = (torch.as_tensor(table, dtype=torch.float64) for table in (ours, reference))
    torch.testing.assert_close(
        ours, reference, rtol=0, atol=tolerance * float(reference.nan_to_num().abs().max()), equal_nan=True
    )


def command(module, *arguments, cwd, ok=True, **options):
    done = subprocess.run(
        [sys.executable, "-m", f"torchmc.{module}", *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done


def result_in(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((Path(folder) / "result.json").read_text(), parse_constant=refuse)
