# A random MDP of any size.
defaults:
  - /preset/random_mdp@_here_
  - _self_
