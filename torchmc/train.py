"""python -m torchmc.train env=grid algo=offpolicy_weighted"""

import hydra
from omegaconf import DictConfig

from torchmc.app import command, presets, sweeps


@hydra.main(config_path=command.CONF, config_name="train", version_base="1.3")
def train(config: DictConfig) -> float:
    """Gives the job's score, for a sweeper to optimise."""
    with command.plain_errors():
        return sweeps.run_hydra_job(config)


def main() -> None:
    presets.register()
    with command.as_command():
        train()
        sweeps.SweepFolder.conclude()


if __name__ == "__main__":
    main()
