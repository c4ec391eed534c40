# @package _global_
# Sutton & Barto's Figure 5.4.
experiment_name: infinite_variance
episodes: 10_000_000
runs: 10
