"""Blackjack as in Sutton & Barto's Example 5.1, as exact tables."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np

from torchmc.envs.arrays import outcome_tables
from torchmc.errors import InputError
from torchmc.layout import BLANK, Layout
from torchmc.mdp import MDP

Hand = tuple[int, bool]  # the sum, and whether an ace in it counts 11

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_NATURAL = (22, True)  # a two-card 21, which beats any other
_HANDS = [*((total, False) for total in range(4, 22)), *((total, True) for total in range(12, 22)), _NATURAL]
_STATES = {state: i for i, state in enumerate(product(_HANDS, _CARDS))}
STICK, HIT = 0, 1


def blackjack(*, start: str | None = None, gamma: float = 1.0, max_steps: int | None = 32) -> MDP:
    """290 states with labels such as "hard 16 v 10", "soft 13 v 2" and "natural v A". Its policy: "stick_on_20".

    The game starts from a two-card deal, or from the state that `start` names.
    """
    outcomes = []
    over = _STATES[(21, False), 10]  # ended games point at a state that play also enters, so none looks terminal
    for (hand, showing), state in _STATES.items():
        for result, prob in _results(hand, showing).items():
            outcomes.append((state, STICK, over, prob, result, True))
        for card, prob in _CARDS.items():
            drawn = _add((21, True) if hand == _NATURAL else hand, card)
            bust = drawn[0] > 21
            outcomes.append((state, HIT, over if bust else _STATES[drawn, showing], prob, -bust, bust))
    labels = [_label(*state) for state in _STATES]
    dealt = np.zeros(len(_STATES))
    if start is None:
        for first, second, showing in product(_CARDS, repeat=3):
            dealt[_STATES[_deal(first, second), showing]] += _CARDS[first] * _CARDS[second] * _CARDS[showing]
    elif start in labels:
        dealt[labels.index(start)] = 1
    else:
        raise InputError(f'start is {start!r}, but must name a state, such as "soft 13 v 2" or "hard 16 v A".')
    state_of, action_of, next_state, probs, reward, terminated = zip(*outcomes)
    columns = {"next_state": next_state, "prob": probs, "reward": reward, "terminated": terminated}
    return MDP(
        **outcome_tables((len(_STATES), 2), state_of, action_of, **columns),
        start=dealt,
        gamma=gamma,
        max_steps=max_steps,
        states=labels,
        actions=("stick", "hit"),
        policies={"stick_on_20": [[hand[0] >= 20, hand[0] < 20] for hand, _ in _STATES]},
        layout=_layout(),
    )


def _add(hand: Hand, card: int) -> Hand:
    low, has_ace = hand[0] - 10 * hand[1] + card, hand[1] or card == 1
    return (low + 10, True) if has_ace and low <= 11 else (low, False)


def _deal(first: int, second: int) -> Hand:
    hand = _add(_add((0, False), first), second)
    return _NATURAL if hand[0] == 21 else hand


@cache
def _dealer_ends(hand: Hand) -> dict[int, float]:
    """The chance of each final sum; a bust is 0, and a natural 22."""
    if hand[0] >= 17:
        return {hand[0] if hand[0] <= 21 or hand == _NATURAL else 0: 1.0}
    ends: dict[int, float] = Counter()  # type: ignore[assignment]
    for card, prob in _CARDS.items():
        for total, chance in _dealer_ends(_add(hand, card)).items():
            ends[total] += prob * chance
    return ends


def _results(hand: Hand, showing: int) -> dict[int, float]:
    """The chance of each reward for sticking. A dealer's natural counts only against the player's."""
    results = dict.fromkeys((-1, 0, 1), 0.0)
    for hidden, prob in _CARDS.items():
        for total, chance in _dealer_ends(_deal(showing, hidden)).items():
            results[int(np.sign(hand[0] - (total if hand == _NATURAL else min(total, 21))))] += prob * chance
    return results


def _label(hand: Hand, showing: int) -> str:
    held = "natural" if hand == _NATURAL else f"{'soft' if hand[1] else 'hard'} {hand[0]}"
    return f"{held} v {'A' if showing == 1 else showing}"


def _layout() -> Layout:
    """The book's charts: sums from 21 down to 12, against the dealer's card."""
    cell = [(int(not soft) if 12 <= total <= 21 else -1, 21 - total, card - 1) for (total, soft), card in _STATES]
    maps = {title: [BLANK * 10] * 10 for title in ("Usable ace", "No usable ace")}
    rows = ("Player's sum", *map(str, range(21, 11, -1)))
    columns = ("Dealer shows", "A", *map(str, range(2, 11)))
    return Layout(maps, np.array(cell), "SH", rows, columns)
