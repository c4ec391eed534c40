# Off-policy control by ordinary importance sampling.
defaults:
  - /hydra/preset/offpolicy_ordinary@_here_
