"""The built-in environments, and importers of other people's."""

from torchmc.envs.cards import blackjack
from torchmc.envs.files import file
from torchmc.envs.grids import grid, gridworld
from torchmc.envs.gym import gymnasium
from torchmc.envs.sepsis import icu_sepsis
from torchmc.envs.synthetic import infinite_variance, random_mdp
from torchmc.envs.tracks import racetrack

__all__ = [
    "blackjack",
    "file",
    "grid",
    "gridworld",
    "gymnasium",
    "icu_sepsis",
    "infinite_variance",
    "racetrack",
    "random_mdp",
]
