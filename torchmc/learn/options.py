"""The options of control, and the methods that are presets of them. This record is also Hydra's schema."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from torchmc.errors import InputError, check_choice, check_count, check_number, suggestion
from torchmc.estimators import ESTIMATORS
from torchmc.policies import TIES

CUTS = ("bootstrap", "terminal")
VISITS = ("every", "first")
LEARNT_BEHAVIORS = ("epsilon_greedy", "boltzmann", "greedy")
MOST_RUNS = 10_000_000


@dataclass
class Options:
    """docs/methods.md says what each is for. A number that is None follows its schedule."""

    behavior: Any = "epsilon_greedy"  # or boltzmann, greedy, or a fixed policy: a name, a file or a table
    target: str = "behavior"  # on-policy; or greedy, epsilon_greedy, boltzmann
    estimator: str = "weighted"
    visits: str = "every"
    update: str = "forgetting"  # or blend, mean
    ties: str = "share"
    starts: str = "environment"  # or exploring, one_pair
    cut: str = "bootstrap"
    round_size: int = 100

    epsilon: float | None = None
    epsilon_floor: float = 0.02
    temperature: float | None = None
    temperature_floor: float = 0.1
    half_life: float | None = None  # episodes until a schedule is at 1/2; None is 2,000 or 20 rounds, if that is more
    target_epsilon: float = 0.05
    target_temperature: float = 0.1
    rate: float | None = None  # the blend's lambda; None is 1/k in round k
    forgetting: float = 6.0  # round k counts in proportion to k to this power

    def check(self) -> None:
        check_choice("target", self.target, ("behavior", "greedy", "epsilon_greedy", "boltzmann"))
        check_choice("estimator", self.estimator, ESTIMATORS)
        check_choice("visits", self.visits, VISITS)
        check_choice("update", self.update, ("forgetting", "blend", "mean"))
        check_choice("ties", self.ties, TIES)
        check_choice("starts", self.starts, ("environment", "exploring", "one_pair"))
        check_choice("cut", self.cut, CUTS)
        self.round_size = check_count("round_size", self.round_size, high=2**30)
        for name, (low, high) in PER_RUN.items():
            if getattr(self, name) is not None or getattr(Options, name) is not None:
                check_number(name, getattr(self, name), low, high)
        for name, needed, value in (("rate", "update", "blend"), ("temperature", "behavior", "boltzmann")):
            if getattr(self, name) is not None and not _is(getattr(self, needed), value):
                raise InputError(f"{name} has no effect unless {needed} is {value}. Set that too, or leave {name} out.")
        if self.epsilon is not None and self.kind not in ("epsilon_greedy", "boltzmann"):
            raise InputError(f"epsilon has no effect on a {self.kind} behavior. Use behavior=epsilon_greedy.")
        if self.kind == "fixed" and self.target == "behavior":
            raise InputError("A fixed behavior cannot be its own target, since it never improves. Set target=greedy.")
        floor = self.epsilon_floor if self.temperature is None else 0  # a plain softmax can round to 0
        explores = self.kind == "fixed" or (
            self.kind != "greedy" and (floor if self.epsilon is None else self.epsilon) > 0
        )
        if self.target in ("epsilon_greedy", "boltzmann") and not explores:
            raise InputError(
                "A soft target takes actions that this behavior never does, or too seldom. Give it an epsilon above 0."
            )

    @property
    def kind(self) -> str:
        """The behaviour's name if it follows Q, else "fixed"."""
        return self.behavior if any(_is(self.behavior, name) for name in LEARNT_BEHAVIORS) else "fixed"


# The numbers that may differ between the runs of one launch, and their ranges.
PER_RUN = {
    "epsilon": (0, 1),
    "epsilon_floor": (0, 1),
    "temperature": (1e-100, 1e100),
    "temperature_floor": (1e-100, 1),
    "half_life": (1, 1e100),
    "target_epsilon": (0, 1),
    "target_temperature": (1e-100, 1e100),
    "rate": (1e-100, 1),
    "forgetting": (0, 12),
}

PRESETS: dict[str, dict[str, Any]] = {
    "onpolicy": {},
    "boltzmann": {"behavior": "boltzmann"},
    "exploring_starts": {"behavior": "greedy", "starts": "exploring", "visits": "first"},
    "incremental": {"update": "blend", "rate": 0.25, "visits": "first", "epsilon": 0.1, "round_size": 16},
    "running_mean": {"update": "mean"},
    "batch_replacement": {"update": "blend", "rate": 1.0},
    "offpolicy_ordinary": {"target": "greedy", "estimator": "ordinary"},
    "offpolicy_weighted": {"target": "greedy", "estimator": "weighted"},
    "offpolicy_retrace": {"target": "greedy", "estimator": "retrace", "epsilon_floor": 0.2},
}


def preset(method: str | Options, **changes: Any) -> Options:
    if isinstance(method, str):
        check_choice("method", method, PRESETS)
        method = Options(**PRESETS[method])
    names = [field.name for field in dataclasses.fields(Options)]
    if unknown := [name for name in changes if name not in names]:
        hint = suggestion(unknown[0], names) or f" The options are {', '.join(names)}."
        raise InputError(f"{unknown[0]} is not an option of control.{hint}")
    options = dataclasses.replace(method, **changes)
    options.check()
    return options


def _is(value: Any, name: str) -> bool:
    return isinstance(value, str) and value == name
