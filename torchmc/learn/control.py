"""Monte Carlo control."""

from typing import Any

from torchmc.episodes import Episodes
from torchmc.errors import check_count
from torchmc.learn.learner import Control, Learner, Member
from torchmc.learn.options import Options, preset
from torchmc.learn.rollouts import check_env, refuse_for_logs
from torchmc.mdp import MDP
from torchmc.simulator import Simulator

DEFAULT_EPISODES = 400_000


def control(
    env: MDP | Simulator | Episodes,
    method: str | Options | None = None,
    *,
    episodes: int | None = None,
    runs: int = 1,
    seed: int = 0,
    device: str = "auto",
    engine: str = "auto",
    gamma: float | None = None,
    **options: Any,
) -> Control:
    """Learn a policy in `runs` independent runs of `episodes` episodes each.

    `method` names a preset of `Options`, and keywords change its fields. It defaults to "offpolicy_weighted", or
    for a log to "offpolicy_retrace". A log needs `gamma`, and takes `hold_out`: the share of its episodes that are
    kept back to score the policy.
    """
    if isinstance(env, Episodes):
        from torchmc.offline.control import control_from_log

        refuse_for_logs(episodes, runs)
        return control_from_log(env, method or "offpolicy_retrace", gamma, seed, **options)
    episodes = check_count("episodes", DEFAULT_EPISODES if episodes is None else episodes)
    member = Member(preset(method or "offpolicy_weighted", **options), seed, check_count("runs", runs))
    learner = Learner(check_env(env, gamma), [member], episodes, device, engine)
    while learner.episodes < episodes:
        learner.advance(episodes)
    return learner.result()
