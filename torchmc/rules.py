"""The arithmetic that every engine shares.

Each rule runs unchanged on torch tensors, under `numba.njit` and under `triton.jit`. So a rule uses only operators,
literals, other rules and the primitives below, which `bind` swaps for an engine's own. A rule's arguments are
annotated `Any`, since each engine passes its own kind of number.
"""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch

where: Any = torch.where
exp: Any = torch.exp
_RULES: list[Callable] = []


def rule(function: Callable) -> Callable:
    _RULES.append(function)
    return function


def bind(compile_rule: Callable, **primitives: Any) -> Any:
    """A module of every rule, compiled so that it calls the given primitives and the other compiled rules."""
    module = ModuleType(__name__)
    scope = vars(module)
    scope.update(primitives)
    for function in _RULES:
        scope[function.__name__] = compile_rule(FunctionType(function.__code__, scope))
    return module


# Random numbers: a function of (seed, run, episode, step), on signed 64-bit integers.


@rule
def scramble(x: Any) -> Any:
    """SplitMix64's finaliser; the masks make the shifts logical."""
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * -4658895280553007687
    x = (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * -7723592293110705685
    return x ^ ((x >> 31) & 0x1FFFFFFFF)


@rule
def child(key: Any, number: Any) -> Any:
    """The key of a seed's run, or of a run's episode."""
    return scramble(key ^ (number * -7046029254386353131))


@rule
def salt(step: Any) -> Any:
    """An odd number that looks random, and is the same in every episode. Step -1 draws the start."""
    return scramble(step + 2) | 1


@rule
def draws(key: Any, salt: Any) -> Any:
    """An episode's two draws in [0, 2**31) at the step with this salt: for the action, and for the outcome.

    Each is the top of the key times an odd number. So the 2**64 keys give the points of a lattice with a random
    generator, which averages any function of an episode's draws as well as that many independent points would. The
    last factor is Steele and Vigna's (2022) multiplier 0xF1357AEA2E62A9C5, whose planar lattice is known to be even.
    """
    word = key * salt
    return (word >> 33) & 0x7FFFFFFF, ((word * -1065810590584100411) >> 33) & 0x7FFFFFFF


@rule
def explores(draw: Any, epsilon_limit: Any) -> Any:
    """Whether a step explores. Multiplying by 2**31 / phi spreads the draws that do evenly over all draws."""
    return ((draw * 1327217885) & 0x7FFFFFFF) <= epsilon_limit


@rule
def limit(share: Any) -> Any:
    """The largest draw within a cumulative probability, once cut to an integer and less 1.

    A choice is the number of limits under the draw, so a choice of probability 0 owns no draw.
    """
    return share * 2147483648.0 + 0.5


@rule
def uniform_choice(draw: Any, choices: Any) -> Any:
    """Which of its allowed actions, counted from 0, an exploring step takes."""
    return (draw * choices) >> 31


@rule
def alias_spot(first: Any, cells: Any, draw: Any) -> Any:
    """Where a draw falls among the `cells` cells of an alias table from `first`, in 2**-31ths of a cell."""
    return (first << 31) + draw * cells


@rule
def alias_cell(spot: Any) -> Any:
    """A spot's cell, and a second draw that picks one of its two halves."""
    return spot >> 31, spot & 0x7FFFFFFF


# Policies.


@rule
def tied(q: Any, top: Any) -> Any:
    """Whether q is as good as the best. The tolerance keeps rounding, which differs by engine, from deciding."""
    return (top - q) * 1e10 <= where(top < 0, -top, top)


@rule
def softmax_scale(top: Any, bottom: Any, temperature: Any, relative: Any) -> Any:
    """The temperature in Q's units. A relative one is a share of the state's range, or uniform with no range."""
    return where(relative, where(tied(bottom, top), 1e300, temperature * (top - bottom)), temperature)


@rule
def softmax_weight(q: Any, top: Any, scale: Any) -> Any:
    return exp((q - top) / scale)


@rule
def mix(core: Any, uniform: Any, epsilon: Any) -> Any:
    return (1 - epsilon) * core + epsilon * uniform


@rule
def ratio(target: Any, behavior: Any) -> Any:
    """pi / b. Where b is 0 so is pi, since coverage is checked first."""
    return target / where(behavior > 0, behavior, behavior + 1)


# Estimators and updates. `estimators.py` explains the coefficients.


@rule
def trace(rho: Any, clip: Any) -> Any:
    """The coefficient c."""
    return where(rho < clip, rho, clip)


@rule
def correction(c: Any, v: Any, q: Any) -> Any:
    """The coefficient u of the estimators that lean on a table."""
    return v - c * q


@rule
def sample(reward: Any, weight: Any, later: Any, gamma: Any) -> Any:
    """A step's N, from its D and the next step's u + c N."""
    return reward * weight + gamma * later


@rule
def hand_back(total: Any, weight: Any, rho: Any, c: Any, u: Any, d0: Any, d1: Any) -> Any:
    """From a step's N and D: its u + c N, and the D of the step before."""
    return u + c * total, d0 + d1 * rho * weight


@rule
def update(q: Any, past: Any, total: Any, weight: Any, rate: Any, gain: Any) -> Any:
    """A pair's Q and accumulated weight after a round that gave it a positive weight.

    With a rate, Q blends with the round's average. Without, it is the mean of all rounds, each counted `gain` times.
    """
    past = past + gain * weight
    return q + where(rate > 0, rate, gain * weight / past) * (total / weight - q), past
