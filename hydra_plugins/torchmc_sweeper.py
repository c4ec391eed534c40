"""Hands Hydra the batched sweeper. Every Hydra program imports this file, so it imports nothing of torchmc's."""

from typing import Any

from hydra.plugins.sweeper import Sweeper


class BatchedSweeper(Sweeper):
    def __init__(self, max_jobs: int, params: dict[str, str] | None) -> None:
        self.max_jobs, self.params = max_jobs, params or {}

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.context, self.settings = hydra_context, config

    def sweep(self, arguments: list[str]) -> Any:
        from torchmc.app.sweeps import sweep

        listed = [f"{key}={values}" for key, values in self.params.items()]
        return sweep(self.context, self.settings, listed + arguments, self.max_jobs)
