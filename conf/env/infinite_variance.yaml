# Sutton & Barto's Example 5.5.
defaults:
  - /hydra/preset/infinite_variance@_here_
  - _self_

episodes: 100_000
