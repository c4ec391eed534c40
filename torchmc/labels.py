"""Names of states and actions."""

import re
from collections.abc import Sequence

import numpy as np

Labels = tuple[str, ...] | range
"""A range stands for states or actions that are known only by their index."""

JOINER = "|"  # between the parts of a state that is several columns


def natural_order(label: str) -> tuple:
    """A sort key that puts s2 before s10."""
    parts = re.split(r"(\d{1,18})", label)
    return tuple(int(part) if i % 2 else part for i, part in enumerate(parts)), label


def compact(texts: Sequence[str]) -> Labels:
    """A range, if the labels are just 0, 1, 2 and so on."""
    return range(len(texts)) if all(text == str(i) for i, text in enumerate(texts)) else tuple(texts)


def positions(labels: Sequence[object], within: Labels) -> np.ndarray:
    """Where each label stands among others, or -1."""
    if isinstance(labels, range) and within == range(len(within)):
        numbers = np.arange(labels.start, labels.stop, labels.step)
        return np.where((numbers >= 0) & (numbers < len(within)), numbers, -1)
    place = {str(label): i for i, label in enumerate(within)}
    return np.array([place.get(str(label), -1) for label in labels], np.int64)


def listed(labels: Labels, chosen: Sequence[int], most: int = 8) -> str:
    """A few labels for a message."""
    more = f" and {len(chosen) - most:,} more" if len(chosen) > most else ""
    return ", ".join(str(labels[i]) for i in chosen[:most]) + more
