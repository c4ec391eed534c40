"""python -m torchmc.train env=grid algo=offpolicy_weighted"""

import hydra
from omegaconf import DictConfig

from torchmc.app import command
from torchmc.app.jobs import CONF


@hydra.main(config_path=CONF, config_name="train", version_base="1.3")
def train(config: DictConfig) -> float:
    """Gives the job's score, for a sweeper to optimise."""
    from torchmc.app import sweeps

    with command.plain_errors():
        return sweeps.run_hydra_job(config)


def main() -> None:
    with command.importing():
        from torchmc.app import presets, sweeps

        presets.register()
    with command.as_command():
        train()
        sweeps.SweepFolder.conclude()


if __name__ == "__main__":
    main()
