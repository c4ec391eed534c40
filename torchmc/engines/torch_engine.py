"""The readable engine: batched tensor operations, on the CPU or CUDA."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from torchmc import policies, ragged, rules
from torchmc.engines import records as at
from torchmc.engines.records import Batch, Behavior, Method, Played, Rounds, Runs, Tally, World
from torchmc.estimators import Estimator

_STEPS_AT_ONCE = 2**21

Limits = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(episodes' places in the batch, their states, their draws) -> the limits [n, A] of their actions."""
Player = Callable[[Tensor, Tensor, Tensor, int, int, int], Played]
"""(policies without exploring [R, S, A], epsilon [R], keys [R], begin, end, the round's begin) -> run after run."""


def limits_of(prob: Tensor) -> Tensor:
    return rules.limit(prob.cumsum(-1)).long() - 1


def play(world: World, limits: Limits, key: Tensor, episode: Tensor, round_begin: int = 0) -> Played:
    """Play the episodes side by side, dropping each from the batch as it ends."""
    stream = rules.child(key, episode)
    lane = torch.arange(len(key), device=key.device)
    drawer = rules.child(key, torch.full_like(key, round_begin)) if world.start_order == at.EACH_ROUND else stream
    starts = len(world.start_cells) // 8
    spot = rules.alias_spot(0, starts, rules.draws(drawer, rules.salt(key.new_tensor(-1)))[0])
    spot = episode % starts << 31 if world.start_order == at.IN_TURN else spot
    state = world.start_cells[4 * _half(world.start_cells, spot) + 1].long()
    final, length, tape = torch.empty_like(key), torch.empty_like(key), []
    for t in range(world.cap):
        for_action, for_outcome = rules.draws(stream[lane], rules.salt(key.new_tensor(t)))
        if t == 0 and world.starts_at_pairs:
            pair = state
        else:
            pair = state * world.actions + (limits(lane, state, for_action) < for_action[:, None]).sum(1)
        first = world.first_cell[pair].long()
        half = _half(world.cells, rules.alias_spot(first, world.first_cell[pair + 1] - first, for_outcome))
        tape.append((lane, torch.full_like(lane, t), pair, world.rewards[2 * half + 1]))
        final[lane] = state = world.cells[4 * half + 1].long()
        length[lane] = t + 1
        lane, state = lane[state >= 0], state[state >= 0]
        if not len(lane):
            break
    lane, time, pair, reward = map(torch.cat, zip(*tape))
    order = torch.empty_like(lane)
    order[ragged.first_steps(length)[lane] + time] = torch.arange(len(lane), device=lane.device)
    return Played(pair[order], reward[order], length, final)


def samples(
    played: Played, gamma: float, estimator: Estimator, rho: Tensor, u: Tensor | None, tail: Tensor
) -> tuple[Tensor, Tensor]:
    """Each step's N and D (see `estimators.py`), from its rho and u and each episode's tail value."""
    last = ragged.last_steps(played.length)
    longest = int(played.length.max())
    weight = torch.full_like(rho, estimator.d0)
    weight[last] = 1
    if estimator.d1:
        weight = ragged.scan_back(estimator.d1 * ragged.following(rho, last, 0), weight, longest)
    later = ragged.following(torch.zeros_like(rho) if u is None else u, last, tail)
    c = ragged.following(rules.trace(rho, estimator.clip), last, 0)
    return ragged.scan_back(gamma * c, rules.sample(played.reward, weight, later, gamma), longest), weight


def tally(
    world: World, behavior: Behavior, estimator: Estimator, batch: Batch, tail: Tensor | None, first_visit: bool
) -> Tally:
    rows = len(batch.key)
    pairs = len(behavior.ratio)
    planes = 1 + first_visit
    sums = behavior.ratio.new_zeros(rows * planes * pairs, 3)
    cut_at = behavior.ratio.new_zeros(rows, world.states)
    steps = torch.zeros_like(batch.key)
    ends = (batch.end - batch.begin).cumsum(0)
    for begin, end in _chunks(0, int(ends[-1]), world.cap):
        number = torch.arange(begin, end, device=ends.device)
        row = torch.searchsorted(ends, number, right=True)
        played = play(world, partial(_look_up, behavior.limits), batch.key[row], number - (ends - batch.end)[row])
        cut, final = played.final >= 0, played.final.clamp_min(0)
        after = cut_at.new_zeros(len(cut)) if tail is None else torch.where(cut, tail[row, final], 0.0)
        total, weight = samples(played, world.gamma, estimator, behavior.ratio[played.pair], None, after)
        episode = ragged.episode_of(played.length)
        slot = row[episode] * planes * pairs + played.pair
        terms = _terms(total, weight)
        if first_visit:
            slot += pairs * ~ragged.first_visits(episode, played.pair // world.actions, world.states)
            terms *= ragged.first_visits(episode, played.pair, pairs)[:, None]
        sums.index_add_(0, slot, terms)
        cut_at.view(-1).index_add_(0, row * world.states + final, cut.double())
        steps.index_add_(0, row, played.length)
    return Tally(sums.view(rows, planes, pairs, 3), cut_at, steps)


def rollout(world: World, limits: Tensor, key: int, begin: int, end: int) -> list[Played]:
    return rollout_with(world, partial(_look_up, limits), key, begin, end)


def rollout_with(world: World, limits: Limits, key: int, begin: int, end: int) -> list[Played]:
    episodes = torch.arange(begin, end, device=world.cells.device).split(_STEPS_AT_ONCE // 8)
    return [play(world, limits, torch.full_like(some, key), some) for some in episodes]


@torch.inference_mode()  # without autograd's bookkeeping, small operations are a third quicker
def learn(world: World, method: Method, rounds: Rounds, runs: Runs, player: Player | None = None) -> None:
    """`player` stands in for the world's tables where there are none."""
    player = player or partial(_play_round, world, method.uniform_limits.view(world.states, -1)[:, : world.actions])
    allowed = world.allowed.view(world.states, world.actions)
    count = len(runs.key)
    uniform = method.uniform.view(allowed.shape)
    for k, first in enumerate(range(rounds.begin, rounds.end, method.round_size)):
        numbers = rounds.schedule[runs.setting, k].T[..., None, None]  # [columns, R, 1, 1]
        q = runs.q.view(count, *allowed.shape)
        core, target = _policies(method, q, allowed, numbers)
        target = rules.mix(target, uniform, numbers[at.TARGET_EPSILON])
        rho = rules.ratio(target, rules.mix(core, uniform, numbers[at.EPSILON]))
        v, u = (target * q).sum(-1), None
        if method.estimator.bootstraps:
            u = rules.correction(rules.trace(rho, method.estimator.clip), v[..., None], q).ravel()
        sums = q.new_zeros(q.numel(), 3)
        for begin, end in _chunks(first, min(first + method.round_size, rounds.end), world.cap * count):
            played = player(core, numbers[at.EPSILON].ravel(), runs.key, begin, end, first)
            _add_round(world, method, runs, played, rho.ravel(), u, v, sums)
        update(runs, sums.view(count, -1, 3), rounds.schedule[runs.setting, k], method.estimator)


def update(runs: Runs, sums: Tensor, numbers: Tensor, estimator: Estimator) -> None:
    """Fold a round's sums [R, S * A, 3] into Q. `numbers` is each run's row of the schedule."""
    total, weight, visits = sums.unbind(-1)
    weight = weight if estimator.weighted else visits
    new = rules.update(runs.q, runs.weight, total, weight, numbers[:, at.RATE, None], numbers[:, at.GAIN, None])
    for table, values in zip((runs.q, runs.weight), new):
        table.copy_(torch.where(weight > 0, values, table))
    runs.count.add_(visits.long())


def _policies(method: Method, q: Tensor, allowed: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
    """The behaviour and the target before either explores, each [R, S, A]."""
    greedy = policies.greedy_among(q, allowed, lowest=method.lowest_ties)
    behavior = greedy
    if method.behavior == at.SOFTMAX:
        behavior = policies.softmax_among(q, allowed, numbers[at.TEMPERATURE], relative=method.relative_temperature)
    elif method.behavior == at.FIXED:
        behavior = method.fixed.view(allowed.shape).expand_as(q)
    if method.softmax_target:
        return behavior, policies.softmax_among(q, allowed, numbers[at.TARGET_TEMPERATURE], relative=False)
    return behavior, behavior if method.on_policy else greedy


def _play_round(
    world: World, explore: Tensor, core: Tensor, epsilon: Tensor, key: Tensor, begin: int, end: int, first: int
) -> Played:
    run = torch.arange(len(key), device=key.device).repeat_interleave(end - begin)
    exploit = limits_of(core)
    epsilon_limit = limits_of(epsilon[run, None])[:, 0]

    def limits(lane: Tensor, state: Tensor, draw: Tensor) -> Tensor:
        return torch.where(
            rules.explores(draw, epsilon_limit[lane])[:, None], explore[state], exploit[run[lane], state]
        )

    return play(world, limits, key[run], torch.arange(begin, end, device=key.device).repeat(len(key)), first)


def _add_round(
    world: World, method: Method, runs: Runs, played: Played, rho: Tensor, u: Tensor | None, v: Tensor, sums: Tensor
) -> None:
    count, pairs = runs.q.shape
    run = torch.arange(count, device=v.device).repeat_interleave(len(played.length) // count)
    episode, cut = ragged.episode_of(played.length), played.final >= 0
    slot = run[episode] * pairs + played.pair
    tail = v[run, played.final.clamp_min(0)] * (cut & method.bootstrap_cuts)
    rho = rho[slot]
    total, weight = samples(played, world.gamma, method.estimator, rho, None if u is None else u[slot], tail)
    terms = _terms(total, weight)
    if method.first_visit:
        terms *= ragged.first_visits(episode, played.pair, pairs)[:, None]
    sums.index_add_(0, slot, terms)
    whole = (method.estimator.d0 + method.estimator.d1 * rho * weight)[ragged.first_steps(played.length)]
    earned = torch.zeros_like(tail).index_add_(0, episode, played.reward)
    runs.totals.index_add_(0, run, torch.stack([played.length, cut, earned, whole, whole * whole], 1))


def _terms(total: Tensor, weight: Tensor) -> Tensor:
    return torch.stack([total, weight, torch.ones_like(weight)], 1)


def _half(cells: Tensor, spot: Tensor) -> Tensor:
    cell, coin = rules.alias_cell(spot)
    return 2 * cell + (coin > cells[8 * cell])


def _look_up(table: Tensor, lane: Tensor, state: Tensor, draw: Tensor) -> Tensor:
    return table[state]


def _chunks(begin: int, end: int, steps_each: int) -> list[tuple[int, int]]:
    size = max(1, _STEPS_AT_ONCE // steps_each)
    return [(first, min(first + size, end)) for first in range(begin, end, size)]
