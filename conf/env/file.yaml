# Your own model: env.path=model.csv
defaults:
  - /hydra/preset/file@_here_
  - _self_
