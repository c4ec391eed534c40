"""Models made to test methods on."""

import numpy as np

from torchmc.errors import check_count, check_number
from torchmc.mdp import MDP, check_size


def infinite_variance(*, gamma: float = 1.0, max_steps: int | None = 1000) -> MDP:
    """Sutton & Barto's Example 5.5. Left returns with 0.9, or ends with +1; right ends with 0. Its policy: "left"."""
    return MDP(
        next_state=np.zeros((1, 2, 2)),
        prob=[[[0.9, 0.1], [1, 0]]],
        reward=[[[0, 1], [0, 0]]],
        terminated=[[[False, True], [True, True]]],
        start=[1],
        gamma=gamma,
        max_steps=max_steps,
        actions=("left", "right"),
        policies={"left": [[1, 0]]},
    )


def random_mdp(
    states: int = 100,
    actions: int = 4,
    outcomes: int = 4,
    *,
    termination: float = 0.05,
    seed: int = 0,
    gamma: float = 0.95,
    max_steps: int | None = 400,
) -> MDP:
    """Outcomes have uniform next states, rewards in [0, 1) and probabilities; a share `termination` of them end."""
    shape = check_count("states", states), check_count("actions", actions), check_count("outcomes", outcomes)
    check_size(*shape)
    random = np.random.default_rng(check_count("seed", seed, 0))
    return MDP(
        next_state=random.integers(0, shape[0], shape, dtype=np.int32),
        prob=random.dirichlet(np.ones(shape[2]), shape[:2]),
        reward=random.random(shape),
        terminated=random.random(shape) < check_number("termination", termination, 0, 1),
        start=np.full(shape[0], 1 / shape[0]),
        gamma=gamma,
        max_steps=max_steps,
    )
