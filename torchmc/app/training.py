"""Control jobs that share a launch: learning, curves and checkpoints."""

import sys
import time
from typing import Any

import numpy as np
import torch

from torchmc import storage
from torchmc.app import folders, interruptions, outputs, plans
from torchmc.app.curves import Curves
from torchmc.app.plans import Plan
from torchmc.app.scoring import Scorer, played_value
from torchmc.engines import on_host
from torchmc.engines import records as at
from torchmc.learn.learner import Control, Learner, Member
from torchmc.learn.options import preset
from torchmc.learn.schedules import schedules
from torchmc.mdp import MDP
from torchmc.simulator import Simulator

_STATE = ("q", "weight", "count", "totals")
_STEPS_AN_EPISODE = 8  # a low guess, for sharing time between learning and scoring
_SCORING_EPISODES = 10_000


def member(plan: Plan) -> Member:
    return Member(preset(plan.name, **plan.options), int(plan.job.config["seed"]), plan.runs)


class Training:
    """Making one checks everything and writes nothing."""

    def __init__(self, batch: list[Plan]) -> None:
        self.plans = batch
        self.config = batch[0].job.config
        self.env = batch[0].env
        self.episodes = batch[0].episodes
        self.learner = Learner(
            self.env, list(map(member, batch)), self.episodes, self.config["device"], self.config["engine"]
        )
        self.scorer = Scorer(self.env) if isinstance(self.env, MDP) else None
        if self.scorer:
            # Now, to refuse a model that has no optimum, and before learning takes up memory.
            _ = self.scorer.optimum, self.scorer.uniform_value
        self.curves = [Curves(plan.runs) for plan in batch]
        self.seconds = [0.0] * len(batch)
        self.scores: dict[int, dict[str, Any]] = {}  # of each job's latest point
        self.totals_at_point = np.zeros(self.learner.runs.totals.shape)
        for i, (plan, share) in enumerate(zip(batch, self.learner.shares)):
            if saved := plan.checkpoint:
                self.learner.episodes = saved["episodes"]
                self.learner.rounds = saved["rounds"]
                self.curves[i] = Curves(**saved["curves"])
                self.seconds[i] = saved["seconds"]
                self.totals_at_point[share] = saved["totals_at_point"]
                for name in _STATE:
                    getattr(self.learner.runs, name)[share] = self.learner.choice.put(saved[name].numpy())

    def run(self) -> list[dict[str, Any]]:
        learner, points = self.learner, self._points()
        started = saved_at = time.monotonic()
        bar = outputs.progress(total=self.episodes, initial=learner.episodes, unit=" episodes", unit_scale=True)
        with interruptions.held_back() as at_safe_point, bar:
            for plan in self.plans:
                plan.take_folder()
            boards = [outputs.open_board(plan, self._last_numbers(i)) for i, plan in enumerate(self.plans)]
            for point in (
                point for point in points if point > max(self.curves[0].x, default=0) and point >= learner.episodes
            ):
                while learner.episodes < point:
                    self._advance(point)
                    bar.update(learner.episodes - bar.n)
                    at_safe_point(self._stop)
                    if time.monotonic() - saved_at >= self.config["checkpoint_seconds"]:
                        self._save()
                        saved_at = time.monotonic()
                for i in range(len(self.plans)):
                    self._add_point(i, len(points))
                if time.monotonic() - started > 2:  # long enough for someone to be watching
                    for board, curves in zip(boards, self.curves):
                        board.add_curves(curves)
            self._save()
        return [self._finish(i, board) for i, board in enumerate(boards)]

    def _advance(self, until: int) -> None:
        started = time.perf_counter()
        self.learner.advance(until)
        each_run = (time.perf_counter() - started) / len(self.totals_at_point)
        self.seconds = [seconds + each_run * plan.runs for seconds, plan in zip(self.seconds, self.plans)]

    def _points(self) -> list[int]:
        """Ends of rounds, closer together early on, when the policy changes most."""
        count = self.config["curve_points"]
        size = self.learner.method.round_size
        if self.scorer:
            least = 10 if self.scorer.cost < 10**6 else 1
            count = min(count, max(least, int(self.episodes * _STEPS_AN_EPISODE / self.scorer.cost)))
        rounds = np.ceil(self.episodes / size * (np.arange(1, count + 1) / count) ** 2).astype(np.int64)
        return sorted({*np.minimum(rounds * size, self.episodes).tolist(), self.episodes})

    def _add_point(self, i: int, points: int) -> None:
        learner = self.learner
        curves = self.curves[i]
        share = self.learner.shares[i]
        result, totals = learner.result(i), on_host(learner.runs.totals[share])
        since = (totals - self.totals_at_point[share]).T
        played = learner.episodes - max(curves.x, default=0)
        self.totals_at_point[share] = totals
        self.scores[i] = self._score(i, result, self.episodes // (8 * points))
        values = {"greedy_value": self.scores[i]["greedy_value"]}
        if self.scorer:
            values["q_error"] = self.scorer.q_error(result.q)
        values |= {"sampled_return": since[at.RETURNS] / played, "episode_length": since[at.STEPS] / played}
        values |= {name: [number] for name, number in self._numbers(i, learner.episodes).items()}
        if learner.method.on_policy or learner.method.estimator.d1:  # the others give an episode no one weight
            values["ess_share"] = since[at.WEIGHTS] ** 2 / np.maximum(since[at.SQUARED_WEIGHTS], 1e-300) / played
        curves.add(learner.episodes, values)

    def _numbers(self, i: int, episodes: int) -> dict[str, float]:
        """Epsilon, and the temperature if there is one, in the round that ends after this many episodes."""
        options = self.learner.members[i].options
        size = self.learner.method.round_size
        rounds_done = (episodes - 1) // size
        row = schedules([options], rounds_done, rounds_done * size, episodes)[0, 0]
        return {"epsilon": row[at.EPSILON]} | (
            {"temperature": row[at.TEMPERATURE]} if options.kind == "boltzmann" else {}
        )

    def _last_numbers(self, i: int) -> dict[str, float]:
        return self._numbers(i, max(self.episodes, self.learner.method.round_size + 1))

    def _score(self, i: int, result: Control, episodes: int) -> dict[str, Any]:
        if self.scorer:
            return {"greedy_value": self.scorer.values(result.policy.numpy())}
        assert isinstance(self.env, Simulator)
        keys = self.learner.runs.key[self.learner.shares[i]].tolist()
        episodes = max(episodes, 30)
        found = [played_value(self.env, policy, key, episodes) for policy, key in zip(result.policy, keys)]
        return {"greedy_value": [run.mean for run in found], "greedy_interval": [run.band for run in found]}

    def _save(self) -> None:
        learner = self.learner
        for plan, share, curves, seconds in zip(self.plans, learner.shares, self.curves, self.seconds):
            tables = {name: torch.tensor(on_host(getattr(learner.runs, name)[share])) for name in _STATE}
            progress = {
                "episodes": learner.episodes,
                "rounds": learner.rounds,
                "seconds": seconds,
                "curves": vars(curves),
            }
            whose = {"model": plan.fingerprint, "identity": plans.identity(plan.job.config)}
            at_point = {"totals_at_point": self.totals_at_point[share].tolist()}
            storage.save(plan.job.folder / plans.CHECKPOINT, "checkpoint", tables | progress | whose | at_point)

    def _stop(self) -> None:
        self._save()
        folder = self.plans[0].job.folder
        sweep = next((parent for parent in folder.parents if (parent / folders.SWEEP).exists()), folder)
        print(
            f"\nSaved after {self.learner.episodes:,} episodes. To go on: python -m torchmc.train "
            f"resume={folders.shown(sweep)}",
            file=sys.stderr,
        )

    def _finish(self, i: int, board: Any) -> dict[str, Any]:
        learnt = self.learner.result(i)
        exact_score = self.scores.get(i) if self.scorer else None
        result = exact_score or self._score(i, learnt, min(_SCORING_EPISODES, self.episodes // 2))
        result |= {name: getattr(learnt, name) for name in ("episodes", "steps", "engine", "cut_share")}
        result |= {"seconds": self.seconds[i], "device": str(self.learner.choice.device)}
        tables = {name: getattr(learnt, name) for name in ("policy", "q", "v", "count")}
        return outputs.finish(self.plans[i], board, self.curves[i], self.scorer, result, **tables)
