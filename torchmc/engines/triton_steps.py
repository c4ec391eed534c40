"""The pieces that Triton's kernels are made of. A program is one warp, a lane plays one episode, and the tape is
time-major, so a warp's reads and writes of it are contiguous.

`tables` is (first_cell, cells, rewards, start_cells, allowed). Numbers come in float64 tensors, because a Python
float would arrive as float32.
"""

import triton
import triton.language as tl
from triton.language import tensor

from torchmc import rules
from torchmc.engines import records


@triton.jit
def _where(condition: tensor, yes: tensor, no: tensor) -> tensor:
    return tl.where(condition, yes, no)


@triton.jit
def _exp(x: tensor) -> tensor:
    return tl.exp(x)


compiled_rules = rules.bind(triton.jit, where=_where, exp=_exp, tl=tl, Any=tensor)  # the interpreter looks for `tl`
LANES = tl.constexpr(32)
EACH_ROUND = tl.constexpr(records.EACH_ROUND)
IN_TURN = tl.constexpr(records.IN_TURN)


@triton.jit
def _half(cells: tensor, spot: tensor, live: tensor) -> tensor:
    cell, coin = compiled_rules.alias_cell(spot)
    return 2 * cell + (coin > tl.load(cells + 8 * cell, live, 0)).to(tl.int64)


@triton.jit
def begin_episodes(
    tables: tensor, starts: tensor, key: tensor, episode: tensor, round_begin: tensor, live: tensor, ORDER: tl.constexpr
) -> tensor:
    """The episodes' random keys, and their start states or pairs."""
    stream = compiled_rules.child(key, episode)
    drawer = stream
    if ORDER == EACH_ROUND:
        drawer = compiled_rules.child(key, episode * 0 + round_begin)
    draw, _ = compiled_rules.draws(drawer, compiled_rules.salt(tl.full([], -1, tl.int64)))
    spot = compiled_rules.alias_spot(draw * 0, starts, draw)
    if ORDER == IN_TURN:
        spot = (episode % starts) << 31
    return stream, tl.load(tables[3] + 4 * _half(tables[3], spot, live) + 1, live, 0)


@triton.jit
def land(tables: tensor, pair: tensor, draw: tensor, live: tensor) -> tensor:
    """The half of an alias cell that a pair's draw picks, and the next state there."""
    first = tl.load(tables[0] + pair, live, 0).to(tl.int64)
    spot = compiled_rules.alias_spot(first, tl.load(tables[0] + pair + 1, live, 0) - first, draw)
    half = _half(tables[1], spot, live)
    return half, tl.load(tables[1] + 4 * half + 1, live, 0)


@triton.jit
def first_time(seen: tensor, item: tensor, live: tensor) -> tensor:
    """Whether a lane meets the item for the first time. `seen` points at each lane's own bits."""
    word, bit = seen + (item >> 5) * LANES, 1 << (item & 31)
    bits = tl.load(word, live, 0)
    tl.store(word, bits | bit, live)
    return (bits & bit) == 0


@triton.jit
def forget(seen: tensor, item: tensor, live: tensor) -> None:
    tl.store(seen + (item >> 5) * LANES, 0, live)


@triton.jit
def write_step(tape: tensor, t: tensor, pair: tensor, half: tensor, flags: tensor, live: tensor) -> None:
    """One word a step: the half, then the pair, then two flags. `tape` points at each lane's own column."""
    tl.store(tape + t * LANES, (half << 32) | (pair.to(tl.int64) << 2) | flags.to(tl.int64), live)


@triton.jit
def read_step(tables: tensor, tape: tensor, t: tensor, live: tensor) -> tensor:
    word = tl.load(tape + t * LANES, live, 0)
    return ((word & 0xFFFFFFFF) >> 2).to(tl.int32), tl.load(tables[2] + 2 * (word >> 32) + 1, live, 0.0), word & 3


@triton.jit
def add_sample(slot: tensor, total: tensor, weight: tensor, counted: tensor) -> tensor:
    """Add N, D and 1. Gives the count as it was before."""
    # Atomics limit the speed, and a zero ratio makes many of them add nothing.
    tl.atomic_add(slot, total, counted & (total != 0), sem="relaxed")
    tl.atomic_add(slot + 1, weight, counted & (weight != 0), sem="relaxed")
    return tl.atomic_add(slot + 2, tl.full([LANES], 1, tl.float64), counted, sem="relaxed")


@triton.jit
def any_lane(flags: tensor) -> tensor:
    return tl.max(flags.to(tl.int32)) > 0
