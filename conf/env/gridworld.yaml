# Sutton & Barto's Example 4.1.
defaults:
  - /hydra/preset/gridworld@_here_
  - _self_

episodes: 20_000
