# Any discrete Gymnasium environment: env.id=Taxi-v4 +env.kwargs.is_rainy=true
defaults:
  - /hydra/preset/gymnasium@_here_
  - _self_

episodes: 1_000_000
kwargs: {}
