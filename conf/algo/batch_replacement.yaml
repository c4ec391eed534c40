# Q is the latest round's average.
defaults:
  - /preset/batch_replacement@_here_
