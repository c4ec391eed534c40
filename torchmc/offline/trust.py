"""When a log cannot support an interval, and how far to trust one that it can."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torchmc.offline.estimate import Estimate

# Calibrated on the settings of benchmarks/coverage.py.
_LEAST_ESS = 2
_LEAST_MEAN_WEIGHT = 0.1
_LEAST_EPISODES = 30  # fewer say too little of the range of returns: with 10, one interval in six is wrong
_MOST_BLIND_SHARE = 0.01
_REMEDY = "Log more episodes under a policy closer to the target, or give the range of returns: returns=[least,most]."


def reason_to_decline(found: "Estimate", returns: np.ndarray, *, has_range: bool, too_heavy: bool) -> str | None:
    if too_heavy:
        return (
            "The weights should average 1, and are too large for that to be chance. Check that behavior_prob is the "
            "probability with which each logged action was taken."
        )
    if found.blind_cuts > _MOST_BLIND_SHARE * found.episodes:
        return (
            f"{found.blind_cuts:,} episodes were cut in states where the log takes no action, so the rest of them is a "
            "guess. Check their next_state, or set cut=terminal to count nothing after a cut."
        )
    if has_range:
        return None
    if found.ess == 0:
        return f"Every episode takes an action that the target never would. {_REMEDY}"
    if np.ptp(returns) <= 1e-12 * np.abs(returns).max():
        return f"Every episode has the same return, so the log shows nothing of how returns can vary. {_REMEDY}"
    if found.ess < _LEAST_ESS:
        return f"The weights have collapsed: the effective sample size is {found.ess:.2f}. {_REMEDY}"
    if found.episodes < _LEAST_EPISODES:
        return f"There are only {found.episodes} episodes, too few to show how returns can vary. {_REMEDY}"
    if found.mean_weight is not None and found.mean_weight < _LEAST_MEAN_WEIGHT:
        return (
            f"The weights average {found.mean_weight:.2g}, not 1: the log has missed most of what the "
            f"target does. {_REMEDY}"
        )
    return None


def notes(found: "Estimate") -> list[str]:
    said = []
    if found.declined:
        said.append(f"Do not rely on this value; there is no interval. {found.declined}")
    elif found.ess < 30 or (found.mean_weight or 0) < 0.7:
        said.append(
            f"Rough: the log is worth about {found.ess:,.0f} episodes of the target. Go by the interval, and not by "
            "the estimators' standard errors, which are too small when so few episodes count."
        )
    else:
        said.append(f"Go by the interval: the log is worth about {found.ess:,.0f} episodes of the target.")
    if found.unlogged_prob and found.unlogged_prob > 1e-4:
        said.append(
            f"The target puts {found.unlogged_prob:.2%} of its probability on actions that the log never took in "
            "that state. The log says nothing of what they earn."
        )
    if found.behavior_estimated:
        said.append(
            "The behavior probabilities were estimated from counts. That is right only if the logged decisions "
            "depended on nothing but the state, and the interval leaves out the error of the counts."
        )
    if found.horizon:
        said.append(
            f"Episodes are cut at {found.horizon:,} steps, so this is the value of the first {found.horizon:,} steps."
        )
    if found.set_aside:
        said.append(f"Unfinished episodes at the end of the log were set aside: {found.set_aside:,}.")
    cut = found.cut_episodes - found.set_aside
    if found.bootstrapped:
        said.append(
            f"The rest of {cut:,} cut episodes was valued by a model of the log, whose error the interval leaves out."
        )
        if found.blind_cuts:
            said.append(
                f"{found.blind_cuts:,} of them stop in a state without data, and got the mean of the other states."
            )
    elif cut and not found.horizon:
        said.append(f"{cut:,} cut episodes count nothing after the cut.")
    return said
