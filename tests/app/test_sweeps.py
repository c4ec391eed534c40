import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.hydra_config import HydraConfig
from omegaconf import open_dict
from pytest import approx
from support import ROOT, command, result_in
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.hparams import metadata

from torchmc import train
from torchmc.app import presets
from torchmc.app.jobs import CONF
from torchmc.learn.learner import Learner

SWEEP = "-m", "hydra.sweep.dir=out", "episodes=1000", "runs=2"
SETTINGS = "algo=onpolicy,offpolicy_weighted", "algo.epsilon=0.05,0.2", "seed=range(2)"


def comparable(folder):
    return {key: value for key, value in result_in(folder).items() if key not in ("seconds", "overrides")}


def test_batched_jobs_share_launches_and_equal_the_jobs_alone(run, monkeypatch):
    launches, original = [], Learner.__init__
    monkeypatch.setattr(
        Learner,
        "__init__",
        lambda self, env, members, *rest: (launches.append(len(members)), original(self, env, members, *rest))[1],
    )
    printed = run("train", *SWEEP, *SETTINGS)
    assert launches == [4, 4] and "8 jobs finished" in printed and "python -m torchmc.report out" in printed
    assert sorted(path.name for path in Path("out").iterdir()) == [*"01234567", "sweep.json"]
    run("train", "algo=offpolicy_weighted", "algo.epsilon=0.2", "seed=1", *SWEEP[2:], "hydra.run.dir=alone")
    assert comparable("out/7") == comparable("alone")
    assert Path("out/7/.hydra/config.yaml").read_text() == Path("alone/.hydra/config.yaml").read_text()


@pytest.mark.parametrize(
    "other",
    [["hydra/sweeper=basic"], ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], ["hydra/launcher=submitit_local"]],
    ids=lambda other: other[0],
)
def test_other_sweepers_and_launchers_give_the_same_results(run, tmp_path, other):
    run("train", *SWEEP, *SETTINGS)
    assert (
        "8 jobs finished" in command("train", *SWEEP, *SETTINGS, "hydra.sweep.dir=other", *other, cwd=tmp_path).stdout
    )
    assert [comparable(f"other/{job}") for job in range(8)] == [comparable(f"out/{job}") for job in range(8)]


@pytest.mark.parametrize("sweeper", ["batched", "basic"])
def test_s2_a_failing_job(run, sweeper):
    printed = run("train", *SWEEP, "algo.epsilon=0.1,2,0.2", f"hydra/sweeper={sweeper}", ok=False)
    assert "2 jobs finished, 1 failed" in printed and printed.count("epsilon is 2, but must be") == 2
    assert [Path(f"out/{job}/result.json").exists() for job in range(3)] == [True, False, True]


def test_s4_hyperparameters_in_tensorboard(run):
    run("train", *SWEEP, "algo=onpolicy,boltzmann")
    board = EventMultiplexer().AddRunsFromDirectory("out").Reload()
    runs = board.PluginRunToTagToContent("hparams")
    assert sorted(board.Runs()) == sorted(runs) == ["0", "1"]
    plain, soft = (
        metadata.parse_session_start_info_plugin_data(runs[job][metadata.SESSION_START_INFO_TAG]).hparams
        for job in "01"
    )
    assert "algo.temperature" not in plain and "algo.rate" not in plain
    assert (plain["algo.epsilon"].number_value, soft["algo.temperature"].number_value) == approx(
        (2000 / 2900, 2000 / 2900)
    )


def test_train_returns_its_score(tmp_path):
    presets.register()
    with initialize_config_dir(CONF, version_base="1.3"):
        config = compose("train", ["episodes=500"], return_hydra_config=True)
    with open_dict(config):
        config.hydra.runtime.output_dir, config.hydra.mode = str(tmp_path / "out"), "RUN"
    HydraConfig.instance().set_config(config)
    assert train.train(config) == approx(sum(result_in(tmp_path / "out")["greedy_value"]) / 8)


def test_many_jobs_need_few_file_descriptors(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))

    assert (
        "100 jobs finished"
        in command("train", *SWEEP, "seed=range(100)", "curve_points=2", cwd=tmp_path, preexec_fn=limit).stdout
    )


def test_the_plugin_does_not_import_torch():
    program = "import sys, torchmc, hydra_plugins.torchmc_sweeper; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_shuffled_jobs_record_their_own_settings(run):
    run("train", *SWEEP, "algo.epsilon=shuffle(0.01,0.05,0.1,0.15,0.2)")
    for result in (result_in(f"out/{job}") for job in range(5)):
        assert f"algo.epsilon={result['config']['algo']['epsilon']}" in result["overrides"]


@pytest.mark.parametrize("sweeper", ["batched", "basic"])
def test_hydras_own_settings_work_in_a_sweep(run, sweeper):
    shutil.copy(ROOT / "examples/clinic.csv", "clinic.csv")
    hydra = "hydra.job.chdir=true", "hydra.sweep.subdir=${hydra.job.override_dirname}", f"hydra/sweeper={sweeper}"
    unnamed = "hydra.job.config.override_dirname.exclude_keys=[seed,episodes,runs,env,env.path]"
    settings = "env=file", "env.path=clinic.csv", "seed=${hydra:job.num}", "gamma=0.5,0.9"
    assert "2 jobs finished" in run("train", *SWEEP, *settings, *hydra, unnamed)
    assert [result_in(f"out/gamma={gamma}")["config"]["seed"] for gamma in (0.5, 0.9)] == [0, 1]


def test_tensorboard_gives_the_jobs_of_different_sweeps_their_own_rows(run):
    run("train", *SWEEP, "seed=0")
    written = EventMultiplexer().AddRunsFromDirectory("out").Reload().PluginRunToTagToContent("hparams")["0"]
    assert not metadata.parse_session_start_info_plugin_data(written[metadata.SESSION_START_INFO_TAG]).group_name
