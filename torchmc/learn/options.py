"""The options of control, and the methods that are presets of them. This record is also Hydra's schema."""

from collections.abc import Collection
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
        for name, value in vars(self).items():
            if value is _DEFAULTS[name]:
                continue
            if name in _CHOICES:
                check_choice(name, value, _CHOICES[name])
            elif name in PER_RUN:
                check_number(name, value, *PER_RUN[name])
        self.round_size = check_count("round_size", self.round_size, high=2**30)
        kind = self.kind
        if self.rate is not None and self.update != "blend":
            raise InputError("rate has no effect unless update is blend. Set that too, or leave rate out.")
        if self.temperature is not None and kind != "boltzmann":
            raise InputError("temperature has no effect unless behavior is boltzmann. Set that too, or leave it out.")
        if self.epsilon is not None and kind not in ("epsilon_greedy", "boltzmann"):
            raise InputError(f"epsilon has no effect on a {kind} behavior. Use behavior=epsilon_greedy.")
        if kind == "fixed" and self.target == "behavior":
            raise InputError("A fixed behavior cannot be its own target, since it never improves. Set target=greedy.")
        floor = self.epsilon_floor if self.temperature is None else 0  # a plain softmax can round to 0
        explores = kind == "fixed" or (kind != "greedy" and (floor if self.epsilon is None else self.epsilon) > 0)
        if self.target in ("epsilon_greedy", "boltzmann") and not explores:
            raise InputError(
                "A soft target takes actions that this behavior never does, or too seldom. Give it an epsilon above 0."
            )

    @property
    def kind(self) -> str:
        """The behaviour's name if it follows Q, else "fixed"."""
        return self.behavior if isinstance(self.behavior, str) and self.behavior in LEARNT_BEHAVIORS else "fixed"


_DEFAULTS = vars(Options())
_CHOICES: dict[str, Collection[str]] = {
    "target": ("behavior", "greedy", "epsilon_greedy", "boltzmann"),
    "estimator": ESTIMATORS,
    "visits": VISITS,
    "update": ("forgetting", "blend", "mean"),
    "ties": TIES,
    "starts": ("environment", "exploring", "one_pair"),
    "cut": CUTS,
}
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
    if not isinstance(method, Options):
        check_choice("method", method, PRESETS)
    for name in changes:
        if name not in _DEFAULTS:
            hint = suggestion(name, _DEFAULTS) or f" The options are {', '.join(_DEFAULTS)}."
            raise InputError(f"{name} is not an option of control.{hint}")
    options = Options(**(vars(method) if isinstance(method, Options) else PRESETS[method]) | changes)
    options.check()
    return options
