"""Exact values by dynamic programming, on sparse tables, for any gamma up to and including 1."""

from torchmc.exact.evaluation import Solution, evaluate
from torchmc.exact.optimum import policy_iteration, solve, value_iteration

__all__ = ["Solution", "evaluate", "policy_iteration", "solve", "value_iteration"]
