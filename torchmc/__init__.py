"""Tabular Monte Carlo reinforcement learning on PyTorch.

Names load on first use: every Hydra program on the machine imports our sweeper plugin, and must not pay for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchmc import envs, exact, importance, improvement, planning, policies
    from torchmc.app import plots
    from torchmc.episodes import Episodes
    from torchmc.errors import InputError
    from torchmc.learn.chosen import predict_from
    from torchmc.learn.control import control
    from torchmc.learn.options import Options
    from torchmc.learn.prediction import predict
    from torchmc.learn.rollouts import rollout
    from torchmc.mdp import MDP
    from torchmc.offline.estimate import estimate, rank
    from torchmc.saved import Policy
    from torchmc.simulator import Simulator

__all__ = [
    "MDP",
    "Episodes",
    "InputError",
    "Options",
    "Policy",
    "Simulator",
    "control",
    "envs",
    "estimate",
    "exact",
    "importance",
    "improvement",
    "planning",
    "plots",
    "policies",
    "predict",
    "predict_from",
    "rank",
    "rollout",
]

_HOMES = {
    "MDP": "mdp",
    "Episodes": "episodes",
    "InputError": "errors",
    "Options": "learn.options",
    "Policy": "saved",
    "Simulator": "simulator",
    "control": "learn.control",
    "estimate": "offline.estimate",
    "predict": "learn.prediction",
    "predict_from": "learn.chosen",
    "rank": "offline.estimate",
    "rollout": "learn.rollouts",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'torchmc' has no attribute {name!r}")
    if name in _HOMES:
        return globals().setdefault(name, getattr(import_module(f"torchmc.{_HOMES[name]}"), name))
    return import_module("torchmc.app.plots" if name == "plots" else f"torchmc.{name}")


def __dir__() -> list[str]:
    return __all__
