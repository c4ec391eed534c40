# Your own model: env.path=model.csv
defaults:
  - /preset/file@_here_
  - _self_
