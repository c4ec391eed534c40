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
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *inner in ((prefix + alias.name).split(".") for alias in node.names):
                    needs = layer(inner[0]) if package == "torchmc" else layer("app") * (package in ONLY_FOR_THE_APP)
                    assert needs <= layer(part), f"{path} imports {ast.unparse(node)}"
