"""ICU-Sepsis (Choudhary, Gupta and Thomas), from the arrays in its own package."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from torchmc.errors import check_flag, missing_extra
from torchmc.mdp import MDP

_TERMINAL = [713, 714, 715]  # death, survival, and the absorbing state


def icu_sepsis(*, admissible_only: bool = False, gamma: float = 1.0, max_steps: int | None = 500) -> MDP:
    """716 states and 25 actions; survival pays 1. Its policies: "clinicians", and "admissible" (uniform on those).

    As in the package, an inadmissible action acts as the mean of the admissible ones. `admissible_only` forbids them
    instead, and gives the clinicians' probability on them to the admissible ones, which leaves every value the same.
    """
    # Importing the package would import the retired `gym` too, which prints a notice.
    package = find_spec("icu_sepsis")
    if package is None or package.origin is None:
        raise missing_extra("ICU-Sepsis", "sepsis")
    assets = Path(package.origin).parent / "envs" / "assets"
    with np.load(assets / "dynamics.npz") as arrays:
        moves, reward, start, clinicians = (arrays[name] for name in ("tx_mat", "r_mat", "d_0", "expert_policy"))
    admissible = np.zeros(clinicians.shape, bool)
    for state, line in enumerate((assets / "admissible_actions.txt").read_text().splitlines()[1:]):
        admissible[state, [int(action) for action in line.split()]] = True
    uniform = admissible / admissible.sum(1, keepdims=True)
    if check_flag("admissible_only", admissible_only):
        clinicians = clinicians * admissible + (clinicians * ~admissible).sum(1, keepdims=True) * uniform
    return MDP.from_dense(
        moves,
        reward,
        start=start,
        terminal=_TERMINAL,
        gamma=gamma,
        max_steps=max_steps,
        allowed=admissible if admissible_only else None,
        policies={"clinicians": clinicians, "admissible": uniform},
    )
