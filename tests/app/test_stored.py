"""What each release stored still opens. Add a set of files for a new format, and never change one."""

import shutil
from pathlib import Path

from pytest import approx
from support import ROOT, result_in

import torchmc as mc


def test_format_1_opens(run):
    shutil.copytree(ROOT / "tests/stored/1", ".", dirs_exist_ok=True)
    assert mc.exact.solve(mc.MDP.load("model.npz")).value == approx(7.2 + 0.2 * (2.6 / 0.6 - 1))
    assert [mc.Policy.load(source).act("worse") for source in ("sweep/0", "sweep/0/policy.csv")] == ["call"] * 2
    for folder in "sweep", "sweep/0", "evaluation":
        assert Path(run("report", folder).strip()).exists()
    assert "epsilon is 2" in Path("sweep/report/index.html").read_text("utf-8")
    run("train", "resume=sweep/0", "episodes=2000")
    assert result_in("sweep/0")["curves"]["x"][:2] == [300, 1000]
    assert mc.Policy.load("sweep/0").q[1].tolist() == approx(
        mc.control(mc.MDP.load("model.npz"), episodes=2000).q[0, 1].tolist()
    )
