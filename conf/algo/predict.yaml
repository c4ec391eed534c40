# Estimate a fixed policy's values.
defaults:
  - /hydra/preset/predict@_here_
