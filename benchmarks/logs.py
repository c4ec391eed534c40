"""python -m benchmarks.logs: a 10-million-step CSV, from file to estimates, beside a vectorised pandas program."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import torchmc as mc
from benchmarks.timing import heading, race, row

STEPS, GAMMA = 10_000_000, 0.99
BASIC = "ordinary", "weighted", "per_decision", "weighted_per_decision"


def with_pandas(path: Path, target: np.ndarray) -> list[float]:
    log = pd.read_csv(path)
    episode, step = log["episode"].to_numpy(), log["step"].to_numpy()
    weight = pd.Series(target[log["state"], log["action"]] / log["behavior_prob"]).groupby(episode).cumprod().to_numpy()
    earned, last = GAMMA ** np.arange(step.max() + 1)[step] * log["reward"].to_numpy(), np.diff(episode, append=-1) != 0
    whole, returns = weight[last], np.bincount(episode, earned)
    ended = np.bincount(step[last] + 1, whole).cumsum()[:-1]
    by_time = np.bincount(step, weight * earned)
    return [
        whole @ returns / len(whole),
        whole @ returns / whole.sum(),
        by_time.sum() / len(whole),
        (by_time / (np.bincount(step, weight) + ended)).sum(),
    ]


def with_torchmc(path: Path, target: np.ndarray) -> list[float | None]:
    return list(mc.estimate(path, target, gamma=GAMMA, estimators=BASIC, interval="none").estimates.values())


def write_log(folder: Path) -> np.ndarray:
    mdp, random = mc.envs.random_mdp(500, gamma=GAMMA, max_steps=10_000), np.random.default_rng(0)
    behavior = random.multinomial(200, [0.25] * 4, 500) / 200
    target = 0.8 * behavior + 0.05
    log = mc.rollout(mdp, behavior, episodes=STEPS // 18)
    log = log[log.length.cumsum(0) <= STEPS]
    episode = np.repeat(np.arange(len(log)), log.length)
    columns = {
        "episode": episode,
        "step": np.arange(log.steps) - np.searchsorted(episode, episode),
        "state": log.state,
        "action": log.action,
    }
    pd.DataFrame(columns | {"reward": log.reward.numpy().round(4), "behavior_prob": log.behavior_prob}).to_csv(
        folder / "log.csv", index=False
    )
    mc.Policy(target, mdp.states, mdp.actions).write(folder / "policy.csv")
    return target


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        target = write_log(folder)
        timed = race(
            {
                program.__name__: lambda program=program: program(folder / "log.csv", target)
                for program in (with_torchmc, with_pandas)
            },
            3,
        )
        (ours, found), (theirs, expected) = timed.values()
        assert np.allclose(found, expected, rtol=1e-9), (found, expected)
        arguments = [sys.executable, "-m", "torchmc.evaluate", "log=log.csv", "target=policy.csv", f"gamma={GAMMA}"]
        # A child's peak memory starts at its parent's, so a small process starts it.
        report = (
            "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:], stdout=-3).pid, 0)[2].ru_maxrss)"
        )
        started = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-c", report, *arguments], cwd=folder))
        heading("10 million steps", "torchmc", "pandas", "Ratio")
        row("File to the four basic estimates", f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.2f}x")
        row("The whole command", f"{time.perf_counter() - started:.1f} s, {peak / 1e6:.1f} GB", "", "")
