# Retrace, which for a greedy target is Watkins's Q(1). It bootstraps, so it is not pure Monte Carlo.
defaults:
  - /hydra/preset/offpolicy_retrace@_here_
