# Dynamic programming, for contrast.
defaults:
  - /preset/value_iteration@_here_
