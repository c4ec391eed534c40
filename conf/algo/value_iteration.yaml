# Dynamic programming, for contrast.
defaults:
  - /hydra/preset/value_iteration@_here_
