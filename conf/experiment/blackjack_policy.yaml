# @package _global_
# Sutton & Barto's Figure 5.2.
experiment_name: blackjack_policy
episodes: 100_000_000
