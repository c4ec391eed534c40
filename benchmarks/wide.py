"""python -m benchmarks.wide [PART ...]: everything a user can call, to find cliffs. `PARTS` lists the parts."""

import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch

import torchmc as mc
from benchmarks.timing import chosen, heading, race, row
from torchmc.estimators import FOR_PREDICTION
from torchmc.learn.options import PRESETS


def rates(programs: dict) -> dict[str, float]:
    return {name: found.steps / seconds / 1e6 for name, (seconds, found) in race(programs, 2).items()}


def methods() -> None:
    models = {"grid": mc.envs.grid(), "Taxi": mc.MDP.from_gymnasium("Taxi-v4"), "ICU-Sepsis": mc.envs.icu_sepsis()}
    columns = []
    for mdp in models.values():
        predict = partial(mc.predict, mdp, "uniform", "uniform", episodes=100_000, cut="terminal")
        found = rates(
            {f"predict, {name}": partial(predict, estimator=name) for name in FOR_PREDICTION}
            | {"predict, first visits": partial(predict, visits="first")}
        )
        learnt = rates({name: partial(mc.control, mdp, name, episodes=100_000, runs=4) for name in PRESETS})
        plain = found["predict, weighted"], learnt["onpolicy"]
        columns.append(
            {
                name: f"{rate:.0f} ({rate / base:.2f})"
                for kind, base in zip((found, learnt), plain)
                for name, rate in kind.items()
            }
        )
    heading("M steps/s (share of the plainest)", *models)
    for name in columns[0]:
        row(name, *(column[name] for column in columns))


def shapes() -> None:
    heading("States x actions x outcomes", "Steps an episode", "Runs", "predict", "control")
    for shape, length, ends_by_chance, runs in [
        ((10, 2, 1), 20, False, 2),
        ((1000, 100, 4), 20, True, 2),
        ((1000, 4, 200), 20, True, 2),
        ((1000, 4, 4), 1, True, 2),
        ((1000, 4, 4), 10_000, False, 2),
        ((100, 4, 4), 20, True, 1),
        ((100, 4, 4), 20, True, 10_000),
        ((1_000_000, 8, 4), 50, True, 2),
    ]:
        ending = (
            {"termination": 1 / length, "max_steps": 400} if ends_by_chance else {"termination": 0, "max_steps": length}
        )
        mdp = mc.envs.random_mdp(*shape, **ending)
        size = {"episodes": max(100, 20_000_000 // length // runs), "runs": runs, "cut": "terminal"}
        found = rates(
            {"predict": partial(mc.predict, mdp, "uniform", **size), "control": partial(mc.control, mdp, **size)}
        )
        name = " x ".join(f"{side:,}" for side in shape)
        row(name, f"{length:,}", f"{runs:,}", *(f"{rate:.0f}" for rate in found.values()))


def _log(states: int, actions: int, length: int, steps: int) -> tuple[mc.Episodes, np.ndarray]:
    """Uniform episodes of a random MDP, and a target close to uniform."""
    mdp = mc.envs.random_mdp(states, actions, termination=1 / length, max_steps=20 * length)
    log = mc.rollout(mdp, "uniform", episodes=steps // length)
    return log, np.random.default_rng(0).dirichlet(np.full(actions, 1000), states)


def logs() -> None:
    heading("States x actions", "Steps an episode", "estimate", "predict, with errors", "control")
    for states, actions, length in (10, 2, 20), (500, 4, 1), (500, 4, 10_000), (1000, 100, 20), (100_000, 8, 20):
        log, target = _log(states, actions, length, 1_000_000)
        programs = {
            "estimate": partial(mc.estimate, log, target, gamma=0.95),
            "predict": lambda log=log, target=target: mc.predict(log, target, gamma=0.95).stderr,
            "control": partial(mc.control, log, gamma=0.95),
        }
        row(
            f"{states:,} x {actions}",
            f"{length:,}",
            *(1e6 * took / log.steps for took, _ in race(programs, 1).values()),
        )


def scaling() -> None:
    def endless(cap: int) -> mc.MDP:
        return mc.envs.random_mdp(1000, termination=0, max_steps=cap)

    grid = mc.envs.grid()
    jobs = {
        "predict": lambda n: partial(mc.predict, grid, "uniform", episodes=n),
        "control": lambda n: partial(mc.control, grid, episodes=10 * n),
        "rollout": lambda n: partial(mc.rollout, grid, "uniform", episodes=n // 5),
        "estimate": lambda n: partial(mc.estimate, *_log(500, 4, 20, 5 * n), gamma=0.95),
        "predict, by steps an episode": lambda n: partial(mc.predict, endless(n // 100), "uniform", episodes=10_000),
        "control, by steps an episode": lambda n: partial(mc.control, endless(n // 100), episodes=10_000),
    }
    heading("Ten times the work", "Times as long")
    for name, job in jobs.items():
        (short, _), (long, _) = race({"short": job(100_000), "long": job(1_000_000)}, 3).values()
        row(name, f"{long / short:.1f}")


def devices() -> None:
    """With CUDA already started. `auto` should be within 20% of the better device."""
    if not torch.cuda.is_available():
        return print("\nThere is no GPU here to compare the CPU with.")
    grid = mc.envs.grid()
    jobs = {f"predict, {n:,} episodes": partial(mc.predict, grid, "uniform", episodes=n) for n in (10**3, 10**5, 10**7)}
    for runs, size in (8, 100), (256, 100), (1024, 100), (4096, 16), (1, 10_000), (1, 1_000_000):
        control = partial(mc.control, grid, runs=runs, round_size=size, episodes=50 * size)
        jobs[f"control, {runs:,} runs in rounds of {size:,}"] = control
    heading("Milliseconds", "cpu", "cuda", "auto", "auto over the better")
    for name, job in jobs.items():
        timed = race({device: partial(job, device=device) for device in ("cpu", "cuda", "auto")}, 3)
        cpu, cuda, auto = (1e3 * seconds for seconds, _ in timed.values())
        row(name, cpu, cuda, auto, auto / min(cpu, cuda))


def simulators() -> None:
    """The learner's time, beside the time inside Gymnasium's `step` and `reset` in the same run."""
    heading("Simulator", "Steps a second", "The learner adds")
    for name, episodes in ("Blackjack-v1", 20_000), ("FrozenLake-v1", 10_000), ("Taxi-v4", 1000):
        simulator, stepping = mc.Simulator(name), [0.0]

        def timed(call, *arguments, spent=stepping, **named):
            started = time.perf_counter()
            answer = call(*arguments, **named)
            spent[0] += time.perf_counter() - started
            return answer

        mc.control(simulator, "onpolicy", episodes=100)
        for call in "step", "reset":
            setattr(simulator._copies, call, partial(timed, getattr(simulator._copies, call)))
        started = time.perf_counter()
        steps = mc.control(simulator, "onpolicy", episodes=episodes).steps
        seconds = time.perf_counter() - started
        row(name, f"{steps / seconds:,.0f}", f"{seconds / stepping[0] - 1:.0%}")


def commands() -> None:
    def python(*arguments: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)

    train, examples = partial(python, "-m", "torchmc.train"), Path(__file__).parents[1] / "examples"
    short = "episodes=2000", "runs=4"
    sweep = "-m", "algo=onpolicy,offpolicy_weighted", "algo.epsilon=0.05,0.1,0.2", "seed=range(10)", *short
    log = f"log={examples / 'visits.csv'}", f"target={examples / 'always_call.csv'}", "gamma=1"
    with tempfile.TemporaryDirectory() as study:
        train(*sweep, f"hydra.sweep.dir={study}")
        programs = {
            "import torch, numba, hydra": partial(python, "-c", "import torch, numba, hydra"),
            "The headline command": partial(train, "env=grid", "algo=offpolicy_weighted"),
            "`--help`": partial(train, "--help"),
            "One short job": partial(train, *short),
            "60 such jobs": partial(train, *sweep),
            "60 such jobs, Hydra's own sweeper": partial(train, *sweep, "hydra/sweeper=basic"),
            "`report` on those 60": partial(python, "-m", "torchmc.report", study),
            "`evaluate` on the example log": partial(python, "-m", "torchmc.evaluate", *log),
        }
        heading("Start to exit", "Seconds")
        for name, (seconds, _) in race(programs, 3).items():
            row(name, seconds)


PARTS = {part.__name__: part for part in (methods, shapes, logs, scaling, simulators, commands, devices)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in chosen(list(PARTS), sys.argv[1:]):
        PARTS[name]()
