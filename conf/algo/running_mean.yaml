# Q is the mean of every return so far.
defaults:
  - /preset/running_mean@_here_
