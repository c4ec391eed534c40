"""python -m benchmarks.convergence: each control method at each environment's default budget, over 20 seeds."""

import numpy as np
from hydra import compose, initialize_config_dir

import torchmc as mc
from benchmarks.timing import heading, row
from torchmc.app import presets
from torchmc.app.jobs import CONF, plain
from torchmc.app.scoring import Scorer
from torchmc.learn.options import PRESETS

RUNS = 20

if __name__ == "__main__":
    presets.register()
    with initialize_config_dir(CONF, version_base="1.3"):
        names = "grid", "frozenlake", "frozenlake8x8", "cliffwalking", "taxi"
        configs = {name: plain(compose("train", [f"env={name}"])) for name in names}
    scorers = {name: Scorer(presets.make_env(config)) for name, config in configs.items()}
    heading("Method", *names)
    row("episodes", *(f"{config['env']['episodes']:,}" for config in configs.values()))
    row("optimum", *(f"{scorer.optimum.value:.4g}" for scorer in scorers.values()))
    for method in PRESETS:
        cells = []
        for name, scorer in scorers.items():
            learnt = mc.control(scorer.mdp, method, episodes=configs[name]["env"]["episodes"], runs=RUNS, seed=100)
            values, best = scorer.values(learnt.policy.numpy()), scorer.optimum.value
            cells.append(f"{(best - values <= 0.01 * (best - scorer.uniform_value)).sum()} ({np.median(values):.4g})")
        row(f"`{method}`", *cells)
