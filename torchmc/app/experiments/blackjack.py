"""Sutton & Barto's Figures 5.1 to 5.3."""

import dataclasses
from typing import Any

import numpy as np

from torchmc import envs, exact, planning
from torchmc.app.curves import Mean
from torchmc.app.experiments.comparison import Outcome, compare
from torchmc.app.pictures import Picture
from torchmc.app.plots import GREY, draw_picture, new_figure
from torchmc.labels import positions
from torchmc.learn.control import control
from torchmc.learn.prediction import predict
from torchmc.mdp import MDP

# The weighted estimate's exact mean squared error, by quadrature, counting it as 0 while no weight is positive.
_WEIGHTED_ERROR = {1: 0.192348, 10: 0.514335, 100: 0.089934, 1000: 0.0094613, 10_000: 0.00095648}
_SHOWN = "soft 13 v 2"


def values(*, episodes: int, **common: Any) -> Outcome:
    mdp = envs.blackjack()
    truth, rows = exact.evaluate(mdp, "stick_on_20"), []
    figure, axes = new_figure(7.5, 9.5, 3, 2)
    for row, count in enumerate((max(1, episodes // 50), episodes)):
        found = predict(mdp, "stick_on_20", episodes=count, visits="first", **common)
        _draw(figure, axes[2 * row : 2 * row + 2], mdp, truth.policy, found.v[0], f"{count:,} episodes", symbols=False)
    _draw(figure, axes[4:], mdp, truth.policy, truth.v, "exact", symbols=False)
    rows.append(compare("the whole game", found.value[0], truth.value, "exact", 4 * found.value_stderr[0]))
    for state in positions([_SHOWN, "hard 16 v 10", "hard 20 v A"], mdp.states):
        tolerance = 4 * found.v_stderr[0, state]
        rows.append(compare(str(mdp.states[state]), found.v[0, state], float(truth.v[state]), "exact", tolerance))
    return f"Figure 5.1: the value of sticking on 20 or 21, after {episodes:,} episodes", figure, rows


def policy(*, episodes: int, **common: Any) -> Outcome:
    mdp = envs.blackjack()
    best = exact.solve(mdp)
    learnt = control(mdp, "exploring_starts", episodes=episodes, round_size=1000, **common)
    figure, axes = new_figure(7.5, 6.8, 2, 2)
    _draw(figure, axes[:2], mdp, learnt.policy[0], learnt.v[0], "learnt")
    _draw(figure, axes[2:], mdp, best.policy, best.v, "optimal")
    # A return has a standard deviation of at most 1, and forgetting leaves about a quarter of the samples.
    noise = (4 / learnt.count[0].clamp_min(1)).sum(1).sqrt()
    gap = best.v - (learnt.policy[0] * best.q).sum(1)
    value = exact.evaluate(mdp, learnt.policy[0]).value
    close_calls = ((best.q[:, 0] - best.q[:, 1]).abs() < 3 * noise).sum()
    rows = [
        compare("value of the policy", value, best.value, "exact", (noise**2).mean() * 10 + 1e-5),
        compare("states that differ", (gap > 1e-9).sum(), 0, "exact", close_calls),
    ]
    title = f"Figure 5.2: the optimal policy (S sticks, H hits), by exploring starts over {episodes:,} episodes"
    return title, figure, rows


def offpolicy(*, episodes: int, runs: int, **common: Any) -> Outcome:
    mdp = envs.blackjack(start=_SHOWN)
    truth = exact.evaluate(mdp, "stick_on_20").value
    variance = planning.variance(mdp, "stick_on_20", "uniform")
    counts = sorted({round(10 ** (k / 4)) for k in range(40) if 10 ** (k / 4) <= episodes * 1.001})
    figure, (axes,) = new_figure()
    rows = []
    for name, known in ("ordinary", {n: variance / n for n in _WEIGHTED_ERROR}), ("weighted", _WEIGHTED_ERROR):
        found = (
            predict(mdp, "stick_on_20", "uniform", episodes=n, runs=runs, estimator=name, visits="first", **common)
            for n in counts
        )
        errors = {n: Mean.of((each.value.nan_to_num() - truth) ** 2) for n, each in zip(counts, found)}
        (line,) = axes.plot(counts, [error.mean for error in errors.values()], label=name)
        shared = [n for n in known if n in errors]
        axes.plot(shared, [known[n] for n in shared], "o", color=line.get_color(), fillstyle="none")
        rows += [
            compare(f"{name}, {n:,} episodes", errors[n].mean, known[n], "exact", 4 * errors[n].sd / np.sqrt(runs))
            for n in shared
        ]
    axes.plot([], "o", color=GREY, fillstyle="none", label="exact")
    axes.set(xscale="log", yscale="log", xlabel="Episodes", ylabel=f"Mean squared error over {runs:,} runs")
    axes.legend(frameon=False)
    return "Figure 5.3: the error of ordinary and weighted importance sampling", figure, rows


def _draw(figure: Any, axes: list, mdp: MDP, table: Any, v: Any, label: str, symbols: bool = True) -> None:
    picture = Picture.of(mdp, table, v)
    assert picture is not None
    titles = [f"{title}, {label}" for title in picture.titles]
    draw_picture(figure, axes, dataclasses.replace(picture, titles=titles), symbols=symbols, limits=(-1, 1))
