"""The docs' `bash` and `python` blocks run as written."""

import re
import runpy
import shlex
import shutil

import pytest
from pytest import approx
from support import ROOT

import torchmc as mc

PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(run, page):
    shutil.copytree(ROOT / "examples", "examples")
    names = {}
    for language, block in re.findall(r"```(bash|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for line in block.replace("\\\n", "").splitlines():
            _, _, module, *arguments = shlex.split(line)
            assert run(module.removeprefix("torchmc."), *arguments)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_passes_its_own_checks(example):
    runpy.run_path(example)


def test_the_example_log_is_what_the_tutorial_says(tmp_path):
    clinic = mc.MDP.load(ROOT / "examples/clinic.csv", gamma=1, start="new")
    mc.rollout(clinic, "uniform", episodes=300).write(tmp_path / "visits.csv")
    assert (tmp_path / "visits.csv").read_text() == (ROOT / "examples/visits.csv").read_text()
    # From worse, calling is worth (4.5 - 0.8 - 1.1) / 0.6.
    assert mc.exact.evaluate(clinic, ROOT / "examples/always_call.csv").value == approx(7.2 + 0.2 * (2.6 / 0.6 - 1))


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page, target)
