"""The training jobs that are not control: prediction, and dynamic programming."""

import time
import warnings
from typing import Any

import numpy as np
import torch

from torchmc import exact, policies
from torchmc.app import outputs, presets
from torchmc.app.curves import Curves
from torchmc.app.plans import Plan
from torchmc.app.scoring import Scorer, root_mean_square
from torchmc.errors import EstimateWarning, InputError
from torchmc.exact.evaluation import check_model
from torchmc.learn.prediction import Prediction, check_options, predict
from torchmc.mdp import MDP


def run_prediction(plan: Plan) -> dict[str, Any]:
    presets.check_keys("algo", plan.options, presets.PREDICT)
    env = plan.env
    config = plan.job.config
    options = presets.PREDICT | plan.options
    check_options(options["estimator"], options["visits"], options["cut"])
    target = policies.checked(options.pop("target"), env, "target")
    behavior = options.pop("behavior")
    behavior = target if behavior is None else policies.checked(behavior, env, "behavior")
    scorer = Scorer(env) if isinstance(env, MDP) else None
    truth = exact.evaluate(env, target) if isinstance(env, MDP) else None
    curves = Curves(plan.runs)

    def estimate(episodes: int) -> tuple[Prediction, dict[str, Any]]:
        common = {key: config[key] for key in ("seed", "device", "engine")}
        found = predict(env, target, behavior, episodes=episodes, runs=plan.runs, **options, **common)
        values: dict[str, Any] = {"estimate": found.value}
        if truth:
            values |= {
                "v_error": root_mean_square((found.v - truth.v).numpy()),
                "q_error": root_mean_square((found.q - truth.q).numpy()),
            }
        curves.add(episodes, values)
        return found, values

    # Each point is the estimate from half the episodes of the next, so the whole curve costs as much as its end.
    earlier = [plan.episodes >> k for k in range(min(config["curve_points"] - 1, 30), 0, -1) if plan.episodes >> k >= 8]
    with warnings.catch_warnings(action="ignore", category=EstimateWarning):
        for episodes in outputs.progress(iterable=earlier, unit=" points"):
            estimate(episodes)
    started = time.perf_counter()
    found, result = estimate(plan.episodes)
    result |= {"seconds": time.perf_counter() - started, "stderr": found.value_stderr}
    result |= {name: getattr(found, name) for name in ("episodes", "steps", "engine", "cut_share", "converged")}
    result |= {"unresolved_share": found.unresolved.nanmean().item(), "metric": "v_error" if truth else "estimate"}
    result |= {"target_value": truth and truth.value, "greedy_value": [truth and truth.value] * plan.runs}
    plan.take_folder()
    policy = target.expand_as(found.q).contiguous()
    return outputs.finish(
        plan, outputs.open_board(plan), curves, scorer, result, policy=policy, q=found.q, v=found.v, count=found.count
    )


def run_planner(plan: Plan) -> dict[str, Any]:
    presets.check_keys("algo", plan.options, {})
    if str(plan.job.config["device"]) not in ("auto", "cpu") or plan.job.config["engine"] not in ("auto", "numba"):
        raise InputError(f"{plan.name} runs on the CPU only. Leave device and engine out.")
    scorer = Scorer(check_model(plan.env))
    curves = Curves(1, "iterations")
    iterations = 0
    scoring = 0.0

    def add_point(iterate: exact.Solution) -> np.ndarray:
        value = scorer.values(iterate.policy[None].numpy())
        curves.add(iterations, {"greedy_value": value, "q_error": scorer.q_error(iterate.q[None])})
        return value

    def watch(iterate: exact.Solution) -> None:
        nonlocal iterations, scoring
        iterations, began = iterations + 1, time.perf_counter()
        if iterations >= 1.2 * max(curves.x, default=0):
            add_point(iterate)
        scoring += time.perf_counter() - began

    started = time.perf_counter()
    found = getattr(exact, plan.name)(scorer.mdp, watch=watch)
    seconds = time.perf_counter() - started - scoring
    value = [curves.mean["greedy_value"][-1]] if curves.x[-1] == iterations else add_point(found)
    result = {
        "greedy_value": value,
        "iterations": iterations,
        "episodes": 0,
        "steps": 0,
        "cut_share": 0.0,
        "seconds": seconds,
        "engine": "numba",
    }
    plan.runs = 1
    plan.take_folder()
    tables = {
        "policy": found.policy[None],
        "q": found.q[None],
        "v": found.v[None],
        "count": torch.zeros_like(found.q, dtype=torch.int64)[None],
    }
    return outputs.finish(plan, outputs.open_board(plan), curves, scorer, result, **tables)
