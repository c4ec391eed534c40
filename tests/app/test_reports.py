import csv
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from pytest import approx
from support import LOG_L, result_in

import torchmc as mc

OUT = "hydra.run.dir=out"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def figures():
    return {path.stem for path in Path("out/report").glob("*.png")}


@pytest.mark.parametrize(
    "name", ["log.csv", "données.csv", "日志.csv", "export (1).csv", "a,b.csv", "2026", "it's.csv"]
)
def test_evaluate_on_log_l(run, save, name):
    save(LOG_L, name)
    assert "Do not rely on this value" in run("evaluate", f"log={name}", "gamma=1", OUT)
    result = result_in("out")
    assert (result["format"], result["episodes"], result["ess"], result["low"]) == (1, 3, approx(1.819407), None)
    assert result["estimates"]["weighted_per_decision"]["value"] == approx(3.377778)
    assert [(row["state"], row["action"], row["count"]) for row in rows_of("out/pairs.csv")][:2] == [
        ("x", "0", "2"),
        ("x", "1", "1"),
    ]
    assert float(rows_of("out/states.csv")[0]["v"]) == approx(3.111111)


def test_evaluate_maps_columns_for_the_log_and_the_policy(run, save):
    save(LOG_L.replace("state", "Ward,Bed").replace("reward", "gain €").replace(",x,", ",a,1,").replace(",y,", ",a,2,"))
    save("ward,bed,action,prob\na,1,0,0.8\na,1,1,0.2\na,2,0,0.8\na,2,1,0.2\n", "policy.csv")
    run(
        "evaluate",
        "log=log.csv",
        "target=policy.csv",
        "gamma=1",
        "columns.state=[Ward,Bed]",
        "columns.reward=gain €",
        OUT,
    )
    assert result_in("out")["estimates"]["ordinary"]["value"] == approx(3.733333)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gamma=1", "log is required"),
        ("log=log.csv", "Give gamma"),
        ("log=log.csv gamma=1 target=no.csv", "no policy file"),
        ("log=log.csv gamma=1 returns=5", "must be [least, most]"),
    ],
)
def test_evaluate_refuses_bad_input(run, save, arguments, message):
    save(LOG_L)
    assert message in run("evaluate", *arguments.split(), OUT, ok=False)
    assert not Path("out").exists()


def test_a_learnt_policy_is_evaluated_from_a_log(run):
    mdp = mc.envs.blackjack()
    run("train", "env=blackjack", "episodes=100000", "runs=1", "hydra.run.dir=learnt")
    mc.rollout(mdp, "uniform", episodes=30_000).write("log.parquet")
    run("evaluate", "log=log.parquet", "target=learnt/policy.csv", "gamma=1", "level=0.999", OUT)
    assert result_in("out")["low"] < result_in("learnt")["greedy_value"][0] < result_in("out")["high"]


@pytest.mark.parametrize("env", ["grid", "blackjack", "racetrack", "taxi"])
def test_the_report_of_a_run(run, env):
    run("train", f"env={env}", "episodes=2000", "runs=3", OUT)
    assert run("report", "out").strip() == str(Path("out/report/index.html"))
    assert figures() == {"curves", "q_error", "policy"}
    assert [float(row["greedy_value"] or "nan") for row in rows_of("out/report/table.csv")] == approx(
        [float("nan") if v is None else v for v in result_in("out")["greedy_value"]], nan_ok=True
    )


def test_the_report_of_a_sweep_pools_seeds_and_ranks(run):
    run(
        "train",
        "-m",
        "algo=onpolicy,boltzmann",
        "algo.epsilon=0.05,0.2",
        "seed=0,1",
        "episodes=1000",
        "runs=3",
        "hydra.sweep.dir=out",
    )
    run("report", "out")
    rows = rows_of("out/report/table.csv")
    assert figures() == {"curves", "ranking", "heat_map", "policy"} and [row["runs"] for row in rows] == ["6"] * 4
    means = [
        sum(result_in(f"out/{job}")["greedy_value"] + result_in(f"out/{job + 1}")["greedy_value"]) / 6
        for job in (0, 2, 4, 6)
    ]
    assert [float(row["mean"]) for row in rows] == approx(sorted(means, reverse=True))
    assert mc.plots.curves("out").axes[0].lines[0].get_ydata()[-1] == approx(max(means))


def test_a_folder_without_results_is_refused(run):
    assert "no folder" in run("report", "nowhere", ok=False)
    assert "no finished run" in run("report", ".", ok=False)


@pytest.fixture
def hostile_report(run, save):
    save(LOG_L)
    for name in "<b>$x^$.csv", "=1+1.csv":
        save("state,action\nx,0\ny,0\n", name)
    run("evaluate", "log=log.csv", "target=['<b>$x^$.csv','=1+1.csv']", "gamma=1", "returns=[0,5]", OUT)
    run("report", "out")
    return Path("out/report/index.html").resolve()


def test_labels_stay_text(hostile_report):
    assert figures() == {"ranking", "estimates", "weights"}
    assert "<b>" not in hostile_report.read_text() and "&lt;b&gt;" in hostile_report.read_text()
    assert rows_of("out/report/table.csv")[1]["target"] == "'=1+1.csv"


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_stands_alone_in_a_browser(hostile_report, tmp_path):
    page = shutil.copy(hostile_report, tmp_path / "alone.html")
    quiet = (
        "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags = ["--headless", *quiet.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run([CHROMIUM, *flags, page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    assert dom.count('src="data:image/png') == dom.count("src=") == 3
    assert "<td>&lt;b&gt;$x^$.csv</td>" in dom and "<b>" not in dom


def test_a_run_whose_policy_has_no_value_is_still_reported(run):
    run("train", "env=gridworld", "episodes=100", OUT)
    assert None in result_in("out")["greedy_value"]
    assert "may never end" in Path(run("report", "out").strip()).read_text("utf-8")


def test_runs_that_two_jobs_share_are_counted_once(run):
    run("train", "-m", "seed=0,1", "runs=1,2", "episodes=100", "hydra.sweep.dir=out")
    run("report", "out")
    assert [row["runs"] for row in rows_of("out/report/table.csv")] == ["4"]
