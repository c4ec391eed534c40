"""Li's study of the cleaning robot: episodes per evaluation, epsilon and lambda."""

import math
from typing import Any, NamedTuple

import numpy as np

from torchmc import envs, policies
from torchmc.app.curves import Mean
from torchmc.app.experiments.comparison import Outcome, compare
from torchmc.app.plots import new_figure
from torchmc.engines import on_host
from torchmc.exact.model import pair_rows
from torchmc.learn.learner import Learner, Member
from torchmc.learn.options import preset
from torchmc.mdp import MDP

_SCORED_STEPS, _CAP, _LI_RUNS = 50, 64, 10


class Setting(NamedTuple):
    round_size: int
    epsilon: float
    rate: float
    rounds: int
    published: float  # the mean of the second half of Li's 10-run curve
    sd: float  # of that mean, for one run
    panels: tuple[int, ...]
    redraw_effect: float = 0.12  # Li draws a cut episode again, which is biased; we keep it


SETTINGS = [
    Setting(5, 0.1, 0.25, 400, 1.293, 0.50, (0,)),
    Setting(20, 0.1, 0.25, 100, 2.088, 0.26, (0,)),
    Setting(80, 0.1, 0.25, 25, 2.307, 0.14, (0,)),
    Setting(16, 0.1, 0.25, 150, 1.890, 0.30, (1, 2)),
    Setting(16, 0.3, 0.25, 150, -1.335, 0.29, (1,)),
    Setting(16, 0.5, 0.25, 150, -6.948, 0.31, (1,)),
    Setting(16, 0.1, 0.5, 150, -0.760, 0.74, (2,)),
    Setting(16, 0.1, 0.75, 150, -4.901, 1.09, (2,), 0.44),
]


def study(*, runs: int, seed: int, **where: Any) -> Outcome:
    mdp, rows = envs.grid(max_steps=_CAP), []
    figure, axes = new_figure(11, 3.8, columns=3, sharey=True)
    for setting in SETTINGS:
        curve = _curve(mdp, setting, runs, seed, where)
        tolerance = 3 * setting.sd * math.sqrt(1 / _LI_RUNS + 1 / runs) + setting.redraw_effect
        case = f"{setting.round_size} episodes a round, epsilon {setting.epsilon}, lambda {setting.rate}"
        rows.append(compare(case, curve[setting.rounds // 2 :].mean(), setting.published, "Li", tolerance))
        x = setting.round_size * np.arange(setting.rounds)
        y = Mean(curve.mean(1), curve.std(1), runs)
        for panel in setting.panels:
            (line,) = axes[panel].plot(x, y.mean, label=setting[panel])
            axes[panel].fill_between(x, *y.band, color=line.get_color(), alpha=0.2, linewidth=0)
            axes[panel].hlines(setting.published, x[-1] / 2, x[-1], line.get_color(), linestyle=":")
    for each, title in zip(axes, ("Episodes per evaluation", "Epsilon", "Lambda")):
        each.set(xlabel="Episodes", ylim=(-20, 4))
        each.legend(title=title, frameon=False, loc="lower right")
    axes[0].set_ylabel("50-step return of the soft policy")
    figure.suptitle("Dotted: the mean of the second half of Li's curve", size=10)
    return "Li's study: the mean of each curve's second half", figure, rows


def _curve(mdp: MDP, setting: Setting, runs: int, seed: int, where: dict[str, Any]) -> np.ndarray:
    """[rounds, runs]: the exact undiscounted 50-step return of the policy that each round plays."""
    numbers = {name: getattr(setting, name) for name in ("round_size", "epsilon", "rate")}
    member = Member(preset("incremental", ties="lowest", cut="terminal", **numbers), seed, runs)
    learner = Learner(mdp, [member], setting.rounds * setting.round_size, **where)
    rows = mdp.derived(pair_rows)
    curve = []
    moves = rows.matrix(mdp.shape[0]).toarray().reshape(*mdp.shape, -1)
    reward = rows.reward.reshape(mdp.shape)
    for k in range(setting.rounds):
        q = on_host(learner.runs.q).reshape(runs, *mdp.shape)
        policy = policies.epsilon_greedy(q, setting.epsilon if k else 1, ties="lowest").numpy()
        chain = np.einsum("rsa,sat->rst", policy, moves)
        earned = (policy * reward).sum(-1, keepdims=True)
        v = 0 * policy[..., :1]
        for _ in range(_SCORED_STEPS):
            v = earned + chain @ v
        curve.append(v[..., 0] @ mdp.start.numpy())
        learner.advance(learner.episodes + setting.round_size)
    return np.array(curve)
