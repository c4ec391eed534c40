# On-policy control with an epsilon-greedy policy (Sutton & Barto 5.4).
defaults:
  - /hydra/preset/onpolicy@_here_
