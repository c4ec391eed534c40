# A random MDP of any size.
defaults:
  - /hydra/preset/random_mdp@_here_
  - _self_
