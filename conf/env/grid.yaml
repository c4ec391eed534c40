# Li's cleaning robot.
defaults:
  - /hydra/preset/grid@_here_
  - _self_
