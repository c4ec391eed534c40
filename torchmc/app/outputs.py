"""What every training job leaves in its folder, whatever its algorithm."""

import sys
from typing import Any

import numpy as np
from torch import Tensor
from tqdm import tqdm

from torchmc import saved, tables
from torchmc.app import folders
from torchmc.app.board import Board
from torchmc.app.curves import Curves
from torchmc.app.pictures import Picture
from torchmc.app.plans import Plan
from torchmc.app.scoring import Scorer

_MOST_ROWS = 1_000_000  # of policy.csv, which is for people and spreadsheets


def progress(**settings: Any) -> Any:
    """A bar on a terminal; in a log file, a line now and then."""
    pace = {} if sys.stderr.isatty() else {"mininterval": 10, "delay": 10}
    return tqdm(leave=False, **pace, **settings)


def open_board(plan: Plan, numbers: dict[str, Any] | None = None) -> Board:
    config = plan.job.config
    env = {f"env.{key}": value for key, value in config["env"].items() if key not in ("name", "episodes", "gamma")}
    common = {"env": config["env"]["name"], "algo": plan.name, "seed": config["seed"], "gamma": plan.env.gamma}
    # TensorBoard shows the first five columns by name until more are ticked, so these get names that come early.
    options = plan.options | (numbers or {})
    options = {
        f"algo.{key}" if key in ("epsilon", "temperature", "rate") else key: value for key, value in options.items()
    }
    return Board(plan.job.folder, common | {"episodes": plan.episodes, "runs": plan.runs} | options | env)


def finish(
    plan: Plan,
    board: Board,
    curves: Curves,
    scorer: Scorer | None,
    result: dict[str, Any],
    *,
    policy: Tensor,
    q: Tensor,
    v: Tensor,
    count: Tensor,
) -> dict[str, Any]:
    """The tables are [runs, ...]. `result.json` is written last, so that its presence says the job is done."""
    env, folder = plan.env, plan.job.folder
    saved.save_runs(folder, policy, q, env.states, env.actions)
    state, action = (env.allowed & ~env.terminal[:, None] | (policy[0] > 0)).numpy().nonzero()
    if len(state) <= _MOST_ROWS:
        columns = {"prob": policy[0], "q": q[0], "count": count[0]} | (
            {"optimal_q": scorer.optimum.q} if scorer else {}
        )
        labels = {"state": tables.Coded(state, env.states), "action": tables.Coded(action, env.actions)}
        tables.write(
            folder / "policy.csv", labels | {name: table.numpy()[state, action] for name, table in columns.items()}
        )
    picture = Picture.of(env, policy[0], v[0], count[0])
    board.add_curves(curves)
    if picture:
        board.add_picture(curves.x[-1], picture)
    described = {
        "env": plan.job.config["env"].get("id") or plan.job.config["env"]["name"],
        "algo": plan.name,
        "gamma": env.gamma,
        "max_steps": env.max_steps,
        "optimal_value": scorer.optimum.value if scorer else None,
        "uniform_value": scorer.uniform_value if scorer else None,
        "metric": "greedy_value",
    }
    drawn = {"curves": vars(curves), "picture": picture and vars(picture), "has_map": env.layout is not None}
    return folders.write_result(plan.job, "train", described | result | drawn)


def score(result: dict[str, Any]) -> float:
    return float(np.array(result[result["metric"]], float).mean())
