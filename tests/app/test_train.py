import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
import torch
import yaml
from pytest import approx
from support import ROOT, assert_same, command, result_in
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchmc as mc
from torchmc.app.experiments import EXPERIMENTS

OUT = "hydra.run.dir=out"


def test_the_headline_command(tmp_path):
    printed = command("train", "env=grid", "algo=offpolicy_weighted", cwd=tmp_path).stdout
    (folder,) = (tmp_path / "outputs").iterdir()
    result = result_in(folder)
    assert "2.0395" in printed and "→ → → → → G" in printed and folder.name in printed
    assert (result["format"], result["optimal_value"], result["episodes"]) == (1, approx(2.0394966299), 400_000)
    assert min(result["greedy_value"]) > 2.0395 - 0.01 * 17.915 and result["steps"] > 0 and result["seconds"] > 0
    saved = [mc.exact.evaluate(mc.envs.grid(), mc.Policy.load(folder, run=run)).value for run in range(8)]
    assert saved == approx(result["greedy_value"])
    assert yaml.safe_load((folder / ".hydra/config.yaml").read_text())["algo"]["estimator"] == "weighted"
    board = EventAccumulator(str(folder)).Reload()
    curves = "greedy_value", "q_error", "sampled_return", "episode_length", "epsilon", "ess_share"
    assert {f"curves/{name}" for name in curves} | {"interval/greedy_value_low"} <= set(board.Tags()["scalars"])
    assert board.Scalars("curves/greedy_value")[-1].value == approx(sum(saved) / 8)
    assert len(board.Tags()["images"]) == 3


@pytest.mark.parametrize("algo", sorted(path.stem for path in (ROOT / "conf/algo").iterdir()))
def test_every_algorithm(run, algo):
    run("train", f"algo={algo}", "episodes=2000", "runs=2", OUT)
    result = result_in("out")
    assert {"format", "optimal_value", "greedy_value", "episodes", "steps", "seconds", "engine", "cut_share"} <= set(
        result
    )
    assert mc.exact.evaluate(mc.envs.grid(), "out/policy.csv").value == approx(result["greedy_value"][0])
    if algo.endswith("iteration"):
        assert result["greedy_value"] == approx([2.0394966299])
    elif algo == "predict":
        assert result["estimate"][0] == approx(-15.8759258063, abs=4 * result["stderr"][0])
        assert result["curves"]["mean"]["v_error"][-1] < result["curves"]["mean"]["v_error"][0] / 4
    else:
        assert_same(mc.Policy.load("out", run=1).q, mc.control(mc.envs.grid(), algo, episodes=2000, runs=2).q[1], 0)


@pytest.mark.parametrize("env", sorted({path.stem for path in (ROOT / "conf/env").iterdir()} - {"file", "gymnasium"}))
def test_every_environment(run, env):
    run("train", f"env={env}", "episodes=300", "runs=1", OUT)
    result = result_in("out")
    assert result["greedy_value"][0] is None or result["greedy_value"][0] <= result["optimal_value"] + 1e-9


def test_a_saved_policy_acts_in_gymnasium(run):
    run(
        "train",
        "env=gymnasium",
        "env.id=Taxi-v4",
        "+env.kwargs.is_rainy=false",
        "algo=exploring_starts",
        "episodes=300000",
        "runs=1",
        OUT,
    )
    policy, env = mc.Policy.load("out"), gymnasium.make("Taxi-v4")
    observation, terminated, truncated = env.reset(seed=0)[0], False, False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
    assert (terminated, reward) == (True, 20)


def test_a_simulator_is_scored_by_fresh_episodes(run):
    assert "95% interval" in run("train", "env=gymnasium", "env.id=Blackjack-v1", "algo=onpolicy", "episodes=4000", OUT)
    result = result_in("out")
    low, high = result["greedy_interval"][0]
    assert result["optimal_value"] is None and -0.3 < low < result["greedy_value"][0] < high < 0.05
    assert mc.Policy.load("out/policy.csv").act((20, 10, 0)) == 0


def test_a_model_file_gives_results_under_its_labels(run, save):
    save(
        "state;action;next_state;prob;reward;terminated\nété;=1+1;fin;1;2,5;1\nété;rest;fin;1;0,5;1\n",
        "mon modèle (1).csv",
    )
    run("train", "env=file", "env.path=mon modèle (1).csv", "episodes=500", OUT)
    assert result_in("out")["greedy_value"] == [2.5] * 8
    assert mc.Policy.load("out/policy.csv").act("été") == "=1+1"


def test_a_users_own_config_folder(run, tmp_path):
    for group, text in (
        ("env", "defaults: [grid, _self_]\nsize: 2\nslip: 0\n"),
        ("algo", "defaults: [onpolicy, _self_]\nepsilon: 0.3\n"),
    ):
        (tmp_path / "mine" / group).mkdir(parents=True)
        (tmp_path / "mine" / group / "my.yaml").write_text(text)
    run("train", "--config-dir", "mine", "env=my", "algo=my", "episodes=500", OUT)
    assert result_in("out")["optimal_value"] == approx((9 + 9 + (-1 + 0.95 * 9)) / 3)
    assert result_in("out")["curves"]["mean"]["epsilon"][-1] == 0.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algo.epsilon=2", "epsilon is 2, but must be between 0 and 1"),
        ("algo.epsilom=0.1", "algo.epsilom is not a key"),
        ("+algo.epsilom=0.1", "Did you mean epsilon"),
        ("+epsilon=0.1", "would have no effect. Did you mean algo.epsilon"),
        ("~seed", "The config lacks seed"),
        ("algo=onpolcy", "Did you mean onpolicy"),
        ("algo.epsilon=0.1,0.2", "multirun"),
        ("episodes=many", "episodes is 'many'"),
        ("device=cuda:99", "no such CUDA GPU"),
        ("env.size=100000", "past the limit"),
        ("env.walls=3", "list of [row, column]"),
        ("env=gymnasium", "env.id is required"),
        ("env=gymnasium env.id=Taxy-v4", "Gymnasium cannot make"),
        ("env=gymnasium env.id=CartPole-v1", "Discrete"),
        ("env=gymnasium env.id=Blackjack-v1 algo=value_iteration", "need an MDP's tables"),
        ("env=file env.path=nowhere.csv", "no file nowhere.csv"),
        ("algo=predict algo.behavior=optimal", "the behavior policy never does"),
        ("algo=predict algo.target=expert", "no file and none of"),
        ("env=random env.termination=0 gamma=1", "no optimum"),
        ("experiment=li_study algo.epsilon=0.3", "fixes algo.epsilon"),
        ("resume=nowhere", "no run to resume"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(run, tmp_path, arguments, message):
    printed = run("train", *arguments.split(), OUT, ok=False)
    assert printed.startswith("Error: ") and message in printed
    assert not list(tmp_path.iterdir())


def test_s3_a_reused_folder_is_refused_and_untouched(run, tmp_path):
    run("train", "episodes=100", OUT)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "already holds a run" in run("train", "episodes=200", OUT, ok=False)
    assert "already holds a run" in run("train", "-m", "seed=1,2", "hydra.sweep.dir=out", ok=False)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_two_runs_started_together_get_their_own_folders(tmp_path):
    runs = [
        subprocess.Popen(
            [sys.executable, "-m", "torchmc.train", "episodes=100"], cwd=tmp_path, stdout=subprocess.DEVNULL
        )
        for _ in range(2)
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(list(tmp_path.glob("outputs/*/result.json"))) == 2


SMALLER = {
    "li_study": "runs=30",
    "blackjack_values": "episodes=100000",
    "blackjack_policy": "episodes=5000000",
    "blackjack_offpolicy": "episodes=100",
    "infinite_variance": "episodes=10000",
    "racetrack": "runs=1",
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_agrees_with_its_reference(run, tmp_path, name):
    run("train", f"experiment={name}", SMALLER[name], OUT)
    agrees = result_in("out")["table"]["agrees"]
    assert agrees.count("yes") >= 2 and "NO" not in agrees
    assert (tmp_path / "out/figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_run_resumes_on_the_other_device(run):
    run("train", "episodes=1000", "device=cuda", OUT)
    run("train", "resume=out", "episodes=2000", "device=cpu")
    run("train", "resume=out", "episodes=3000", "device=cuda")
    assert_same(mc.Policy.load("out").q, mc.control(mc.envs.grid(), episodes=3000, device="cpu").q[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("defaults: [grid, _self_]\n\tsize: 4", "line 2"),
        ("defaults: [grid, _self_]\nwalls: [[1, 1]", "not valid"),
        ("defaults: [grid, _self_]  # café", "not UTF-8"),
        ("defaults: grid", "not valid"),
        ("size: 4", "must build on another"),
        ("- grid", "must build on another"),
    ],
)
def test_a_mistake_in_a_users_config(run, text, message):
    Path("mine/env").mkdir(parents=True)
    Path("mine/env/maze.yaml").write_bytes(text.encode("latin-1"))
    assert message in run("train", "--config-dir", "mine", "env=maze", ok=False)


def test_a_folder_whose_first_write_failed_can_be_used_again(run, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        assert "No space left" in run("train", "episodes=100", "hydra.run.dir=out", ok=False)
    assert "Learnt policy" in run("train", "episodes=100", "hydra.run.dir=out")
