# Sutton & Barto's Example 5.1.
defaults:
  - /hydra/preset/blackjack@_here_
  - _self_

episodes: 2_000_000
