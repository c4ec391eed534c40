"""python -m benchmarks.coverage: how often the default 95% interval from a log is wrong, over 300 logs a setting."""

from collections.abc import Iterator

import numpy as np

import torchmc as mc
from benchmarks.timing import heading, row
from torchmc.offline.estimators import ESTIMATORS

LOGS = 300


def settings() -> Iterator[tuple[str, mc.MDP, object, object, int]]:
    """A name, the model, the behaviour, the target, and the episodes in a log."""

    def near_greedy(mdp: mc.MDP, epsilon: float) -> object:
        return mc.policies.epsilon_greedy(mc.exact.solve(mdp).q, epsilon, mdp.allowed)

    cards, robot, small = mc.envs.blackjack(), mc.envs.grid(), mc.envs.random_mdp(12, 3, termination=0.1, seed=1)
    for target in (0.4, 0.33, 0.27), (0.5, 0.3, 0.2), (0.7, 0.2, 0.1):
        yield f"12 random states, uniform to {target}", small, "uniform", [target] * 12, 300
    yield "Blackjack, uniform to optimal", cards, "uniform", "optimal", 1000
    yield "Robot, epsilon 0.3 to 0.1", robot, near_greedy(robot, 0.3), near_greedy(robot, 0.1), 300
    yield "Robot, uniform to epsilon 0.1", robot, "uniform", near_greedy(robot, 0.1), 300
    sepsis = mc.envs.icu_sepsis(admissible_only=True)
    clinicians = mc.policies.checked("clinicians", sepsis)
    for share in 0.2, 0.6:
        target = (1 - share) * clinicians + share * mc.exact.solve(sepsis).policy
        yield f"ICU-Sepsis, clinicians to {share:.0%} optimal", sepsis, clinicians, target, 1000
    for name in "FrozenLake8x8-v1", "Taxi-v4":
        mdp = mc.MDP.from_gymnasium(name)
        yield f"{name}, uniform to epsilon 0.1", mdp, "uniform", near_greedy(mdp, 0.1), 300


if __name__ == "__main__":
    heading("Behaviour to target", "Episodes", "Value", "Median ESS", "Wrong", "Declined", "Median width")
    errors = {}
    for name, mdp, behavior, target, episodes in settings():
        target = mc.policies.checked(target, mdp)
        exact = {horizon: mc.exact.evaluate(mdp, target, horizon=horizon).value for horizon in (None, mdp.max_steps)}
        found = [
            mc.estimate(mc.rollout(mdp, behavior, episodes=episodes, seed=seed), target, gamma=mdp.gamma)
            for seed in range(LOGS)
        ]
        given = [each for each in found if not each.declined]
        wrong = sum(not each.low <= exact[each.horizon] <= each.high for each in given)
        width = float(np.median([each.high - each.low for each in given])) if given else "-"
        row(
            name,
            episodes,
            exact[None],
            float(np.median([each.ess for each in found])),
            f"{wrong / LOGS:.1%}",
            f"{1 - len(given) / LOGS:.1%}",
            width,
        )
        values = np.array([[each.value, *each.estimates.values()] for each in found], float)
        errors[name] = np.sqrt(np.nanmean((values - [[exact[each.horizon]] for each in found]) ** 2, 0))
    heading("Root mean squared error", "value", *(name.replace("_", " ") for name in ESTIMATORS))
    for name, error in errors.items():
        row(name, *(f"{number:.2g}" for number in error))
