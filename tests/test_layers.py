import ast

import pytest
from support import ROOT

LAYERS = [
    {"engines", "exact", "envs"},
    {"simulator"},
    {"learn"},
    {"offline"},
    {"importance", "improvement", "planning"},
    {"app"},
    {"train", "evaluate", "report"},
]
ONLY_FOR_THE_APP = {"hydra", "omegaconf", "tensorboard", "matplotlib"}
# The only upward imports, each inside a function: `MDP.load`, `Episodes.read`, `predict` on a log, and their like.
CONVENIENCES = {
    "mdp.py": ["envs"],
    "policies.py": ["exact"],
    "gym.py": ["simulator"],
    "episodes.py": ["offline"],
    "prediction.py": ["offline"],
    "control.py": ["offline"],
    "learner.py": ["offline"],
}


def layer(name):
    return next((height for height, names in enumerate(LAYERS, 1) if name in names), 0)


@pytest.mark.parametrize(
    "part",
    sorted(
        path.stem for path in (ROOT / "torchmc").iterdir() if path.name[0] not in "_" and path.suffix in ("", ".py")
    ),
)
def test_imports_run_one_way(part):
    for path in [*(ROOT / "torchmc").glob(f"{part}.py"), *(ROOT / "torchmc" / part).rglob("*.py")]:
        tree = ast.parse(path.read_text("utf-8"))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *inner in ((prefix + alias.name).split(".") for alias in node.names):
                    needs = layer(inner[0]) if package == "torchmc" else layer("app") * (package in ONLY_FOR_THE_APP)
                    excused = node not in tree.body and CONVENIENCES.get(path.name) == inner[:1]
                    assert needs <= layer(part) or excused, f"{path} imports {ast.unparse(node)}"
