"""python -m benchmarks.speed [cpu|cuda] [WORD ...]: the public functions beside their peers, on the same work.

The peers take a cut episode as terminal, so torchmc is asked to as well; the "bootstrap" cases time its default
instead. A case fails if the answers differ by more than five standard deviations between seeds.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np

import torchmc as mc
from benchmarks.peers import with_numba, with_scipy
from benchmarks.peers.workloads import WORKLOADS, Workload
from benchmarks.timing import chosen, heading, race, row

EPISODES = {"cpu": 2**15, "cuda": 2**20}
CONTROL = {"rounds": 150, "episodes": 16, "epsilon": 0.1, "rate": 0.25}
CONTROL_MAX_STEPS = 64


def as_mdp(work: Workload) -> mc.MDP:
    start = np.bincount(work.starts, minlength=len(work.prob)) / len(work.starts)
    tables = {name: getattr(work, name) for name in ("next_state", "prob", "reward", "terminated")}
    return mc.MDP(**tables, start=start, gamma=work.gamma, max_steps=work.max_steps)


def jax_peers(device: str):
    if not find_spec("jax"):
        sys.exit('The JAX peers need: pip install ".[bench]"')
    os.environ.setdefault("JAX_PLATFORMS", device)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from benchmarks.peers import with_jax

    return with_jax


def prediction(name: str, cut: str, device: str) -> tuple[Callable, dict[str, Callable]]:
    work, episodes = WORKLOADS[name](), EPISODES[device]
    mdp, (behavior, target) = as_mdp(work), work.policies()

    def ours(seed: int = 0, cut: str = cut) -> tuple[int, Callable[[], float]]:
        found = mc.predict(mdp, target, behavior, episodes=episodes, cut=cut, seed=seed, device=device)
        if cut != "terminal":
            return found.steps, lambda: ours(seed, "terminal")[1]()
        return found.steps, lambda: float((found.q * found.weight).nansum() / found.weight.sum())

    peers = {"JAX": jax_peers(device).predict(work, episodes)}
    if device == "cpu":
        return ours, peers | {"Numba": with_numba.predict(work, episodes)}
    return ours, peers | {"JAX streaming (biased)": jax_peers(device).predict_streaming(work, episodes)}


def control(name: str, runs: int, device: str) -> tuple[Callable, dict[str, Callable]]:
    work = replace(WORKLOADS[name](), max_steps=CONTROL_MAX_STEPS)
    mdp, episodes = as_mdp(work), CONTROL["rounds"] * CONTROL["episodes"]
    options = {"round_size": CONTROL["episodes"], "epsilon": CONTROL["epsilon"], "rate": CONTROL["rate"]}

    def ours(seed: int = 0) -> tuple[int, Callable[[], float]]:
        learnt = mc.control(
            mdp,
            "incremental",
            ties="lowest",
            cut="terminal",
            **options,
            episodes=episodes,
            runs=runs,
            seed=seed,
            device=device,
        )
        return learnt.steps, lambda: float(learnt.q.nan_to_num().amax(-1)[:, work.starts].mean())

    peers = {"JAX": jax_peers(device).control(work, runs, **CONTROL)} if name == "grid" else {}
    return ours, peers | ({"Numba": with_numba.control(work, runs, **CONTROL)} if device == "cpu" else {})


def rollout(name: str, device: str) -> tuple[Callable, dict[str, Callable]]:
    work = WORKLOADS[name]()
    mdp, behavior = as_mdp(work), work.policies()[0]

    def ours(seed: int = 0) -> tuple[int, Callable[[], float]]:
        log = mc.rollout(mdp, behavior, episodes=EPISODES[device], seed=seed)
        return log.steps, lambda: float(log.reward.mean())

    return ours, {"Numba": with_numba.rollout(work, EPISODES[device])}


def simulation(device: str, words: list[str]) -> bool:
    cases = {f"predict {name}": partial(prediction, name, "terminal") for name in WORKLOADS}
    cases |= {f"predict {name}, bootstrap": partial(prediction, name, "bootstrap") for name in WORKLOADS}
    if device == "cpu":
        cases |= {
            f"control {name}, {runs} run{'s' * (runs > 1)}": partial(control, name, runs)
            for name in ("grid", "taxi")
            for runs in (1, 16, 256)
        }
        cases |= {f"rollout {name}": partial(rollout, name) for name in ("grid", "taxi", "garnet")}
    else:
        cases["control grid, 4096 runs"] = partial(control, "grid", 4096)
    heading("Case", "torchmc, M steps/s", "Peers", "Against the fastest", "Answers agree")
    all_agree = True
    for case in chosen(list(cases), words):
        ours, peers = cases[case](device)
        # JAX on a CPU is far behind and slow to time, and its thread pool would disturb the close race.
        close = {name: peer for name, peer in peers.items() if device == "cuda" or name != "JAX"}
        timed = race({name: peers[name] for name in peers if name not in close}, 1) | race({"ours": ours} | close)
        rate = {name: steps / seconds / 1e6 for name, (seconds, (steps, _)) in timed.items()}
        checks = [ours(seed)[1]() for seed in range(8)]
        right = [name for name in peers if "biased" not in name]
        agree = all(abs(timed[name][1][1] - np.mean(checks)) <= 5 * np.std(checks, ddof=1) for name in right)
        listed = ", ".join(f"{name} {rate[name]:.3g}" for name in peers)
        row(
            case,
            rate["ours"],
            listed,
            f"{rate['ours'] / max(rate[name] for name in right):.1f}x",
            "yes" if agree else "NO",
        )
        all_agree &= agree
    return all_agree


def solving(words: list[str]) -> bool:
    heading("Case", "torchmc, ms", "Peers", "Against the fastest", "Answers agree")
    all_agree = True
    for case in chosen(["solve taxi", "solve garnet"], words):
        work = WORKLOADS[case.split()[1]]()
        mdp, peers = as_mdp(work), with_scipy.solvers(work)
        timed = race({"ours": lambda mdp=mdp: mc.exact.solve(mdp).v.numpy()} | peers, 3)
        agree = all(np.allclose(timed[name][1], timed["ours"][1], rtol=0, atol=1e-8) for name in peers)
        listed = ", ".join(f"{name} {1e3 * timed[name][0]:.3g}" for name in peers)
        row(
            case,
            1e3 * timed["ours"][0],
            listed,
            f"{min(timed[name][0] for name in peers) / timed['ours'][0]:.1f}x",
            "yes" if agree else "NO",
        )
        all_agree &= agree
    return all_agree


if __name__ == "__main__":
    device, *words = sys.argv[1:] or ["cpu"]
    sys.exit(not (simulation(device, words) & solving(words)))
