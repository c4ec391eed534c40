"""python -m benchmarks.wide [methods|shapes|simulators|commands ...]: everything a user can call, to find cliffs."""

import subprocess
import sys
import tempfile
import time
from functools import partial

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
    heading("States x actions x outcomes", "Steps an episode", "predict", "control", "Runs")
    for *shape, length, runs in [
        (10, 2, 1, 20, 2),
        (1000, 100, 4, 20, 2),
        (1000, 4, 200, 20, 2),
        (1000, 4, 4, 1, 2),
        (1000, 4, 4, 10_000, 2),
        (100, 4, 4, 20, 1),
        (100, 4, 4, 20, 10_000),
        (1_000_000, 8, 4, 50, 2),
    ]:
        ending = 1 / length if 1 in (length, shape[2]) or length < 100 else 0
        mdp = mc.envs.random_mdp(
            *shape, termination=ending if shape[0] > 10 else 0, max_steps=400 if ending and shape[0] > 10 else length
        )
        size = {"episodes": max(100, 20_000_000 // length // runs), "runs": runs, "cut": "terminal"}
        found = rates(
            {"predict": partial(mc.predict, mdp, "uniform", **size), "control": partial(mc.control, mdp, **size)}
        )
        row(
            " x ".join(f"{side:,}" for side in shape),
            f"{length:,}",
            f"{found['predict']:.0f}",
            f"{found['control']:.0f}",
            f"{runs:,}",
        )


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

    train = partial(python, "-m", "torchmc.train")
    short = "episodes=2000", "runs=4"
    sweep = "-m", "algo=onpolicy,offpolicy_weighted", "algo.epsilon=0.05,0.1,0.2", *short
    timed = race(
        {
            "import torch, numba, hydra": partial(python, "-c", "import torch, numba, hydra"),
            "The headline command": partial(train, "env=grid", "algo=offpolicy_weighted"),
            "One short job": partial(train, *short),
            "60 such jobs": partial(train, *sweep, "seed=range(10)"),
            "60 such jobs, Hydra's own sweeper": partial(train, *sweep, "seed=range(10)", "hydra/sweeper=basic"),
        },
        3,
    )
    heading("Start to exit", "Seconds")
    for name, (seconds, _) in timed.items():
        row(name, seconds)


if __name__ == "__main__":
    for part in chosen(["methods", "shapes", "simulators", "commands"], sys.argv[1:]):
        globals()[part]()
