"""The numbers that change from round to round, worked out on the host for every engine."""

import numpy as np

from torchmc.engines import records as at
from torchmc.learn.options import Options


def schedule(options: Options, rounds_done: int, begin: int, end: int) -> np.ndarray:
    """[rounds, SCHEDULE_COLUMNS] for the rounds that play episodes [begin, end)."""
    played = np.arange(begin, end, options.round_size, dtype=np.float64)
    k = rounds_done + 1.0 + np.arange(len(played))
    half_life = options.half_life or max(2000, 20 * options.round_size)
    decay = half_life / (half_life + played)
    table = np.zeros((len(played), at.SCHEDULE_COLUMNS))

    table[:, at.TEMPERATURE] = options.temperature or np.maximum(options.temperature_floor, decay)
    if options.epsilon is not None:
        table[:, at.EPSILON] = options.epsilon
    elif options.kind == "epsilon_greedy":
        table[:, at.EPSILON] = np.maximum(options.epsilon_floor, decay)
    elif options.kind == "boltzmann" and options.temperature is None:
        table[:, at.EPSILON] = options.epsilon_floor
    if options.kind != "fixed":
        table[k == 1, at.EPSILON] = 1  # with nothing learnt yet the policy is uniform, whatever the tie rule

    if options.target == "behavior":
        table[:, at.TARGET_EPSILON], table[:, at.TARGET_TEMPERATURE] = table[:, at.EPSILON], table[:, at.TEMPERATURE]
    else:
        table[:, at.TARGET_EPSILON] = options.target_epsilon if options.target == "epsilon_greedy" else 0
        table[:, at.TARGET_TEMPERATURE] = options.target_temperature

    if options.update == "blend":
        table[:, at.RATE] = options.rate or 1 / k
    # Forgetting a share 1 - (1 - 1/k)^p of the past in round k is the same as counting round k k^p times.
    table[:, at.GAIN] = k**options.forgetting if options.update == "forgetting" else 1
    return table
