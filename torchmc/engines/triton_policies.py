"""A lane works out its state's policy from Q when it needs it, so nothing is kept up to date but Q itself.

`model` is (the run's Q, allowed, the fixed behaviour).
"""

import triton
import triton.language as tl
from triton.language import tensor

from torchmc.engines import records
from torchmc.engines.triton_steps import LANES, compiled_rules

GREEDY = tl.constexpr(records.GREEDY)
SOFTMAX = tl.constexpr(records.SOFTMAX)


@triton.jit
def _entry(model: tensor, pair: tensor, live: tensor) -> tensor:
    return tl.load(model[0] + pair, live, 0.0), tl.load(model[1] + pair, live, 0) != 0


@triton.jit
def _weight(model: tensor, pair: tensor, live: tensor, top: tensor, scale: tensor, KIND: tl.constexpr) -> tensor:
    value, allowed = _entry(model, pair, live)
    if KIND == GREEDY:
        weight = compiled_rules.tied(value, top).to(tl.float64)
    elif KIND == SOFTMAX:
        weight = compiled_rules.softmax_weight(tl.where(allowed, value, top), top, scale)
    else:
        weight = tl.load(model[2] + pair, live, 0.0)
    return tl.where(allowed, weight, 0.0)


@triton.jit
def policy(
    model: tensor, row: tensor, live: tensor, temperature: tensor, epsilon: tensor, draw: tensor, asked: tensor,
    KIND: tl.constexpr, RELATIVE: tl.constexpr, LOWEST: tl.constexpr, ACTIONS: tl.constexpr,
) -> tensor:  # fmt: skip
    """For the state whose pairs begin at `row`: the pair that the draw picks, the probability of the pair `asked`,
    and the state's value. The compiler drops whichever of them a caller ignores."""
    zero = tl.zeros([LANES], tl.float64)
    top = zero - float("inf")
    bottom = zero + float("inf")
    choices = zero
    total = zero
    for action in range(ACTIONS):
        value, allowed = _entry(model, row + action, live)
        top = tl.where(allowed & (value > top), value, top)
        bottom = tl.where(allowed & (value < bottom), value, bottom)
        choices += allowed.to(tl.float64)
    top, bottom = tl.where(live, top, 0.0), tl.where(live, bottom, 0.0)
    scale = compiled_rules.softmax_scale(top, bottom, temperature, tl.full([LANES], RELATIVE, tl.int1))
    for action in range(ACTIONS):
        total += _weight(model, row + action, live, top, scale, KIND)
    if LOWEST and KIND == GREEDY:
        total = zero + 1
    share = 1 / tl.where(live, total, 1.0)
    even = 1 / tl.where(live, choices, 1.0)
    explores = compiled_rules.explores(draw, compiled_rules.limit(epsilon).to(tl.int64) - 1)
    rank = compiled_rules.uniform_choice(draw, choices.to(tl.int64))
    pair, chance, mean, running, given = row, zero, zero, zero, zero
    for action in range(ACTIONS):
        value, allowed = _entry(model, row + action, live)
        core = _weight(model, row + action, live, top, scale, KIND) * share
        uniform = tl.where(allowed, even, 0.0)
        if LOWEST and KIND == GREEDY:
            core = tl.where(given > 0, 0.0, core)
            given += core
        running, rank = running + core, rank - allowed.to(tl.int64)
        pair += tl.where(explores, rank >= 0, compiled_rules.limit(running).to(tl.int64) - 1 < draw).to(tl.int32)
        prob = compiled_rules.mix(core, uniform, epsilon)
        chance = tl.where(row + action == asked, prob, chance)
        mean = mean + prob * value
    return pair, chance, mean
