"""Optimal values and policies."""

from collections.abc import Callable

import numpy as np
import torch

from torchmc.errors import InputError, check_count
from torchmc.exact.evaluation import (
    STATES_TO_FACTORISE,
    Solution,
    chain_values,
    check_model,
    krylov,
    solution,
    typical_size,
    warned,
)
from torchmc.exact.model import Rows, chain_of_actions, pair_rows
from torchmc.exact.sweeps import fill_one_hot, find_idle, improve, look_ahead, sweep_best
from torchmc.labels import listed
from torchmc.mdp import MDP, MOST_STEPS

Watcher = Callable[[Solution], None]

_MOST_IMPROVEMENTS = 10_000
_SWEEPS = 30  # between evaluations
_MOST_SWEEPS = 1_000_000


def solve(mdp: MDP, *, horizon: int | None = None) -> Solution:
    """The optimal values and a deterministic optimal policy, with no limit on the steps or within `horizon`."""
    if horizon is None:
        return warned(mdp, _iterate_policies(check_model(mdp), sweeps=_SWEEPS))
    rows, v = check_model(mdp).derived(pair_rows), np.zeros(mdp.shape[0])
    for _ in range(check_count("horizon", horizon, high=MOST_STEPS)):
        q = np.where(mdp.allowed.numpy(), look_ahead(rows, v, mdp.gamma).reshape(mdp.shape), -np.inf)
        later, v = v, q.max(1)
    return solution(mdp, v, later, torch.from_numpy(_one_hot(mdp, q.argmax(1))), horizon)


def policy_iteration(mdp: MDP, *, watch: Watcher | None = None) -> Solution:
    """Evaluate exactly, improve greedily, and repeat until nothing changes. `watch` is shown every iterate."""
    return warned(mdp, _iterate_policies(check_model(mdp), sweeps=0, watch=watch))


def value_iteration(mdp: MDP, *, watch: Watcher | None = None) -> Solution:
    """Sweep V <- max_a E[r + gamma V'] in place until it settles. `watch` is shown every iterate.

    V starts at 0, or at gamma 1 from the values of a policy that ends: from 0 it can settle on a wrong answer.
    """
    rows = check_model(mdp).derived(pair_rows)
    action, hopeless = _first_policy(mdp)
    v = np.zeros(len(action))
    if mdp.gamma == 1:
        _iterate_policies(mdp, sweeps=_SWEEPS)  # refuses a model whose values grow without bound
        v = np.where(hopeless, -np.inf, chain_values(chain_of_actions(rows, action), 1.0))
    for sweep in range(_MOST_SWEEPS):
        before = v[~hopeless]
        sweep_best(rows, mdp.allowed.numpy(), v, mdp.gamma, action, 0.0, sweep, sweep + 1)
        if watch:
            watch(_iterate(mdp, v, action))
        if (np.abs(v[~hopeless] - before) <= 1e-14 * (np.abs(before) + typical_size(before))).all():
            return warned(mdp, _iterate(mdp, v, action))
    raise InputError(f"Value iteration has not settled after {_MOST_SWEEPS:,} sweeps. Use policy iteration.")


def _iterate_policies(mdp: MDP, sweeps: int, watch: Watcher | None = None) -> Solution:
    """Policy iteration, with up to `sweeps` sweeps of value iteration before each evaluation to get there sooner."""
    rows = mdp.derived(pair_rows)
    allowed = mdp.allowed.numpy()
    action, hopeless = _first_policy(mdp)
    v, noise = np.zeros(len(action)), 0.0
    if sweeps and mdp.gamma < 1 and len(v) > STATES_TO_FACTORISE:
        v, sweeps = _approach(mdp, action)
    for improvement in range(_MOST_IMPROVEMENTS):
        if improvement or mdp.gamma < 1:  # at gamma 1, sweeps are safe only from a policy's own values
            settled = sweep_best(rows, allowed, v, mdp.gamma, action, noise, 0, sweeps)
            if settled and mdp.gamma < 1:
                return _iterate(mdp, v, action)
        v = chain_values(chain_of_actions(rows, action), mdp.gamma, v)
        _refuse_unbounded(mdp, np.isnan(v) & ~hopeless)
        if watch:
            watch(_iterate(mdp, v, action))
        v[hopeless] = -np.inf
        # If policies are still changing this late, rounding may be what changes them.
        noise = 1e-12 * (typical_size(v) if improvement < 100 else np.abs(v[~hopeless]).max())
        if not improve(rows, allowed, v, mdp.gamma, action, noise):
            return _iterate(mdp, v, action)
    raise InputError(f"Policy iteration has not settled after {_MOST_IMPROVEMENTS:,} improvements. Use a lower gamma.")


def _approach(mdp: MDP, action: np.ndarray) -> tuple[np.ndarray, int]:
    """Policy iteration with rough evaluations, while they work. Gives V, and how many sweeps should follow."""
    rows, v = mdp.derived(pair_rows), np.zeros(len(action))
    for sweep in range(20):
        if improve(rows, mdp.allowed.numpy(), v, mdp.gamma, action, 0.0) < 10 and sweep:
            return v, 0
        if (rough := krylov(chain_of_actions(rows, action), v, mdp.gamma, 3e-2)) is None:
            break
        v = rough
    return v, _SWEEPS


def _first_policy(mdp: MDP) -> tuple[np.ndarray, np.ndarray]:
    """Actions under which every state has a value, except the states marked, which have none under any policy."""
    rows, allowed = mdp.derived(pair_rows), mdp.allowed.numpy()
    (states, actions), first_allowed = mdp.shape, allowed.argmax(1)
    if mdp.gamma < 1:
        return first_allowed, np.zeros(states, bool)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import dijkstra

    idle = np.zeros(states, np.int64)
    find_idle(rows, allowed, idle)
    moves, hopeless = rows.matrix(states), np.zeros(states, bool)
    pair = rows.row_of_entries()
    exit_node = states + states * actions
    while True:
        # The likeliest paths to an exit, walked backwards through nodes for the states, the pairs and the exit.
        safe = allowed.ravel() & (moves @ hopeless == 0)
        usable = np.flatnonzero(safe)
        ending = np.flatnonzero(safe & (rows.ends > 0))
        resting = np.flatnonzero(idle >= 0)
        edges = [
            (rows.next_state, states + pair, rows.prob),
            (states + usable, usable // actions, np.ones(len(usable))),
            (np.full(len(ending), exit_node), states + ending, rows.ends[ending]),
            (np.full(len(resting), exit_node), resting, np.ones(len(resting))),
        ]
        source, target, prob = map(np.concatenate, zip(*edges))
        graph = coo_array((prob, (source.astype(np.int32), target.astype(np.int32))), (exit_node + 1,) * 2).tocsr()
        graph.data = 1 - np.log(graph.data)
        via = dijkstra(graph, indices=exit_node, return_predecessors=True)[1][:states]
        if ((via < 0) == hopeless).all():
            break
        hopeless = via < 0
    if hopeless.any():
        _refuse_unbounded(mdp, hopeless & _paid_in_a_loop(rows, mdp.shape))
    return np.where(idle >= 0, idle, np.where(hopeless, first_allowed, (via - states) % actions)), hopeless


def _paid_in_a_loop(rows: Rows, shape: tuple[int, int]) -> np.ndarray:
    """[S] bool: the states with an action that pays, and after which the state can always be reached again."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    pair = rows.row_of_entries()
    state = (pair // shape[1]).astype(np.int32)
    graph = coo_array((rows.prob, (state, rows.next_state.view(np.int32))), (shape[0], shape[0]))
    group = connected_components(graph, connection="strong")[1]
    leaves = np.bincount(pair, group[state] != group[rows.next_state], len(rows.reward)) > 0
    return ((rows.reward > 0) & (rows.ends == 0) & ~leaves).reshape(shape).any(1)


def _refuse_unbounded(mdp: MDP, states: np.ndarray) -> None:
    if states.any():
        raise InputError(
            f"From states {listed(mdp.states, np.flatnonzero(states).tolist())} a policy can go on earning for ever, "
            "so at gamma 1 there is no optimum. Use a gamma below 1, or a horizon."
        )


def _one_hot(mdp: MDP, action: np.ndarray) -> np.ndarray:
    policy = np.zeros(mdp.shape)
    fill_one_hot(action, policy)
    return policy


def _iterate(mdp: MDP, v: np.ndarray, action: np.ndarray) -> Solution:
    v = v.copy() if mdp.gamma < 1 else np.where(np.isfinite(v), v, np.nan)
    return solution(mdp, v, v, torch.from_numpy(_one_hot(mdp, action)))
