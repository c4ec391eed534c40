"""Playing episodes to keep."""

from typing import Any

from torchmc import engines, policies
from torchmc.engines import sampler
from torchmc.episodes import Episodes
from torchmc.errors import InputError, check_count
from torchmc.mdp import MDP
from torchmc.simulator import Simulator


def rollout(
    env: MDP | Simulator, policy: Any, *, episodes: int, seed: int = 0, device: str = "auto", engine: str = "auto"
) -> Episodes:
    """Episodes under a policy, on the CPU. They are those that run 0 of `predict` plays with this seed."""
    env, episodes = check_env(env), check_count("episodes", episodes)
    table = policies.checked(policy, env)
    key = int(sampler.run_keys(seed, 1))
    if isinstance(env, Simulator):
        env.choose(engine, device)
        return Episodes.from_played(env.play(table, key, 0, episodes), table, env)
    choice = engines.choose(engine, device, at_once=0, episodes=episodes)  # copying back outweighs a GPU's gain
    world, limits = sampler.world(env, choice.device), sampler.behavior(table, table, choice.device).limits
    if episodes * env.max_steps > 2**26:
        trial = choice.engine.rollout(world, limits, key, 0, min(episodes, 16))
        steps = episodes * len(trial.pair) // len(trial.length)
        engines.check_memory(56 * steps + 48 * episodes, table.device, f"{episodes:,} episodes")
    return Episodes.from_played(choice.engine.rollout(world, limits, key, 0, episodes), table, env)


def check_env(env: Any, gamma: float | None = None) -> MDP | Simulator:
    if not isinstance(env, MDP | Simulator):
        raise InputError(
            f"Expected an MDP or a Simulator, but got {type(env).__name__}. For a Gymnasium environment use "
            "MDP.from_gymnasium(...), or Simulator(...) if it has no table."
        )
    return env if gamma is None else env.replace(gamma=gamma)


def refuse_for_logs(episodes: int | None, runs: int) -> None:
    if episodes is not None or runs != 1:
        raise InputError("A log is used whole and once, so episodes and runs do not apply. Slice it: log[:1000].")
