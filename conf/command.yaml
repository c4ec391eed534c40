# What train and evaluate share.
hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  # Hydra would write over an earlier run's config before we could refuse its folder, so we write the config.
  output_subdir: null
  job_logging:
    version: 1
    handlers:
      file:
        delay: true
    root:
      handlers: []
  hydra_logging:
    root:
      handlers: []
  help:
    template: |
      python -m torchmc.${hydra.job.name} [key=value ...]      (-m sweeps: key=a,b)

      == Groups: choose one with group=name ==

      $APP_CONFIG_GROUPS

      == Keys, with their defaults ==

      $CONFIG
      The manual is in docs/; start with docs/tutorial.md.
