# Needs the extra: pip install ".[sepsis]"
defaults:
  - /hydra/preset/icu_sepsis@_here_
  - _self_

episodes: 1_000_000
