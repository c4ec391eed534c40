# @package _global_
# Sutton & Barto's Figure 5.3.
experiment_name: blackjack_offpolicy
episodes: 10_000
runs: 2000
