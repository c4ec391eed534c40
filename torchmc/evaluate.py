"""python -m torchmc.evaluate log=episodes.csv target=policy.csv gamma=0.99"""

import hydra
from omegaconf import DictConfig

from torchmc.app import command
from torchmc.app.jobs import CONF, current_job


@hydra.main(config_path=CONF, config_name="evaluate", version_base="1.3")
def evaluate(config: DictConfig) -> None:
    with command.importing():
        from torchmc.app import evaluating

    with command.plain_errors():
        evaluating.run(current_job(config))


def main() -> None:
    with command.as_command():
        evaluate()


if __name__ == "__main__":
    main()
