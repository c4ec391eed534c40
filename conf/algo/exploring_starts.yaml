# Monte Carlo ES (Sutton & Barto 5.3).
defaults:
  - /hydra/preset/exploring_starts@_here_
