# Dynamic programming, for contrast.
defaults:
  - /preset/policy_iteration@_here_
