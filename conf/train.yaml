defaults:
  - command
  - _self_
  - env: grid
  - algo: offpolicy_weighted
  - experiment: null
  - override hydra/sweeper: batched

episodes: null # of each run; null is env.episodes, or 200,000 for a simulator
runs: null # null is 8, or 1 for a simulator or a table of over 2 million pairs
seed: 0
gamma: null # null is env.gamma
device: auto # or cpu, cuda, cuda:N
engine: auto # or torch, numba, triton
resume: null # the folder of a run or a sweep to continue
curve_points: 40 # at most: there are fewer where scoring them would cost more than the learning
checkpoint_seconds: 15
experiment_name: null

hydra:
  callbacks:
    sweep:
      _target_: torchmc.app.sweeps.SweepFolder
