"""Episodes laid end to end: played, or read from a log."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import ragged, tables
from torchmc.errors import InputError, check_number
from torchmc.labels import Labels
from torchmc.policies import Spaces

_OF_STEPS = ("state", "action", "reward", "behavior_prob", "target_prob")
_OF_EPISODES = ("length", "cut", "unfinished", "final_state")


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """N steps in B episodes, on the CPU. States and actions are indices into `states` and `actions`."""

    state: Tensor  # [N] integers
    action: Tensor  # [N] integers
    reward: Tensor  # [N] float64
    behavior_prob: Tensor | None  # [N]: of the action taken, when it was taken
    target_prob: Tensor | None  # [N]
    length: Tensor  # [B] int64
    cut: Tensor  # [B] bool: the episode did not terminate
    unfinished: Tensor  # [B] bool: it is cut only because the log stops there
    final_state: Tensor  # [B] int64: the state after the last step, or -1 if that is unknown
    states: Labels
    actions: Labels
    env: Spaces | None = None  # what they were played in, which gives meaning to a policy's name or bare table

    @classmethod
    def read(cls, source: Any, **options: Any) -> "Episodes":
        """From a file, a pattern or list of files, a data frame, or a mapping of columns. See docs/logs.md."""
        from torchmc.offline.reading import read

        return read(source, **options)

    @classmethod
    def from_arrays(cls, *, length: Any = None, **columns: Any) -> "Episodes":
        """From a log's columns as flat arrays; or, with each episode's `length`, as padded [B, T] arrays."""
        from torchmc.offline.reading import flatten, read

        return read(columns if length is None else flatten(columns, length))

    @classmethod
    def concat(cls, logs: Sequence["Episodes"]) -> "Episodes":
        """Pool episodes, which may come from different behaviours: each step keeps its own probability."""
        if not logs:
            raise InputError("There are no episodes to pool.")
        if any((log.states, log.actions) != (logs[0].states, logs[0].actions) for log in logs):
            return cls.read([log._columns(as_text=True) for log in logs], files="separate")
        columns = {name: [getattr(log, name) for log in logs] for name in _OF_STEPS + _OF_EPISODES}
        pooled: dict[str, Any] = {
            name: None if any(p is None for p in parts) else torch.cat(parts) for name, parts in columns.items()
        }
        return dataclasses.replace(logs[0], **pooled, env=logs[0].env if all(log.env for log in logs) else None)

    def __len__(self) -> int:
        return len(self.length)

    def __repr__(self) -> str:
        return f"Episodes({len(self):,} episodes, {self.steps:,} steps, {int(self.cut.sum()):,} cut)"

    def __getitem__(self, which: slice | Tensor | np.ndarray) -> "Episodes":
        """By a slice, a mask, or indices, which may repeat."""
        try:
            chosen = torch.from_numpy(
                np.arange(len(self))[which.numpy() if isinstance(which, Tensor) else which].reshape(-1).copy()
            )
        except IndexError as error:
            raise InputError(f"The log has {len(self):,} episodes: {error}") from None
        if not len(chosen):
            raise InputError(f"That selects none of the {len(self):,} episodes.")
        length = self.length[chosen]
        shift = (ragged.first_steps(self.length)[chosen] - ragged.first_steps(length)).repeat_interleave(length)
        places = dict.fromkeys(_OF_STEPS, shift + torch.arange(len(shift))) | dict.fromkeys(_OF_EPISODES, chosen)
        tables_held = {name: table for name in places if (table := getattr(self, name)) is not None}
        return dataclasses.replace(self, **{name: table[places[name]] for name, table in tables_held.items()})

    @property
    def steps(self) -> int:
        return len(self.reward)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    @property
    def pair(self) -> Tensor:
        """[N] int64: state * A + action."""
        return self.action.long().add(self.state, alpha=len(self.actions))

    @property
    def visited(self) -> np.ndarray:
        """[S] bool: the states in which the log takes an action."""
        return np.bincount(self.state, minlength=len(self.states)) > 0

    def returns(self, gamma: float) -> Tensor:
        """[N]: the discounted sum of the rewards from each step to its episode's last."""
        return ragged.returns(self.reward, self.length, check_number("gamma", gamma, 0, 1))

    def write(self, path: str | Path) -> None:
        """As a log that `read` takes: CSV, or by the suffix TSV, Parquet or JSON Lines."""
        tables.write(path, self._columns())

    def _columns(self, as_text: bool = False) -> dict[str, Any]:
        episode = ragged.episode_of(self.length)
        last = ragged.last_steps(self.length)
        flags = torch.zeros(2, self.steps, dtype=torch.int8)
        flags[:, last] = torch.stack([~self.cut, self.cut & ~self.unfinished]).to(torch.int8)

        def labelled(codes: Tensor, labels: Labels) -> Any:
            return (
                np.array([*map(str, labels), ""], object)[codes.numpy()]
                if as_text
                else tables.Coded(codes.numpy(), labels)
            )

        columns = {
            "episode": episode,
            "step": torch.arange(self.steps) - ragged.first_steps(self.length)[episode],
            "state": labelled(self.state, self.states),
            "action": labelled(self.action, self.actions),
            "reward": self.reward,
            "behavior_prob": self.behavior_prob,
            "target_prob": self.target_prob,
            "next_state": labelled(ragged.following(self.state.long(), last, self.final_state), self.states),
            "terminated": flags[0],
            "truncated": flags[1],
        }
        return {name: column for name, column in columns.items() if column is not None}
