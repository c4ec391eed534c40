"""Runs of control in progress."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchmc import engines, estimators, policies
from torchmc.engines import records as at
from torchmc.engines import sampler
from torchmc.errors import EstimateWarning, InputError, check_count
from torchmc.learn.options import MOST_RUNS, Options
from torchmc.learn.schedules import schedules
from torchmc.mdp import MDP
from torchmc.parallel import split, threads
from torchmc.simulator import Simulator

if TYPE_CHECKING:
    from torchmc.offline.estimate import Estimate

_LAUNCH_SECONDS = 0.4  # a launch cannot be interrupted
_SECONDS_A_PAIR = 4e-8  # but it must be several times as long as setting up its tables takes
_FIRST_LAUNCH_STEPS = 2**26
_MOST_SCHEDULE_ROWS = 2**18
_PAIRS_AT_ONCE = 2**20  # making a policy takes several times its size for a moment


class Member(NamedTuple):
    """Some runs with the same options and seed."""

    options: Options
    seed: int
    runs: int


@dataclass(frozen=True, eq=False)
class Control:
    """What control learnt. Q estimates the target policy's values, which for an on-policy method is a soft policy."""

    q: Tensor  # [runs, S, A], NaN without data
    count: Tensor  # [runs, S, A] int64: the visits counted
    allowed: Tensor  # [S, A]
    episodes: int  # of each run
    steps: int  # over all runs
    cut_share: float
    engine: str
    ties: str = "share"
    held_out: "Estimate | None" = None  # learnt from a log: the policy's value on episodes that it has not seen

    @cached_property
    def v(self) -> Tensor:
        """[runs, S]: the largest Q that has data."""
        top = self.q.nan_to_num(-torch.inf).amax(-1)
        return torch.where(self.q.isnan().all(-1), torch.nan, top)

    @cached_property
    def policy(self) -> Tensor:
        """[runs, S, A]: greedy among the actions with data, and uniform in a state with none.

        Learnt from a log, only logged actions are allowed, and a state with none has a row of zeros.
        """
        choices = self.allowed.any(1, keepdim=True)
        policy = torch.empty_like(self.q)
        for runs in split(len(self.q), self.q.numel() // _PAIRS_AT_ONCE):
            policy[runs] = policies.greedy(self.q[runs], self.allowed | ~choices, ties=self.ties).mul_(choices)
        return policy


class Learner:
    """One launch's worth of runs. Its members differ only in seeds and per-run numbers."""

    def __init__(
        self, env: MDP | Simulator, members: Sequence[Member], episodes: int, device: str = "auto", engine: str = "auto"
    ) -> None:
        self.env, self.members, options = env, members, members[0].options
        for member in members:
            _check_member(member)
        ends = list(accumulate(member.runs for member in members))
        self.shares = [slice(end - member.runs, end) for member, end in zip(members, ends)]
        total, pairs = ends[-1], math.prod(env.shape)
        self.choice = _choose(env, options, total, episodes, device, engine)
        self.method = _method(options, env, self.choice)
        self._learn: Any = self.choice.engine.learn
        if isinstance(env, Simulator):
            self.world = env.world()
            self._learn = partial(self._learn, player=env.play_round)  # type: ignore[call-arg]
        else:
            self.world = sampler.world(env, self.choice, options.starts)
        self.runs = at.Runs(*map(self.choice.put, _new_runs(members, self.shares, pairs)))
        self.episodes = self.rounds = 0
        self._launch_seconds = max(_LAUNCH_SECONDS, _SECONDS_A_PAIR * pairs * (total + 8))
        slow = 1 if self.choice.name != "torch" else 64 if isinstance(env, MDP) else 1024
        steps = max(_FIRST_LAUNCH_STEPS, 16 * pairs * total) // slow
        self._rounds_a_launch = max(1, steps // (total * options.round_size * env.max_steps))

    def advance(self, until: int) -> None:
        """One launch toward `until` episodes, of a length that keeps the program responsive."""
        size = self.method.round_size
        rounds = min(self._rounds_a_launch, max(1, _MOST_SCHEDULE_ROWS // len(self.members)))
        end = min(until, self.episodes + rounds * size)
        started = time.perf_counter()
        table = schedules([member.options for member in self.members], self.rounds, self.episodes, end)
        self._learn(self.world, self.method, at.Rounds(self.episodes, end, self.choice.put(table)), self.runs)
        if self.choice.device.type == "cuda":
            torch.cuda.synchronize(self.choice.device)
        self.episodes, self.rounds = end, self.rounds + table.shape[1]
        self._rounds_a_launch = max(1, int(table.shape[1] * self._launch_seconds / (time.perf_counter() - started)))

    def result(self, member: int = 0) -> Control:
        share = self.shares[member]
        q, weight, count, totals = [engines.on_host(table[share]) for table in self.runs[2:]]
        shape = (len(q), *self.env.shape)
        total = np.add.reduce(totals).tolist()
        return Control(
            q=torch.from_numpy(np.where(weight > 0, q, np.nan).reshape(shape)),
            count=torch.from_numpy(count.reshape(shape).copy()),
            allowed=self.env.allowed,
            episodes=self.episodes,
            steps=int(total[at.STEPS]),
            cut_share=total[at.CUTS] / max(1, self.episodes * len(q)),
            engine=self.choice.name,
            ties=self.members[member].options.ties,
        )


def _check_member(member: Member) -> None:
    check_count("runs", member.runs, high=MOST_RUNS)
    options = member.options
    if options.target == "greedy" and options.estimator != "retrace" and (options.epsilon or 0) > 0.25:
        warnings.warn(
            f"With a constant epsilon of {options.epsilon}, few long episodes stay greedy, so Q will be noisy and "
            "may overstate the policy's value. Leave epsilon out to let it decay.",
            EstimateWarning,
            stacklevel=4,
        )


def _choose(
    env: MDP | Simulator, options: Options, runs: int, episodes: int, device: str, engine: str
) -> engines.Choice:
    if isinstance(env, Simulator):
        if options.starts != "environment":
            raise InputError("A simulator cannot be put in a state, so it has no exploring starts. Use onpolicy.")
        choice = env.choose(engine, device)
    else:
        size = options.round_size
        at_once = runs * (size if size >= engines.ROUND_TO_FILL_WARPS else min(size, 32))
        choice = engines.choose(engine, device, at_once=at_once, episodes=runs * episodes)
    workspaces = min(runs, threads()) if choice.name == "numba" else 0
    bytes_a_pair = runs * (160 if choice.name == "torch" else 72) + workspaces * 32
    engines.check_memory(math.prod(env.shape) * bytes_a_pair, choice.device, f"{runs:,} runs")
    return choice


def _new_runs(members: Sequence[Member], shares: list[slice], pairs: int) -> at.Runs:
    total = shares[-1].stop
    key, setting = np.empty(total, np.int64), np.empty(total, np.int64)
    for i, (member, share) in enumerate(zip(members, shares)):
        key[share], setting[share] = sampler.run_keys(member.seed, member.runs), i
    tables = np.zeros((total, pairs)), np.zeros((total, pairs)), np.zeros((total, pairs), np.int64)
    return at.Runs(key, setting, *tables, np.zeros((total, at.TOTALS_COLUMNS)))


def _method(options: Options, env: MDP | Simulator, choice: engines.Choice) -> at.Method:
    kind, fixed = options.kind, np.zeros(1)
    if kind == "fixed":
        table = policies.checked(options.behavior, env, "behavior")
        policies.check_coverage(policies.uniform(env.allowed), table, env)  # any action may come to be greedy
        fixed = table.numpy().ravel()
    uniform, uniform_limits = (
        env.derived(sampler.exploring, choice) if isinstance(env, MDP) else sampler.exploring(env, choice)
    )
    on_policy = options.target == "behavior"
    if on_policy and estimators.named(options.estimator, env.gamma).bootstraps:
        raise InputError(f"estimator={options.estimator} is for off-policy control. Set target=greedy.")
    return at.Method(
        estimator=estimators.named("ordinary" if on_policy else options.estimator, env.gamma),
        behavior={"boltzmann": at.SOFTMAX, "fixed": at.FIXED}.get(kind, at.GREEDY),
        relative_temperature=options.temperature is None,
        on_policy=on_policy,
        softmax_target=options.target == "boltzmann",
        first_visit=options.visits == "first",
        lowest_ties=options.ties == "lowest",
        bootstrap_cuts=options.cut == "bootstrap",
        round_size=options.round_size,
        uniform=uniform,
        uniform_limits=uniform_limits,
        fixed=choice.put(fixed),
    )
