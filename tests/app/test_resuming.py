import json
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from support import assert_same, command, result_in

import torchmc as mc

OUT = "hydra.run.dir=out"


def start(folder, *arguments, until="out/checkpoint.pt"):
    process = subprocess.Popen(
        [sys.executable, "-m", "torchmc.train", *arguments],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    while not list(folder.glob(until)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return process


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("moment", [0, 1])
def test_a_killed_run_resumes_to_the_same_bits(run, tmp_path, moment):
    settings = "algo=boltzmann", "episodes=1000000", "device=cpu"
    process = start(tmp_path, *settings, "checkpoint_seconds=0", OUT)
    time.sleep(random.Random(moment).uniform(0, 0.4))
    process.kill()
    process.communicate()
    assert not (tmp_path / "out/result.json").exists()
    run("train", "resume=out")
    run("train", *settings, "hydra.run.dir=whole")
    for key in "greedy_value", "steps", "curves":
        assert result_in("out")[key] == result_in("whole")[key]
    assert_same(*(torch.load(f"{folder}/policy.pt")["q"] for folder in ("out", "whole")), 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_long_run_with_a_checkpoint(tmp_path, number):
    mc.control(mc.envs.grid(), episodes=1)  # compiled, as on any run but a machine's first
    process = start(tmp_path, "episodes=10_000_000_000", "checkpoint_seconds=1000", OUT, until="out/job.json")
    time.sleep(0.5)
    process.send_signal(number)
    said = process.communicate(timeout=20)[1]
    assert process.returncode == 128 + number and "resume=out" in said and "Traceback" not in said
    assert torch.load(tmp_path / "out/checkpoint.pt")["episodes"] > 0


def test_a_finished_run_extends_in_place_or_elsewhere(run):
    run("train", "env=frozenlake", "algo=onpolicy", "episodes=1000", "seed=3", OUT)
    before, whole = (
        contents("out"),
        mc.control(mc.MDP.from_gymnasium("FrozenLake-v1"), "onpolicy", episodes=3000, seed=3).q[0],
    )
    run("train", "env=frozenlake", "algo=onpolicy", "resume=out", "episodes=3000", "hydra.run.dir=more")
    assert contents("out") == before
    run("train", "resume=out", "episodes=3000")
    run("train", "resume=out")
    for folder in "out", "more":
        assert_same(mc.Policy.load(folder).q, whole, 0)
        assert result_in(folder)["episodes"] == 3000


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(torch.load(path)["q"].numpy().tobytes()[:32])] ^= 1
    path.write_bytes(data)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("out/ran"),)


@pytest.mark.parametrize(
    ("damage", "arguments", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:900]), [], "damaged"),
        (flip_a_bit, [], "damaged"),
        (lambda path: torch.save(Payload(), path), [], "damaged"),
        (lambda path: torch.save(torch.load(path) | {"format": 99}, path), [], "Upgrade torchmc"),
        (lambda path: mc.envs.grid(slip=0.3).save("model.npz"), [], "model has changed"),
        (lambda path: None, ["env=taxi"], "cannot go on with gymnasium"),
        (lambda path: None, ["algo.epsilon=0.2"], "cannot go on with 0.2"),
        (lambda path: None, ["episodes=100"], "has played 200 episodes"),
    ],
)
def test_a_bad_resume_overwrites_nothing(run, damage, arguments, message):
    mc.envs.grid().save("model.npz")
    run("train", "env=file", "env.path=model.npz", "episodes=200", OUT)
    damage(Path("out/checkpoint.pt"))
    before = contents("out")
    assert message in run("train", "resume=out", *arguments, ok=False)
    assert contents("out") == before


def test_a_stored_config_cannot_import_a_module(run):
    run("train", "env=frozenlake", "episodes=100", OUT)
    job = json.loads(Path("out/job.json").read_text())
    job["config"]["env"]["id"] = "this:Zen-v0"
    Path("out/job.json").write_text(json.dumps(job))
    assert "imports a module" in run("train", "resume=out", ok=False)
    assert "this" not in sys.modules


def test_a_write_that_fails_leaves_the_earlier_results_whole(run, tmp_path):
    run("train", "episodes=200", OUT)
    before = contents("out")

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    assert (
        "Cannot write"
        in command("train", "resume=out", "episodes=400", cwd=tmp_path, ok=False, preexec_fn=fill_the_disk).stderr
    )
    for name in "result.json", "checkpoint.pt", "policy.pt", "policy.csv", ".hydra/config.yaml":
        assert Path("out", name).read_bytes() == before[Path("out", name)]
    run("train", "resume=out")
    assert result_in("out")["episodes"] == 400


def test_a_killed_sweep_resumes_all_its_jobs(run, tmp_path):
    process = start(
        tmp_path,
        "-m",
        "algo=onpolicy,boltzmann",
        "seed=0,1",
        "episodes=500000",
        "checkpoint_seconds=0",
        "hydra.sweep.dir=out",
        until="out/1/checkpoint.pt",
    )
    process.kill()
    process.communicate()
    assert "4 jobs finished, 0 failed" in run("train", "resume=out")
    for job, method in (1, "onpolicy"), (3, "boltzmann"):
        assert_same(
            mc.Policy.load(f"out/{job}").q, mc.control(mc.envs.grid(), method, episodes=500_000, seed=1).q[0], 0
        )
