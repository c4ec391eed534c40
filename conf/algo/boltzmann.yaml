# On-policy control with a softmax policy.
defaults:
  - /hydra/preset/boltzmann@_here_
