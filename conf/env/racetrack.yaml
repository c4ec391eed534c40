# Sutton & Barto's Exercise 5.12.
defaults:
  - /hydra/preset/racetrack@_here_
  - _self_
