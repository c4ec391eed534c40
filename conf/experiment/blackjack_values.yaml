# @package _global_
# Sutton & Barto's Figure 5.1.
experiment_name: blackjack_values
episodes: 500_000
