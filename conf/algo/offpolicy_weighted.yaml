# Off-policy control by weighted importance sampling (Sutton & Barto 5.7).
defaults:
  - /hydra/preset/offpolicy_weighted@_here_
