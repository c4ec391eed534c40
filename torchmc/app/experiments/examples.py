"""Sutton & Barto's Figure 5.4 and Exercise 5.12."""

import dataclasses
from typing import Any

import numpy as np
import torch

from torchmc import envs, exact, planning
from torchmc.app.experiments.comparison import Outcome, compare
from torchmc.app.pictures import Picture
from torchmc.app.plots import GREY, draw_picture, new_figure
from torchmc.envs.tracks import TRACKS
from torchmc.learn.control import control
from torchmc.learn.prediction import predict


def infinite_variance(*, episodes: int, runs: int, **common: Any) -> Outcome:
    mdp, tame = envs.infinite_variance(), [[0.95, 0.05]]

    def estimate(count: int, estimator: str = "ordinary", behavior: Any = "uniform") -> torch.Tensor:
        return predict(
            mdp, "left", behavior, episodes=count, runs=runs, estimator=estimator, visits="first", **common
        ).value

    counts = np.unique(np.geomspace(1, episodes, 50).round().astype(int)).tolist()
    ordinary = torch.stack([estimate(count) for count in counts])
    figure, (axes,) = new_figure()
    axes.plot(counts, ordinary[:, :10], linewidth=1)
    axes.axhline(1, color=GREY, linestyle="--", label="the true value, and the weighted estimate")
    axes.set(xscale="log", ylim=(0, 3), xlabel="Episodes", ylabel="Ordinary estimate, run by run")
    axes.legend(frameon=False)
    stderr = (planning.variance(mdp, "left", tame) / (episodes * runs)) ** 0.5
    rows = [
        compare("weighted", estimate(episodes, "weighted").nanmean(), 1, "exact", 1e-9),
        compare(
            "ordinary, the median run", ordinary[-1].median(), 1, "exact", planning.variance(mdp, "left", "uniform")
        )
        | {"agrees": "no bound: the variance is infinite"},
        compare("ordinary, if b(left) is 0.95", estimate(episodes, behavior=tame).mean(), 1, "exact", 4 * stderr),
    ]
    return f"Figure 5.4: infinite variance, after {episodes:,} episodes", figure, rows


def racetrack(*, episodes: int, runs: int, **common: Any) -> Outcome:
    figure, axes = new_figure(11, 4.6, columns=len(TRACKS))
    rows = []
    for name, each in zip(TRACKS, axes):
        mdp = envs.racetrack(name)
        learnt = control(mdp, "offpolicy_weighted", episodes=episodes, runs=runs, half_life=20_000, **common)
        best = exact.solve(mdp).value
        value = np.mean([exact.evaluate(mdp, table).value for table in learnt.policy])
        rows.append(compare(f"{name}: minus the mean steps", value, best, "exact optimum", -0.05 * best))
        picture = Picture.of(mdp, learnt.policy[0])
        assert picture is not None
        titles = [f"{name}: learnt paths, up to the last step"]
        draw_picture(figure, [each], dataclasses.replace(picture, titles=titles))
    return f"Exercise 5.12: the racetrack, by weighted importance sampling over {episodes:,} episodes", figure, rows
