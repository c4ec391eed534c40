# Q is the mean of every return so far.
defaults:
  - /hydra/preset/running_mean@_here_
