# Monte Carlo ES (Sutton & Barto 5.3).
defaults:
  - /preset/exploring_starts@_here_
