"""Playing episodes to keep."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import engines, policies
from torchmc.compiled import kernel
from torchmc.engines import sampler
from torchmc.engines.records import Played
from torchmc.episodes import Episodes
from torchmc.errors import InputError, check_count
from torchmc.mdp import MDP
from torchmc.parallel import in_parallel
from torchmc.simulator import Simulator


def rollout(
    env: MDP | Simulator, policy: Any, *, episodes: int, seed: int = 0, device: str = "auto", engine: str = "auto"
) -> Episodes:
    """Episodes under a policy, on the CPU. They are those that run 0 of `predict` plays with this seed."""
    env, episodes = check_env(env), check_count("episodes", episodes)
    table = policies.checked(policy, env)
    key = int(sampler.run_keys(seed, 1)[0])
    if isinstance(env, Simulator):
        env.choose(engine, device)
        return _keep([env.play(table, key, 0, episodes)], table, env)
    choice = engines.choose(engine, device, at_once=0, episodes=episodes)  # copying back outweighs a GPU's gain
    world = sampler.world(env, choice)
    limits = sampler.behavior(table, table, choice).limits
    if episodes * env.max_steps > 2**26:
        trial = Played.joined(choice.engine.rollout(world, limits, key, 0, min(episodes, 16)))
        steps = episodes * len(trial.pair) // len(trial.length)
        engines.check_memory(56 * steps + 48 * episodes, table.device, f"{episodes:,} episodes")
    return _keep(choice.engine.rollout(world, limits, key, 0, episodes), table, env)


def _keep(pieces: list[Played], policy: Tensor, env: MDP | Simulator) -> Episodes:
    ends = np.cumsum([len(piece.pair) for piece in pieces]).tolist()
    columns = [np.empty(ends[-1], kind) for kind in (np.int32, np.int32, np.float64, np.float64)]

    def unpack(i: int) -> None:
        pair = pieces[i].pair.int().cpu().numpy()
        reward = pieces[i].reward.cpu().numpy()
        _unpack(
            pair, reward, policy.numpy().ravel(), policy.shape[1], *(c[ends[i] - len(pair) : ends[i]] for c in columns)
        )

    in_parallel(unpack, range(len(pieces)))
    state, action, reward, prob = map(torch.from_numpy, columns)
    length, final = (np.concatenate([piece[i].cpu().numpy() for piece in pieces]) for i in (2, 3))
    return Episodes(
        state=state,
        action=action,
        reward=reward,
        behavior_prob=prob,
        target_prob=None,
        length=torch.from_numpy(length),
        cut=torch.from_numpy(final >= 0),
        unfinished=torch.zeros(len(final), dtype=torch.bool),
        final_state=torch.from_numpy(np.maximum(final, ~final)),
        states=env.states,
        actions=env.actions,
        env=env,
    )


@kernel
def _unpack(
    pairs: Any, rewards: Any, policy: Any, actions: int, state: Any, action: Any, reward: Any, prob: Any
) -> None:
    for i in range(len(pairs)):
        state[i] = np.int32((pairs[i] + 0.5) * (1 / actions))  # exact, and quicker than dividing integers
        action[i], reward[i] = pairs[i] - state[i] * actions, rewards[i]
    for i in range(len(pairs)):
        prob[i] = policy[np.uint32(pairs[i])]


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
