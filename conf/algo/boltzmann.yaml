# On-policy control with a softmax policy.
defaults:
  - /preset/boltzmann@_here_
