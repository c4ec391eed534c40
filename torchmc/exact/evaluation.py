"""A policy's exact values."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import policies
from torchmc.errors import EstimateWarning, InputError, check_count
from torchmc.exact.model import Rows, chain, pair_rows
from torchmc.exact.sweeps import look_ahead, sweep_chain
from torchmc.labels import listed
from torchmc.mdp import MDP, MOST_STEPS

_SWEEP_ENTRIES = 200_000  # as long as a sparse factorisation takes to set up
_REFINEMENTS, _KRYLOV_STEPS = 6, 150
STATES_TO_FACTORISE = 1500


@dataclass(frozen=True, eq=False)
class Solution:
    """At gamma 1, a state from which rewards may go on for ever has no value: NaN."""

    v: Tensor  # [S]
    q: Tensor  # [S, A], NaN where the action is not allowed
    policy: Tensor  # [S, A]; under a horizon, the optimal policy is that of the first step
    value: float  # the mean of v over the start distribution
    horizon: int | None = None

    @property
    def endless(self) -> list[int]:
        """The states without a value."""
        return self.v.isnan().nonzero().ravel().tolist()


def evaluate(mdp: MDP, policy: Any, *, horizon: int | None = None) -> Solution:
    """The expected return of a policy: with no limit on the steps, or within `horizon` of them."""
    table = policies.checked(policy, check_model(mdp))
    if horizon is None:
        v = later = values(mdp, table.numpy())
    else:
        steps = chain(mdp.derived(pair_rows), table.numpy())
        v = np.zeros(len(table))
        for _ in range(check_count("horizon", horizon, high=MOST_STEPS)):
            later, v = v, look_ahead(steps, v, mdp.gamma)
    return warned(mdp, solution(mdp, v, later, table, horizon))


def values(mdp: MDP, policy: np.ndarray) -> np.ndarray:
    """[S], for a policy that is known to be valid."""
    return chain_values(chain(mdp.derived(pair_rows), policy), mdp.gamma)


def chain_values(steps: Rows, gamma: float, guess: np.ndarray | None = None) -> np.ndarray:
    v = np.zeros(len(steps.reward)) if guess is None else np.where(np.isfinite(guess), guess, 0)
    if gamma < 1:
        return _solve(steps, v, gamma)
    trapped, endless = _never_ending(steps)
    outside = trapped | endless
    steps.prob[np.repeat(outside, np.diff(steps.first))] = steps.reward[outside] = v[outside] = 0
    return np.where(endless, np.nan, _solve(steps, v, 1.0))


def start_value(mdp: MDP, v: np.ndarray) -> float:
    """A state that is no start may have no value."""
    start = mdp.start.numpy()
    return float(np.add.reduce(start * (v if mdp.gamma < 1 else np.where(start > 0, v, 0))))


def solution(mdp: MDP, v: np.ndarray, later: np.ndarray, policy: Tensor, horizon: int | None = None) -> Solution:
    """`later` is the value of the next state, which under a horizon has one step fewer to go."""
    q = np.where(mdp.allowed.numpy(), look_ahead(mdp.derived(pair_rows), later, mdp.gamma).reshape(mdp.shape), np.nan)
    return Solution(torch.from_numpy(v), torch.from_numpy(q), policy, start_value(mdp, v), horizon)


def warned(mdp: MDP, found: Solution) -> Solution:
    if mdp.gamma == 1 and (endless := found.endless):
        warnings.warn(
            f"Episodes from states {listed(mdp.states, endless)} may never end, so at gamma 1 they have no value "
            "(NaN). Use a gamma below 1, or a horizon.",
            EstimateWarning,
            stacklevel=3,
        )
    return found


def check_model(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        raise InputError(f"Exact values need an MDP's tables, which a {type(mdp).__name__} does not have.")
    return mdp


def _never_ending(steps: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The states of the classes that the chain never leaves, and the states that can reach one that pays."""
    from scipy.sparse.csgraph import connected_components, dijkstra

    graph = steps.matrix(len(steps.reward)).copy()
    graph.sum_duplicates()
    count, group = connected_components(graph, connection="strong")
    source = np.repeat(group, np.diff(steps.first))
    leaks = np.zeros(count, bool)
    leaks[source[source != group[steps.next_state]]] = leaks[group[steps.ends > 0]] = True
    trapped = ~leaks[group]
    paying = np.flatnonzero(trapped & (steps.reward != 0))
    if not len(paying):
        return trapped, np.zeros_like(trapped)
    return trapped, np.isfinite(dijkstra(graph.T, indices=paying, min_only=True, unweighted=True))


def krylov(
    steps: Rows, v: np.ndarray, gamma: float, shrink: float, most_steps: int = _KRYLOV_STEPS
) -> np.ndarray | None:
    """Shrink the residual by a factor, or with 0 down to rounding. None if the steps make too little way.

    The system is that of a Gauss-Seidel sweep, which takes about half the steps of the Bellman equation's own.
    """
    from scipy.sparse import linalg

    def moved(rows: Rows, x: np.ndarray) -> np.ndarray:
        """How far a sweep lowers x."""
        swept = x.copy()
        sweep_chain(rows, swept, gamma, 1)
        return np.subtract(x, swept, out=swept)

    unpaid = steps._replace(reward=np.zeros_like(v))
    system = linalg.LinearOperator((len(v), len(v)), partial(moved, unpaid), dtype=float)
    for _ in range(_REFINEMENTS):
        residual, typical = -moved(steps, v), 0.0 if shrink else typical_size(v)
        if (np.abs(residual) <= 1e-13 * (np.abs(v) + typical)).all():
            return v
        # A state whose value is huge has only rounding left in its residual, and that would drown the others'.
        residual[np.abs(residual) <= 1e-15 * np.abs(v)] = 0
        size = np.abs(residual).max()
        with np.errstate(all="ignore"):  # the residual is scaled because SciPy's tests for breakdown are absolute
            precision = max(shrink, 1e-14 * typical / size, 1e-14)
            step, status = linalg.bicgstab(system, residual / size, rtol=precision, maxiter=most_steps)
        if status > 0:
            break
        if status < 0:  # a breakdown, as from a residual in only a few states. Sweeps spread it.
            v = v.copy()
            sweep_chain(steps, v, gamma, 10)
        elif shrink:
            return v + size * step
        else:
            v = v + size * step
    return v if np.abs(moved(steps, v)).max() <= 1e-13 * np.abs(v).max() else None


def typical_size(v: np.ndarray) -> float:
    """Of the finite values, unswayed by a few huge ones such as a penalty of -1e9."""
    sizes = np.abs(v[np.isfinite(v) & (v != 0)])
    return max(float(np.quantile(sizes, 0.25, method="lower")), 1e-15 * sizes.max()) if len(sizes) else 0.0


def _is_regular(steps: Rows) -> bool:
    """Whether factors will stay sparse: there is one way on from each state, or as on a grid, moves change a state's
    number in only a few ways."""
    moves = np.diff(steps.first)
    sample = moves[:5000]
    jumps = steps.next_state[: steps.first[len(sample)]] - np.repeat(np.arange(len(sample)), sample)
    return bool(moves.max() <= 1 or np.count_nonzero(np.bincount(jumps + len(sample))) < len(sample) / 4)


def _solve(steps: Rows, v: np.ndarray, gamma: float) -> np.ndarray:
    """v = r + gamma P v, by the cheapest method that works.

    Sweeps settle chains that end soon. Krylov steps settle those that mix fast, whose factors would be dense. A
    factorisation takes the rest: corridors and grids, whose factors stay sparse.
    """
    if sweep_chain(steps, v, gamma, max(4, _SWEEP_ENTRIES // (len(steps.prob) + len(v)))):
        return v
    regular = len(v) <= 200 or _is_regular(steps)
    if len(v) > STATES_TO_FACTORISE or not regular:
        settled = krylov(steps, v, gamma, 0.0, _KRYLOV_STEPS * (1 if regular else 20))
        if settled is not None:
            return settled
    from scipy.sparse import eye_array, linalg

    system = eye_array(len(v), format="csr") - steps._replace(prob=gamma * steps.prob).matrix(len(v))
    try:
        # The transpose is already in the form that SuperLU takes. Small factors are too sparse to repay its blocks.
        tuning = {"relax": 1, "panel_size": 1} if len(v) <= STATES_TO_FACTORISE else {}
        return linalg.splu(system.T, **tuning).solve(steps.reward, "T")
    except RuntimeError:
        raise InputError(
            "Episodes end too seldom for their values to be computed in float64. Use a gamma below 1, or a horizon."
        ) from None
