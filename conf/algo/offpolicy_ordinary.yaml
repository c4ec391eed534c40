# Off-policy control by ordinary importance sampling.
defaults:
  - /preset/offpolicy_ordinary@_here_
