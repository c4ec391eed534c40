# Jobs that differ only in per-run numbers share a launch. For Hydra's own sweeper: hydra/sweeper=basic
_target_: hydra_plugins.torchmc_sweeper.BatchedSweeper
max_jobs: 256 # in one task of the launcher
params: null # key: values, swept as if given on the command line
