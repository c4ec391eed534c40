"""The numbers that change from round to round, worked out on the host for every engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchmc.compiled import kernel
from torchmc.engines import records as at
from torchmc.learn.options import Options


def schedules(settings: Sequence[Options], rounds_done: int, begin: int, end: int) -> np.ndarray:
    """[settings, rounds, SCHEDULE_COLUMNS] for the rounds that play episodes [begin, end)."""
    size = settings[0].round_size
    tables = np.empty((len(settings), -((begin - end) // size), at.SCHEDULE_COLUMNS))
    for i, options in enumerate(settings):
        kind = options.kind
        _fill(
            tables[i],
            rounds_done,
            begin,
            size,
            float(options.half_life or max(2000, 20 * size)),
            _decaying(options.temperature, options.temperature_floor),
            _decaying(_constant_epsilon(options, kind), options.epsilon_floor),
            kind != "fixed",
            options.target == "behavior",
            float(options.target_epsilon if options.target == "epsilon_greedy" else 0),
            float(options.target_temperature),
            float(options.rate or 0),
            options.update == "blend" and options.rate is None,
            float(options.forgetting if options.update == "forgetting" else 0),
        )
    return tables


def _constant_epsilon(options: Options, kind: str) -> float | None:
    if options.epsilon is not None or kind == "epsilon_greedy":
        return options.epsilon
    return options.epsilon_floor if kind == "boltzmann" and options.temperature is None else 0


def _decaying(constant: float | None, floor: float) -> tuple[float, float]:
    """What a schedule decays from, and its floor. A constant is all floor."""
    return (1.0, float(floor)) if constant is None else (0.0, float(constant))


@kernel
def _fill(
    table: Any,
    rounds_done: int,
    begin: int,
    round_size: int,
    half_life: float,
    temperature: tuple[float, float],
    epsilon: tuple[float, float],
    starts_uniform: bool,
    on_policy: bool,
    target_epsilon: float,
    target_temperature: float,
    rate: float,
    rate_falls: bool,
    forgetting: float,
) -> None:
    for i in range(len(table)):
        row, k = table[i], rounds_done + i + 1.0
        decay = half_life / (half_life + (begin + i * round_size))
        row[at.TEMPERATURE] = max(temperature[0] * decay, temperature[1])
        # With nothing learnt yet the policy is uniform, whatever the tie rule.
        row[at.EPSILON] = 1.0 if starts_uniform and k == 1 else max(epsilon[0] * decay, epsilon[1])
        row[at.TARGET_EPSILON] = row[at.EPSILON] if on_policy else target_epsilon
        row[at.TARGET_TEMPERATURE] = row[at.TEMPERATURE] if on_policy else target_temperature
        row[at.RATE] = 1 / k if rate_falls else rate
        # Forgetting a share 1 - (1 - 1/k)^p of the past in round k is the same as counting round k k^p times.
        row[at.GAIN] = k**forgetting if forgetting else 1.0
