"""A policy under its own labels: saved by a run, read from a table, or made from one."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import storage, tables
from torchmc.arrays import shaped
from torchmc.errors import InputError, check_count
from torchmc.labels import JOINER, Labels, compact, positions
from torchmc.mdp import check_size

FILE_NAME = "policy.pt"
_FILE_TOLERANCE = 1.001e-3  # probabilities typed to three places


@dataclass(frozen=True, eq=False)
class Policy:
    prob: Tensor  # [S, A]; a row of zeros is a state that the policy says nothing about
    states: Labels
    actions: Labels
    q: Tensor | None = None  # [S, A], if it was learnt

    def __post_init__(self) -> None:
        object.__setattr__(self, "prob", shaped("prob", self.prob, (len(self.states), len(self.actions)), "[S, A]"))

    @classmethod
    def of(cls, policy: Any) -> "Policy":
        return policy if isinstance(policy, Policy) else cls.load(policy)

    @classmethod
    def load(cls, source: Any, *, run: int = 0, **dialect: Any) -> "Policy":
        """From a run's folder or its policy.pt, or from a table or data frame with columns state, action, prob.

        A table without `prob` gives each state one action. `dialect` is as for `Episodes.read`.
        """
        if not isinstance(source, str | Path) or not (Path(source).is_dir() or Path(source).suffix == ".pt"):
            return _read(
                tables.Table(source, ("state", "action", "prob"), ("state", "action"), tables.Dialect.of(dialect))
            )
        saved = storage.load(Path(source) / FILE_NAME if Path(source).is_dir() else Path(source), "policy")
        run = check_count("run", run, 0, len(saved["policy"]) - 1)
        size = saved["policy"].shape
        states, actions = (tuple(saved[key]) or range(count) for key, count in zip(("states", "actions"), size[1:]))
        return cls(saved["policy"][run].clone(), states, actions, saved["q"][run].clone())

    def act(self, observation: Any, random: np.random.Generator | None = None) -> Any:
        """The likeliest action (the first, among equals), or with a generator a drawn one, as Gymnasium takes it."""
        label = _label(observation)
        if label not in self._rows or not (row := self.prob[self._rows[label]].numpy()).any():
            raise InputError(f"The policy has no action for state {label}.")
        action = str(self.actions[row.argmax() if random is None else random.choice(len(row), p=row)])
        numbers = [int(part) for part in action.split(JOINER) if part.removeprefix("-").isdecimal()]
        if JOINER.join(map(str, numbers)) != action:
            return action
        return numbers[0] if len(numbers) == 1 else tuple(numbers)

    def write(self, path: str | Path) -> None:
        """As the table that `load` and `torchmc.evaluate` read."""
        state, action = self.prob.numpy().nonzero()
        labelled = {"state": tables.Coded(state, self.states), "action": tables.Coded(action, self.actions)}
        tables.write(path, labelled | {"prob": self.prob.numpy()[state, action]})

    def on(self, states: Labels, actions: Labels) -> Tensor:
        """The table for other lists of labels, with 0 for a state or action that the policy does not have."""
        check_spelling(set(map(str, self.actions)), set(map(str, actions)))
        padded = torch.nn.functional.pad(self.prob, (0, 1, 0, 1))
        return padded[positions(states, self.states)][:, positions(actions, self.actions)]

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {str(label): i for i, label in enumerate(self.states)}


def save_runs(folder: Path, policy: Tensor, q: Tensor, states: Labels, actions: Labels) -> None:
    """Every run's policy and Q, each [runs, S, A]."""
    labels = {"states": states, "actions": actions}
    contents = {"policy": policy, "q": q} | {key: [] if isinstance(v, range) else list(v) for key, v in labels.items()}
    storage.save(folder / FILE_NAME, "policy", contents)


def _label(observation: Any) -> str:
    value = observation.tolist() if hasattr(observation, "tolist") else observation
    if isinstance(value, tuple | list):
        return JOINER.join(map(_label, value))
    return str(int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value)


def check_spelling(ours: set[str], theirs: set[str]) -> None:
    """An action that only one side has gets probability 0, which would hide one that is just typed differently."""
    first: dict[str, str] = {}
    both = ours & theirs
    for label in [*sorted(both), *sorted(ours ^ theirs)]:
        twin = first.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if twin != label and label not in both:
            raise InputError(
                f"The policy and the data have between them the actions {twin} and {label}. Spell them alike, or if "
                "they do differ, rename one."
            )


def _read(table: tables.Table) -> Policy:
    table.require("state", "action", *["prob"] * ("prob" in table))
    state, action = table["state"], table["action"]
    prob = table["prob"] if "prob" in table else np.ones(len(state.codes))
    if (
        "prob" not in table
        and table.spare_names
        and table.is_guess("action")
        and all(re.fullmatch(r"[01]|0?[.,]\d+", a) for a in action.texts())
    ):
        raise InputError(
            f"{table.name} may have a column for each action. Give it the columns state, action and prob, with a row "
            f"for each pair; or, if each row is a state's one action, remove {table.spare_names[0]}."
        )
    if "prob" in table:
        table.refuse((prob < 0) | (prob > 1), "prob", "A probability lies between 0 and 1.")
    check_size(len(state.labels), len(action.labels), 1)
    repeated = np.ones(len(prob), bool)
    repeated[np.unique(state.codes * len(action.labels) + action.codes, return_index=True)[1]] = False
    table.refuse(repeated, "action", "An earlier row has the same state and action. Keep one of them.")
    total = np.bincount(state.codes, prob)[state.codes]
    off = np.abs(total - 1) > _FILE_TOLERANCE
    table.refuse(off, "state", f"Its probabilities sum to {total[off.argmax()]:.6g}. Make the column prob sum to 1.")
    dense = np.zeros((len(state.labels), len(action.labels)))
    dense[state.codes, action.codes] = prob / total
    return Policy(torch.from_numpy(dense), compact(state.texts()), compact(action.texts()))
