"""What the engines are given and give back. A pair is the number state * A + action.

The records are named tuples because Numba takes those as they are. A table typed `Any` is what `Choice.put` gives: a
NumPy array for Numba, and a tensor for the other engines.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchmc.estimators import Estimator

# How an episode's start is picked from `World.start_cells`.
EACH_EPISODE, EACH_ROUND, IN_TURN = range(3)
# What a behaviour policy does when it does not explore.
GREEDY, SOFTMAX, FIXED = range(3)
# The columns of a schedule.
EPSILON, TEMPERATURE, TARGET_EPSILON, TARGET_TEMPERATURE, RATE, GAIN = range(6)
SCHEDULE_COLUMNS = 6
# The columns of a table of sums: of N, of D, and of 1.
TOTAL, WEIGHT, COUNT = range(3)
# The columns of a run's totals over some episodes. The weight is that of a whole episode.
STEPS, CUTS, RETURNS, WEIGHTS, SQUARED_WEIGHTS = range(5)
TOTALS_COLUMNS = 5


class World(NamedTuple):
    """An MDP packed for sampling: see `sampler.py`."""

    first_cell: Any  # [S * A + 1] int32
    cells_each: int  # if every pair has equally many, else 0
    cells: Any  # [8 * cells] int32
    rewards: Any  # [4 * cells] float64: the same memory
    start_cells: Any  # as `cells`, holding states or pairs
    start_order: int
    starts_at_pairs: bool
    allowed: Any  # [S * A] bool
    states: int
    actions: int
    cap: int
    gamma: float


class Behavior(NamedTuple):
    """A fixed behaviour policy, and how the target differs from it."""

    limits: Any  # [S, padded A] int32
    ratio: Any  # [S * A] float64


class Batch(NamedTuple):
    """Row i is episodes [begin[i], end[i]) of the run whose random key is key[i]. Each is [rows] int64."""

    key: Any
    begin: Any
    end: Any


class Tally(NamedTuple):
    """Sums over a batch. With first visits, plane 0 has those that are the state's first too, and plane 1 the rest."""

    sums: Any  # [rows, planes, S * A, 3] float64
    cut_at: Any  # [rows, S] float64: episodes cut in each state
    steps: Any  # [rows] int64


class Played(NamedTuple):
    """Episodes laid end to end."""

    pair: Tensor  # [N]
    reward: Tensor  # [N] float64
    length: Tensor  # [B] int64
    final: Tensor  # [B] int64: the state where the episode was cut, or ~state where it terminated

    @classmethod
    def joined(cls, pieces: list["Played"]) -> "Played":
        return pieces[0] if len(pieces) == 1 else cls(*map(torch.cat, zip(*pieces)))


class Method(NamedTuple):
    """What the runs of one launch of control have in common."""

    estimator: Estimator
    behavior: int
    relative_temperature: bool
    on_policy: bool
    softmax_target: bool
    first_visit: bool
    lowest_ties: bool
    bootstrap_cuts: bool
    round_size: int
    uniform: Any  # [S * A] float64: the policy of exploring
    uniform_limits: Any  # [S * padded A] int32
    fixed: Any  # [S * A] float64 if the behaviour is FIXED, else one unused number


class Rounds(NamedTuple):
    """Episodes [begin, end) of every run, in rounds."""

    begin: int
    end: int
    schedule: Any  # [settings, rounds, SCHEDULE_COLUMNS] float64


class Runs(NamedTuple):
    """Everything that control knows. Engines change it in place."""

    key: Any  # [runs] int64
    setting: Any  # [runs] int64: which schedule the run follows
    q: Any  # [runs, S * A] float64
    weight: Any  # [runs, S * A] float64
    count: Any  # [runs, S * A] int64
    totals: Any  # [runs, TOTALS_COLUMNS] float64
