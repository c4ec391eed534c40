# Estimate a fixed policy's values.
defaults:
  - /preset/predict@_here_
