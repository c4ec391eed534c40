# Li's cleaning robot.
defaults:
  - /preset/grid@_here_
  - _self_
