# Li's Q <- (1 - rate) Q + rate x the round's average of first-visit returns.
defaults:
  - /hydra/preset/incremental@_here_
