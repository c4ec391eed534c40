"""Operations on episodes laid end to end: [N] steps, cut into B episodes by their lengths."""

import torch
from torch import Tensor


def episode_of(length: Tensor) -> Tensor:
    """[N]: each step's episode."""
    return torch.repeat_interleave(length)


def first_steps(length: Tensor) -> Tensor:
    return length.cumsum(0) - length


def last_steps(length: Tensor) -> Tensor:
    return length.cumsum(0) - 1


def following(values: Tensor, last: Tensor, at_end: Tensor | float) -> Tensor:
    """Each step's next value, and `at_end` for the steps listed in `last`."""
    shifted = values.roll(-1)
    shifted[last] = at_end
    return shifted


def scan_back(a: Tensor, b: Tensor, longest: int) -> Tensor:
    """x_t = b_t + a_t x_(t+1), where a is 0 at each episode's last step.

    By doubling: after a pass with stride k, each step has summed the next 2k. It divides by nothing, so it is right
    for any discount and any length.
    """
    stride = 1
    a, x = a.clone(), b.clone()
    while stride < longest:
        near, far = slice(None, -stride), slice(stride, None)
        x[near] = x[near] + _times(a[near], x[far])
        stride *= 2
        if stride < longest:
            a[near] = _times(a[near], a[far])
    return x


def returns(reward: Tensor, length: Tensor, gamma: float) -> Tensor:
    """[N]: G_t = r_t + gamma G_(t+1), within each episode."""
    discount = torch.full_like(reward, gamma)
    discount[last_steps(length)] = 0
    return scan_back(discount, reward, int(length.max()))


def first_visits(episode: Tensor, item: Tensor, items: int) -> Tensor:
    """[N] bool: whether a step is the first of its episode to have this state, or this pair."""
    key, order = (episode * items + item).sort(stable=True)
    first = torch.empty_like(key, dtype=torch.bool)
    first[order] = torch.diff(key, prepend=key[:1] - 1) != 0
    return first


def _times(a: Tensor, b: Tensor) -> Tensor:
    """0 x inf is 0 here: an overflow beyond a zero ratio, or in the next episode, must not reach this step."""
    return (a * b).nan_to_num_(0.0, torch.inf, -torch.inf)
