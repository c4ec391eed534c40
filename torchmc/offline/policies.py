"""The probabilities that the target and the behaviour give to a log's steps."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from torchmc import policies
from torchmc.arrays import SUM_TOLERANCE, as_floats
from torchmc.episodes import Episodes
from torchmc.errors import InputError
from torchmc.labels import Labels, listed, positions
from torchmc.saved import Policy, check_spelling

MOST_PAIRS = 100_000_000


class OnLog(NamedTuple):
    prob: np.ndarray  # [N]: of each step's action
    table: np.ndarray | None  # [S, A], over the log's labels; None if the probability is not a function of the pair


def check_log(log: Any) -> Episodes:
    log = log if isinstance(log, Episodes) else Episodes.read(log)
    if log.shape[0] * log.shape[1] > MOST_PAIRS:
        raise InputError(
            f"The log has {log.shape[0]:,} states and {log.shape[1]:,} actions, past the limit of {MOST_PAIRS:,} "
            "pairs. If they are measurements, put them in bins."
        )
    return log


def target_on(log: Episodes, pair: np.ndarray, target: Any) -> OnLog:
    if target is not None:
        table = table_on(log, target, "target")
        return OnLog(table.ravel()[pair], table)
    if log.target_prob is None:
        raise InputError(
            "There is no target policy. Give one (target=policy.csv), or add a target_prob column to the log."
        )
    prob, table = log.target_prob.numpy(), np.zeros(log.shape)
    table.ravel()[pair] = prob
    consistent = np.abs(table.ravel()[pair] - prob).max() < 1e-6 and table.sum(1).max() < 1.001
    return OnLog(prob, table if consistent else None)


def behavior_on(log: Episodes, pair: np.ndarray, behavior: Any) -> np.ndarray:
    if behavior is None and log.behavior_prob is None:
        raise InputError(
            "The log has no behavior_prob column, and importance sampling needs the probability of each logged "
            "action. Name the column (columns.behavior_prob=NAME), give the logging policy (behavior=policy.csv), "
            "or estimate it from the log's counts (behavior=counts)."
        )
    if behavior is None and log.behavior_prob is not None:
        return log.behavior_prob.numpy()
    if is_counts(behavior):
        return np.bincount(pair)[pair] / np.bincount(log.state)[log.state.numpy()]
    prob = table_on(log, behavior, "behavior").ravel()[pair]
    if not prob.all():
        state, action = divmod(int(pair[prob.argmin()]), log.shape[1])
        raise InputError(
            f"The log takes action {log.actions[action]} in state {log.states[state]}, which the "
            "behavior policy never does."
        )
    return prob


def is_counts(behavior: Any) -> bool:
    return isinstance(behavior, str) and behavior == "counts"


def log_ratio(target: np.ndarray, behavior: np.ndarray) -> np.ndarray:
    """[N], -inf where the target never takes the action."""
    ratio = torch.from_numpy(target) / torch.from_numpy(behavior)
    return ratio.clamp_max_(1e308).log_().numpy()


def table_on(log: Episodes, policy: Any, name: str) -> np.ndarray:
    """[S, A]. A row sums to less than 1 if the policy has actions that the log has not."""
    labelled = (
        isinstance(policy, dict | Policy)
        or hasattr(policy, "columns")
        or (isinstance(policy, str | Path) and Path(policy).exists())
    )
    if log.env is not None and not labelled:
        policy = Policy(policies.as_table(policy, log.env, name), log.states, log.actions)
    elif isinstance(policy, str) and policy == "uniform":
        check_spelling(set(map(str, log.actions)), set())
        return np.full(log.shape, 1 / log.shape[1])
    elif labelled or isinstance(policy, str | Path):
        policy = Policy.of(policy)
    else:
        policy = _from_array(log, as_floats(name, policy), name)
    table = policy.on(log.states, log.actions).numpy()
    decided = log.visited
    total = np.append(policy.prob.sum(1), 0.0)[positions(log.states, policy.states)]  # 0 for a state that it lacks
    if len(missing := np.flatnonzero(decided & (total == 0))):
        raise InputError(
            f"The {name} policy says nothing about the log's states "
            f"{listed(log.states, missing.tolist())}. Add rows for them."
        )
    if len(off := np.flatnonzero(decided & ~((np.abs(total - 1) <= SUM_TOLERANCE) & (table >= 0).all(1)))):
        raise InputError(
            f"In state {log.states[off[0]]} the {name}'s probabilities sum to {total[off[0]]:.10g}, or one is "
            "negative. Give every state probabilities that sum to 1."
        )
    return np.divide(table, total[:, None], out=np.zeros(log.shape), where=total[:, None] > 0)


def _from_array(log: Episodes, table: torch.Tensor, name: str) -> Policy:
    """Labels that are whole numbers index the array. Text has no order, so along it the array may not vary."""
    table = table[0] if table.ndim == 3 and len(table) == 1 else table

    def axis(labels: Labels, size: int) -> Labels | None:
        if all(str(label).isdecimal() and str(label) == str(int(label)) for label in labels):
            return range(size) if size > max(map(int, labels)) or labels is log.states else None
        return labels if size == len(labels) else None

    states, actions = map(axis, (log.states, log.actions), table.shape) if table.ndim == 2 else (None, None)
    if states is None or actions is None:
        raise InputError(
            f"The {name} has shape {list(table.shape)}, but must be [S, A] for the log's states "
            f"({log.states[0]} to {log.states[-1]}) and actions ({log.actions[0]} to {log.actions[-1]})."
        )
    for along, labels in enumerate((states, actions)):
        if isinstance(labels, tuple) and table.diff(dim=along).any():
            raise InputError(
                f"The log has labels such as {labels[0]}, and a bare array does not say which entry is whose. "
                "Give the labels too: mc.Policy(array, states, actions)."
            )
    return Policy(table, states, actions)
