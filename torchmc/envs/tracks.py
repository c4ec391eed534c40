"""Sutton & Barto's Exercise 5.12: the racetrack."""

from pathlib import Path

import numpy as np

from torchmc.errors import InputError, check_number
from torchmc.layout import BLANK, WALL, Layout
from torchmc.mdp import MDP, check_size

START, FINISH = "S", "F"
_SPEEDS = 5

TRACKS = {
    "bend": """
        #####..........F
        ###............F
        ##.............F
        #..............F
        #..............F
        #.........######
        #........#######
        #........#######
        #.......########
        #.......########
        ##......########
        ##......########
        ##......########
        ##......########
        ###.....########
        ###.....########
        ###.....########
        ###SSSSS########
    """,
    "dogleg": """
        ###############..........F
        #############............F
        ############.............F
        ############.............F
        ############.......#######
        ############......########
        ###########.......########
        #########.........########
        ######............########
        ####.............#########
        ##.............###########
        #...........##############
        #.........################
        #........#################
        ........##################
        ........##################
        ........##################
        ........##################
        ........##################
        SSSSSSSS##################
    """,
}


def racetrack(
    track: str | Path = "bend", *, noise: float = 0.1, gamma: float = 1.0, max_steps: int | None = 500
) -> MDP:
    """`track` is "bend", "dogleg", a text file, or the text itself: `#` off the track, `.` on it, `S` and `F`.

    A state is "row|column|speed up|speed right", and an action changes each speed by -1, 0 or 1; with probability
    `noise` it is ignored. An action that would take a speed outside 0 to 4, or both to 0, is not allowed. The car
    passes through the cells nearest to its straight path, one for each unit of its larger speed. The first that is
    not plain track decides: the finish ends the episode, and anything else puts the car at rest on a random start
    cell. Every step pays -1, the last too.
    """
    marks, noise = _parse(track), check_number("noise", noise, 0, 1)
    on_track, line = (marks == BLANK) | (marks == START), marks == START
    exists = np.broadcast_to(on_track[..., None, None], (*marks.shape, _SPEEDS, _SPEEDS)).copy()
    exists[..., 0, 0] = line
    states = np.argwhere(exists)
    number = np.cumsum(exists).reshape(exists.shape) - 1
    starts = number[..., 0, 0][line]
    check_size(len(states), 9, 2 * len(starts))

    changes = np.indices((3, 3)).reshape(2, -1).T - 1
    wanted = states[:, None, 2:] + changes
    allowed = ((wanted >= 0) & (wanted < _SPEEDS)).all(-1) & wanted.any(-1)
    speed = np.stack(np.broadcast_arrays(wanted.clip(0, _SPEEDS - 1), states[:, None, 2:]), 2)  # [S, A, 2, 2]
    padded = np.pad(marks, _SPEEDS, constant_values=WALL)
    reach = np.maximum(speed.max(-1, keepdims=True), 1)
    finished = crashed = np.zeros(speed.shape[:-1], bool)
    for part in range(1, _SPEEDS):
        cell = states[:, None, None, :2] + (2 * speed * np.minimum(part, reach) + reach) // (2 * reach) * [-1, 1]
        mark = padded[cell[..., 0] + _SPEEDS, cell[..., 1] + _SPEEDS]
        finished, crashed = finished | ((mark == FINISH) & ~crashed), crashed | ((mark == WALL) & ~finished)
    cell = np.where((finished | crashed)[..., None], 0, cell)
    landed = np.where(finished, starts[0], number[cell[..., 0], cell[..., 1], speed[..., 0], speed[..., 1]])

    share = np.where(crashed[..., None], 1 / len(starts), np.arange(len(starts)) == 0)
    prob = (share * np.array([1 - noise, noise])[:, None]).reshape(len(states), 9, -1)
    return MDP(
        next_state=np.where(crashed[..., None], starts, landed[..., None]).reshape(prob.shape),
        prob=prob,
        reward=np.full(prob.shape, -1.0),
        terminated=finished.repeat(len(starts), -1),
        start=np.isin(np.arange(len(states)), starts) / len(starts),
        gamma=gamma,
        max_steps=max_steps,
        allowed=allowed,
        states=["|".join(map(str, state)) for state in states.tolist()],
        actions=[f"up{up:+}|right{right:+}" for up, right in changes.tolist()],
        layout=Layout({"": ["".join(row) for row in marks]}, np.pad(states[:, :2], ((0, 0), (1, 0)))),
    )


def _parse(track: str | Path) -> np.ndarray:
    text = TRACKS.get(str(track), str(track))
    if "\n" not in text:
        try:
            text = Path(text).read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"The track must be {' or '.join(TRACKS)}, or a UTF-8 text file: {error}") from None
    rows = [(number, line.strip().upper()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    for number, row in rows:
        if unknown := set(row) - {WALL, BLANK, START, FINISH}:
            raise InputError(
                f"The track has {min(unknown)!r} on line {number}. Use only # (off it), . (on it), S and F."
            )
        if len(row) != len(rows[0][1]):
            raise InputError(
                f"The track's line {number} has {len(row)} cells, not {len(rows[0][1])}. Fill it out with #."
            )
    marks = np.array([list(row) for _, row in rows], dtype=str)
    if START not in marks or FINISH not in marks:
        raise InputError("The track needs at least one start cell (S) and one finish cell (F).")
    return marks
