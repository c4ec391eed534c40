# Q is the latest round's average.
defaults:
  - /hydra/preset/batch_replacement@_here_
