"""What the commands print, and the report repeats."""

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchmc.app import folders
from torchmc.app.curves import Mean
from torchmc.app.pictures import Picture
from torchmc.app.studies import Study

_MOST_ROWS = 30


def number(value: Any, digits: int = 5) -> str:
    if isinstance(value, str | int):
        return str(value)
    return "none" if value is None or not math.isfinite(value) else f"{value:.{digits}g}"


def table(columns: Mapping[str, Sequence]) -> str:
    cells = [[name, *map(number, values)] for name, values in columns.items()]
    return "\n".join(
        "  " + "  ".join(text.ljust(max(map(len, column))) for text, column in zip(row, cells)).rstrip()
        for row in zip(*cells)
    )


def aligned(facts: Mapping[str, str]) -> str:
    return "\n".join(f"  {name.ljust(max(map(len, facts)))}  {text}" for name, text in facts.items())


def run(result: dict[str, Any], folder: Path) -> str:
    if result["kind"] == "experiment":
        return f"{result['title']}\n\n{table(result['table'])}\n\n{_next_steps(folder, figure=True)}"
    parts = [run_title(result), aligned(run_facts(result))]
    if result["has_map"] and result["picture"] and len(result["picture"]["marks"][0][0]) <= 40:
        parts.append(Picture(**result["picture"]).text())
    return "\n\n".join([*parts, _next_steps(folder)])


def run_title(result: dict[str, Any]) -> str:
    runs = len(result["greedy_value"])
    work = (
        f"{result['iterations']:,} iterations"
        if "iterations" in result
        else f"{runs:,} run{'s' * (runs > 1)} of {result['episodes']:,} episodes"
    )
    return f"{result['algo']} on {result['env']}, gamma {result['gamma']:g}: {work}"


def run_facts(result: dict[str, Any]) -> dict[str, str]:
    facts = _prediction_facts(result) if "estimate" in result else _control_facts(result)
    if result["steps"]:
        facts["Cut episodes"] = f"{result['cut_share']:.2%}, at {result['max_steps']:,} steps"
        facts["Speed"] = f"{result['steps'] / result['seconds'] / 1e6:.3g} million steps a second ({result['engine']})"
    return facts


def _control_facts(result: dict[str, Any]) -> dict[str, str]:
    values = np.array(result["greedy_value"], float)
    best = result["optimal_value"]
    uniform = result["uniform_value"]
    if "greedy_interval" in result:
        low, high = result["greedy_interval"][0] if len(values) == 1 else Mean.of(values).band
        return {
            "Learnt policy": (
                f"{number(values.mean())} (95% interval {number(low)} to {number(high)}), by fresh episodes "
                "within the step cap"
            )
        }
    facts = {
        "Learnt policy": _over_runs(values, "exact value"),
        "Optimum": f"{number(best)} (exact, with no step limit)",
    }
    if np.isnan(values).any():
        facts["Learnt policy"] += (
            f"; in {np.isnan(values).sum()} of {len(values)} runs it may never end, and has no value"
        )
    elif best is not None and uniform is not None and best - uniform > 1e-9 * abs(best):
        facts["Regret"] = (
            f"{max(0, best - values.mean()) / (best - uniform):.3%} of the gap from the uniform policy "
            f"({number(uniform)}) to the optimum"
        )
    return facts


def _prediction_facts(result: dict[str, Any]) -> dict[str, str]:
    facts = {
        "Estimate": _over_runs(
            np.array(result["estimate"], float),
            f"start value; one run's standard error {number(result['stderr'][0], 2)}",
        )
    }
    if "v_error" in result:
        facts["Exact value"] = f"{number(result['target_value'])} (with no step limit)"
        facts["RMS error"] = (
            f"{number(Mean.of(result['v_error']).mean, 3)} in V, {number(Mean.of(result['q_error']).mean, 3)} in Q"
        )
    cure = "" if result["converged"] else ". NOT CONVERGED: raise env.max_steps or episodes, or lower gamma"
    return facts | {"Unresolved": f"{result['unresolved_share'] or 0:.2%} of V rests on cut tails without data{cure}"}


def _over_runs(values: np.ndarray, what: str) -> str:
    known = values[np.isfinite(values)]
    if len(known) < 2:
        return f"{number(known[0] if len(known) else None)} ({what})"
    if number(known.min()) == number(known.max()):
        return f"{number(known.mean())} ({what}; the same in every run)"
    return (
        f"{number(known.mean())} ({what}; the runs span {number(known.min())} to {number(known.max())}, sd "
        f"{number(known.std(ddof=1), 2)})"
    )


def sweep(study: Study) -> str:
    done = study.finished
    parts = [f"{done:,} job{'s' * (done != 1)} finished, {len(study.failures):,} failed."]
    if study.variants:
        parts[0] += " Best first, with the 95% interval of the mean over runs:"
        parts.append(table({name: column[:_MOST_ROWS] for name, column in study.table().items()}))
        if len(study.variants) > _MOST_ROWS:
            parts[-1] += f"\n  ... and {len(study.variants) - _MOST_ROWS:,} more, in the report"
        if study.optimum is not None:
            parts.append(f"The optimum is {number(study.optimum)}.")
    if study.failures:
        parts.append("\n".join(f"Failed: job {job}: {error}" for job, error in study.failures[:_MOST_ROWS]))
    return "\n\n".join([*parts, _next_steps(study.folder)])


def evaluation(result: dict[str, Any], folder: Path) -> str:
    ranking = [table(ranking_table(result)), f"The best, {result['target']}:"] if result["ranking"] else []
    parts = [*ranking, aligned(evaluation_facts(result)), table(estimates_table(result)), "\n".join(result["notes"])]
    return "\n\n".join([*parts, _next_steps(folder, curves=False)])


def evaluation_facts(result: dict[str, Any]) -> dict[str, str]:
    interval = (
        "no interval"
        if result["low"] is None
        else f"{100 * result['level']:g}% interval {number(result['low'])} to {number(result['high'])}"
    )
    shares = {
        key: "unknown" if result[key] is None else f"{result[key]:.1%}" for key in ("largest_share", "unlogged_prob")
    }
    return {
        "Value": f"{number(result['value'])} ({interval}), at gamma {result['gamma']:g}",
        "Logged policy": number(result["logged_value"]),
        "Episodes": f"{result['episodes']:,}, of {result['steps']:,} steps in all; {result['cut_episodes']:,} cut",
        "Weights": (
            f"effective sample size {result['ess']:,.1f}, mean {number(result['mean_weight'], 3)}, largest share "
            f"{shares['largest_share']}"
        ),
        "Never logged": f"{shares['unlogged_prob']} of the target's probability",
    }


def estimates_table(result: dict[str, Any]) -> dict[str, list]:
    found = result["estimates"]
    return {"estimator": list(found)} | {key: [entry[key] for entry in found.values()] for key in ("value", "stderr")}


def ranking_table(result: dict[str, Any]) -> dict[str, list]:
    return {key: [entry[key] for entry in result["ranking"]] for key in result["ranking"][0]}


def _next_steps(folder: Path, *, curves: bool = True, figure: bool = False) -> str:
    place = shlex.quote(folders.shown(folder))
    steps = {"Saved in": place} | (
        {"Figure": f"{place}/figure.png"} if figure else {"Curves": f"tensorboard --logdir {place}"} if curves else {}
    )
    return aligned(steps | {"Report": f"python -m torchmc.report {place}"})
