"""From a tape of steps to sums of samples, for Numba's kernels. An option that is None is compiled away."""

from typing import Any

from torchmc.compiled import index, inline
from torchmc.engines.numba_steps import compiled_rules
from torchmc.engines.records import COUNT, TOTAL, WEIGHT
from torchmc.estimators import NO_CLIP
from torchmc.instructions import prefetch

PAIRS_IN_CACHE = 2**14


@inline
def first_time(seen: Any, item: Any, lane: Any) -> Any:
    """Whether the lane meets the item for the first time. Whoever calls this clears `seen` afterwards."""
    before, bit = seen[item], index(1) << index(lane)
    seen[item] = before | bit
    return (before & bit) == index(0)


@inline
def _add_step(
    tape: Any, i: Any, later: float, weight: float, how: Any, ratio: Any, offset: Any, plane: Any
) -> tuple[float, float]:
    """Add a step's N, D and 1 to its sums. Takes u + c N of the step after and its own D, and hands both back.

    `how` is (gamma, the estimator, the sums). `ratio` is None on-policy. `offset` is u, and None if the estimator
    neither bootstraps nor clips. `plane` is the number of pairs in a table of sums, or None if there is only one.
    """
    gamma, estimator, sums = how
    pair = tape.step[i].pair
    slot = index(3) * (index(pair) if plane is None else pair + index(plane) * tape.step[i].plane)
    total = compiled_rules.sample(tape.reward[i], 1.0 if ratio is None else weight, later, gamma)
    if ratio is None:
        sums[slot + index(TOTAL)] += total
        sums[slot + index(COUNT)] += 1.0
        return total, weight
    rho = ratio[pair]
    sums[slot + index(TOTAL)] += total
    sums[slot + index(WEIGHT)] += weight
    sums[slot + index(COUNT)] += 1.0
    c, u = rho, -0.0  # adding -0.0 compiles to nothing
    if offset is not None:
        c = compiled_rules.trace(rho, estimator.clip)
        u = offset[pair] if estimator.bootstraps else 0.0
    return compiled_rules.hand_back(total, weight, rho, c, u, estimator.d0, estimator.d1)


@inline
def walk_back(lanes: Any, tape: Any, i: Any, how: Any, ratio: Any, offset: Any, plane: Any, large: bool) -> float:
    """`_add_step` for each of the first i steps, from the last. Gives the sum of their rewards."""
    earned = 0.0
    while i:
        i -= index(1)
        if large and i > index(24):
            prefetch(how[2], index(3) * tape.step[i - index(24)].pair)
            if ratio is not None:
                prefetch(ratio, tape.step[i - index(24)].pair)
        lane = tape.step[i].lane
        earned += tape.reward[i]
        later, weight = _add_step(tape, i, lanes.later[lane], lanes.weight[lane], how, ratio, offset, plane)
        lanes.later[lane] = later
        if ratio is not None:
            lanes.weight[lane] = weight
    return earned


@inline
def is_plain(estimator: Any) -> bool:
    return estimator.clip >= NO_CLIP and not estimator.bootstraps
