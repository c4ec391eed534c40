"""Policies as tables of probabilities, [..., S, A].

A NaN in Q means no data: such an action is never greedy, unless its state has no data at all.
"""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from torchmc import rules
from torchmc.arrays import SUM_TOLERANCE, as_floats, first_true, shaped
from torchmc.compiled import kernel
from torchmc.errors import InputError, check_choice, check_number
from torchmc.labels import Labels

TIES = ("share", "lowest")


class Spaces(Protocol):
    """The states and actions of a model or a simulator."""

    states: Labels
    actions: Labels
    allowed: Tensor  # [S, A]
    terminal: Tensor  # [S]
    policies: dict[str, Tensor]


def uniform(allowed: Any) -> Tensor:
    """Equal probability on the allowed actions of a mask [S, A], or of an MDP."""
    return _normalised(torch.as_tensor(getattr(allowed, "allowed", allowed), dtype=torch.bool))


def greedy(q: Any, allowed: Any = None, *, ties: str = "share") -> Tensor:
    """The best actions share the probability equally, or with `ties="lowest"` the first of them has it all."""
    check_choice("ties", ties, TIES)
    return greedy_among(*_candidates(q, allowed)[:2], lowest=ties == "lowest")


def epsilon_greedy(q: Any, epsilon: float, allowed: Any = None, *, ties: str = "share") -> Tensor:
    """(1 - epsilon) greedy + epsilon uniform."""
    check_number("epsilon", epsilon, 0, 1)
    return rules.mix(greedy(q, allowed, ties=ties), uniform(_candidates(q, allowed)[2]), epsilon)


def boltzmann(q: Any, temperature: float, allowed: Any = None) -> Tensor:
    """softmax(q / temperature); a temperature of 0 is greedy."""
    if check_number("temperature", temperature, 0) == 0:
        return greedy(q, allowed)
    q, candidates, _ = _candidates(q, allowed)
    return softmax_among(q, candidates, q.new_tensor(temperature), relative=False)


def greedy_among(q: Tensor, allowed: Tensor, *, lowest: bool) -> Tensor:
    best = allowed & rules.tied(q, torch.where(allowed, q, -torch.inf).amax(-1, keepdim=True))
    return _normalised(best & (best.cumsum(-1) == 1) if lowest else best)


def softmax_among(q: Tensor, allowed: Tensor, temperature: Tensor, *, relative: bool) -> Tensor:
    top = torch.where(allowed, q, -torch.inf).amax(-1, keepdim=True)
    bottom = torch.where(allowed, q, torch.inf).amin(-1, keepdim=True)
    scale = rules.softmax_scale(top, bottom, temperature, torch.tensor(relative, device=q.device))
    return _normalised(torch.where(allowed, rules.softmax_weight(q, top, scale), 0.0))


def state_values(policy: Tensor, q: Tensor) -> Tensor:
    """The sum of pi Q. An action that is never taken may have any Q, NaN included."""
    return torch.where(policy > 0, policy * q, 0.0).sum(-1)


def as_table(policy: Any, env: Spaces, name: str = "policy") -> Tensor:
    """[S, A] from a table, an action for each state, "uniform", one of the environment's names, or a file."""
    size = len(env.states), len(env.actions)
    if isinstance(policy, str) and policy == "uniform":
        return uniform(env.allowed)
    if isinstance(policy, str) and policy in env.policies:
        return env.policies[policy]
    if isinstance(policy, str) and policy == "optimal":
        from torchmc.exact import solve

        return solve(env).policy  # type: ignore[arg-type]
    if isinstance(policy, str | Path) and not Path(policy).exists():
        names = ", ".join(["uniform", "optimal", *env.policies])
        raise InputError(f"{name} is {str(policy)!r}, which is no file and none of: {names}.")
    if isinstance(policy, str | Path) or hasattr(policy, "columns") or hasattr(policy, "on"):
        from torchmc.saved import Policy

        return Policy.of(policy).on(env.states, env.actions)
    table = as_floats(name, policy)
    if table.shape == size[:1]:
        table = (table[:, None] == torch.arange(size[1])).double()
    return shaped(name, table[0] if table.shape == (1, *size) else table, size, "[S, A]")


def checked(policy: Any, env: Spaces, name: str = "policy") -> Tensor:
    """As `as_table`, with every row a distribution over the allowed actions. A terminal state's may be all zeros."""
    table = np.ascontiguousarray(as_table(policy, env, name).numpy())
    allowed = env.allowed.numpy()
    if _largest_error(table, allowed) <= 1e-14:
        return torch.from_numpy(table)
    return check_rows(torch.from_numpy(table), torch.arange(len(table)), env, name)


@kernel
def _largest_error(table: Any, allowed: Any) -> float:
    """Of any row's sum, or infinity if an entry is out of place: one quick pass, since usually all is well."""
    error, valid = 0.0, True
    for state in range(len(table)):
        total = 0.0
        for action in range(table.shape[1]):
            total += table[state, action]
            valid &= (table[state, action] >= 0) & (allowed[state, action] | (table[state, action] == 0))
        error = max(error, abs(total - 1))
    return error if valid else np.inf


def check_rows(rows: Tensor, state: Tensor, env: Spaces, name: str) -> Tensor:
    """The rows [n, A] of the given states, normalised."""
    allowed = env.allowed[state]
    unused = env.terminal[state] & ~(((rows * allowed).sum(1) - 1).abs() <= SUM_TOLERANCE)
    rows = torch.where(unused[:, None], uniform(allowed), rows)
    for bad, remedy in (~(rows >= 0), "Use 0 to 1."), ((rows > 0) & ~allowed, "That action is not allowed there."):
        if (at := first_true(bad)) is not None:
            raise InputError(
                f"In state {env.states[state[at[0]]]} the {name} gives action {env.actions[at[1]]} "
                f"a probability of {rows[tuple(at)]:.6g}. {remedy}"
            )
    total = rows.sum(1, keepdim=True)
    if (at := first_true(~((total - 1).abs() <= SUM_TOLERANCE))) is not None:
        raise InputError(
            f"In state {env.states[state[at[0]]]} the {name}'s probabilities sum to {total[at[0], 0]:.10g}. "
            "Give every state probabilities that sum to 1."
        )
    return rows / total


def check_coverage(target: Tensor, behavior: Tensor, env: Spaces, state: Tensor | None = None) -> None:
    """Refuse a behaviour that never takes an action of the target. The rows are all states, or those given."""
    if behavior.numpy().min() >= 2.0**-31:
        return
    state = torch.arange(len(target)) if state is None else state
    # The sampler never draws a probability under 2**-32; that only matters where the target's is not tiny too.
    uncovered = ((target > 0) & (behavior == 0)) | ((target > 1e-7) & (behavior < 2.0**-31))
    if (at := first_true(uncovered & ~env.terminal[state, None])) is not None:
        raise InputError(
            f"In state {env.states[state[at[0]]]} the target policy takes action {env.actions[at[1]]} with "
            f"probability {target[tuple(at)]:.3g}, but the behavior policy never does (or too seldom to draw), so "
            "importance sampling would be biased. Use a behavior that covers the target, such as an epsilon-greedy "
            "one with epsilon > 0."
        )


def _normalised(weight: Tensor) -> Tensor:
    weight = weight.double()
    return weight / weight.sum(-1, keepdim=True)


def _candidates(q: Any, allowed: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Q made finite, the actions that may be chosen by it, and the actions that are allowed."""
    q = q.double() if isinstance(q, Tensor) else as_floats("q", q)
    mask = torch.as_tensor(True if allowed is None else allowed, dtype=torch.bool, device=q.device)
    if q.ndim == 0 or mask.shape != q.shape[q.ndim - mask.ndim :]:
        raise InputError(f"q has shape {list(q.shape)} and allowed {list(mask.shape)}; both end in an axis of actions.")
    mask = mask.expand(q.shape)
    if (at := first_true(~mask.any(-1))) is not None:
        raise InputError(f"allowed leaves row {at} with no action. Allow at least one in every state.")
    known = mask & ~q.isnan()
    return q.nan_to_num(0.0), torch.where(known.any(-1, keepdim=True), known, mask), mask
