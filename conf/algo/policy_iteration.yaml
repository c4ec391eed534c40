# Dynamic programming, for contrast.
defaults:
  - /hydra/preset/policy_iteration@_here_
