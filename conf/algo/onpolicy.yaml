# On-policy control with an epsilon-greedy policy (Sutton & Barto 5.4).
defaults:
  - /preset/onpolicy@_here_
