"""Config nodes made from the package's own signatures and presets, so that each default is written once."""

import dataclasses
import inspect
import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from torchmc import envs
from torchmc.errors import InputError, check_choice, suggestion
from torchmc.learn.control import DEFAULT_EPISODES
from torchmc.learn.options import PRESETS, preset
from torchmc.learn.prediction import predict
from torchmc.mdp import MDP
from torchmc.simulator import Simulator
from torchmc.tables import Dialect

PLANNERS = ("policy_iteration", "value_iteration")
PREDICT: dict[str, Any] = {"target": "uniform", "behavior": None} | {
    name: inspect.signature(predict).parameters[name].default for name in ("estimator", "visits", "cut")
}


def register() -> None:
    nodes: dict[str, dict] = {name: dataclasses.asdict(preset(name)) for name in PRESETS}
    nodes |= {"predict": PREDICT} | {name: {} for name in PLANNERS}
    nodes |= {name: {"episodes": DEFAULT_EPISODES} | _arguments(getattr(envs, name)) for name in envs.__all__}
    for name, node in nodes.items():
        ConfigStore.instance().store(name, {"name": name} | node, group="hydra/preset")  # so --help leaves it out


def make_env(config: dict[str, Any]) -> MDP | Simulator:
    """A config names one of `torchmc.envs`, and never a function to import: configs are also read from files."""
    discount = {} if config["gamma"] is None else {"gamma": config["gamma"]}
    return _build(json.dumps(config["env"] | discount))


def forget_env() -> None:
    """Jobs share the latest environment until this is called. Its files may have changed since."""
    _build.cache_clear()


def check_keys(group: str, given: dict[str, Any], known: dict[str, Any]) -> None:
    for key in given:
        if key not in known:
            raise InputError(
                f"{group}.{key} is not an option here.{suggestion(key, known)} The options are: "
                f"{', '.join(known) or 'none'}."
            )


@lru_cache(maxsize=1)
def _build(described: str) -> MDP | Simulator:
    arguments = json.loads(described)
    name, _ = arguments.pop("name", None), arguments.pop("episodes", None)
    check_choice("env.name", name, envs.__all__)
    known = _arguments(getattr(envs, name))
    check_keys("env", arguments, known)
    for key in {"path", "id", "track"} & set(known):
        arguments[key] = str(arguments.get(key, known[key]))
    return getattr(envs, name)(**arguments)


def _arguments(make: Callable) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, parameter in inspect.signature(make).parameters.items():
        if name == "dialect":
            found |= dataclasses.asdict(Dialect())
        else:
            found[name] = MISSING if parameter.default is parameter.empty else parameter.default
    return found
