"""The estimators of V and Q tables, each a row of coefficients.

Backwards from D = 1 and N = r at an episode's last step, with a prime marking the next step:

    D = d0 + d1 rho' D'        N = r D + gamma (u' + c' N')        c = min(rho, clip)

u is V - c Q for an estimator that bootstraps, else 0. Q is the sum of N over the sum of D (weighted) or over the
count. V takes the step's own ratio too: its sample is u + c N, and its weight c D.
"""

from collections.abc import Callable
from typing import NamedTuple

from torchmc.errors import check_choice

NO_CLIP = 1e300


class Estimator(NamedTuple):
    d0: float
    d1: float
    weighted: bool
    clip: float = NO_CLIP
    bootstraps: bool = False


ESTIMATORS: dict[str, Callable[[float], Estimator]] = {
    "ordinary": lambda gamma: Estimator(0.0, 1.0, weighted=False),
    "weighted": lambda gamma: Estimator(0.0, 1.0, weighted=True),
    "per_decision": lambda gamma: Estimator(1.0, 0.0, weighted=False),
    "discounting_aware": lambda gamma: Estimator(1 - gamma, gamma, weighted=False),
    "weighted_discounting_aware": lambda gamma: Estimator(1 - gamma, gamma, weighted=True),
    "retrace": lambda gamma: Estimator(1.0, 0.0, weighted=False, clip=1.0, bootstraps=True),
}
FOR_PREDICTION = [name for name, make in ESTIMATORS.items() if not make(1.0).bootstraps]


def named(name: str, gamma: float) -> Estimator:
    check_choice("estimator", name, ESTIMATORS)
    return ESTIMATORS[name](gamma)
