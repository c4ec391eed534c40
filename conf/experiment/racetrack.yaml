# @package _global_
# Sutton & Barto's Exercise 5.12, on both built-in tracks.
experiment_name: racetrack
episodes: 2_000_000
runs: 2
