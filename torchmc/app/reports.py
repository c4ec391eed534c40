"""One self-contained page for a folder of results, with its figures as files and its table as CSV."""

import base64
import shutil
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from torchmc import storage, tables
from torchmc.app import folders, plots, summaries
from torchmc.app.pictures import Picture
from torchmc.app.studies import Study
from torchmc.errors import InputError


@dataclass
class Page:
    title: str
    table: dict[str, list]
    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # For each file's stem: the caption, and a figure or a PNG's path.
    figures: dict[str, tuple[str, Any]] = field(default_factory=dict)
    config: dict[str, Any] | None = None


def write_report(folder: Path) -> Path:
    page, out = _page(folder), folder / "report"
    out.mkdir(exist_ok=True)
    images = []
    for stem, (caption, figure) in page.figures.items():
        with storage.replacing(out / f"{stem}.png") as temporary, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's own text shows such labels
            shutil.copyfile(figure, temporary) if isinstance(figure, Path) else figure.savefig(temporary)
        images.append((caption, base64.b64encode((out / f"{stem}.png").read_bytes()).decode()))
    tables.write(out / "table.csv", as_columns(page.table))
    template = jinja2.Environment(autoescape=True).from_string(
        Path(__file__).with_name("report.html").read_text("utf-8")
    )
    rows = [[summaries.number(cell) for cell in row] for row in zip(*page.table.values())]
    config = page.config and folders.as_yaml(page.config)
    with storage.replacing(out / "index.html") as temporary:
        temporary.write_text(template.render(page=page, rows=rows, images=images, config=config), "utf-8")
    return out / "index.html"


def as_columns(table: dict[str, list]) -> dict[str, np.ndarray]:
    return {name: np.array([np.nan if cell is None else cell for cell in cells]) for name, cells in table.items()}


def _page(folder: Path) -> Page:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Give the one that train or evaluate printed.")
    if not (folder / folders.RESULT).exists():
        return _sweep_page(Study.read(folder))
    result = folders.read_json(folder / folders.RESULT)
    if result["kind"] == "experiment":
        return Page(result["title"], result["table"], figures={"figure": (result["title"], folder / "figure.png")})
    return _log_page(result) if result["kind"] == "evaluate" else _run_page(Study.read(folder), result)


def _run_page(study: Study, result: dict[str, Any]) -> Page:
    scores = result[result["metric"]]
    page = Page(
        summaries.run_title(result),
        {"run": list(range(len(scores))), result["metric"]: scores},
        summaries.run_facts(result),
        config=result["config"],
    )
    page.figures["curves"] = "The mean over runs, with its 95% interval", plots.curves(study)
    if "q_error" in result["curves"]["mean"]:
        page.figures["q_error"] = "Distance from the exact Q, over the pairs with data", plots.curves(study, "q_error")
    _add_policy(page, result, "The first run's policy, over its estimate of V")
    return page


def _sweep_page(study: Study) -> Page:
    if study.finished and not study.variants:
        raise InputError(f"Only training runs are compared. Report on one job's folder, such as {study.folder / '0'}.")
    if not study.variants:
        raise InputError(
            f"{study.folder} holds no finished run. If one was stopped: python -m torchmc.train resume={study.folder}"
        )
    best = study.variants[0]
    page = Page(f"Sweep of {study.finished:,} jobs", study.table())
    page.facts = {"Best": f"{best.label}: {summaries.number(best.score.mean)}"}
    if study.optimum is not None:
        page.facts["Optimum"] = summaries.number(study.optimum)
    page.notes = [f"Job {job} failed: {error}" for job, error in study.failures]
    page.figures["curves"] = "Means over runs and seeds, with 95% intervals", plots.curves(study)
    page.figures["ranking"] = "At the end, best first, with 95% intervals", plots.ranking(study)
    if len(study.swept) >= 2:
        page.figures["heat_map"] = "The mean over runs and seeds", plots.heat_map(study)
    _add_policy(page, best.results[0], f"The first policy of {best.label}")
    return page


def _log_page(result: dict[str, Any]) -> Page:
    table = summaries.ranking_table(result) if result["ranking"] else summaries.estimates_table(result)
    page = Page(
        f"The value of {result['target']}",
        table,
        summaries.evaluation_facts(result),
        result["notes"],
        config=result["config"],
    )
    if result["ranking"]:
        gains = [(row["target"], row["gain"], row["gain_low"], row["gain_high"]) for row in result["ranking"]]
        page.figures["ranking"] = (
            "Each target against the logged policy",
            plots.intervals(gains, "Gain, with its interval", ("logged policy", 0)),
        )
    page.figures["estimates"] = (
        "Standard errors are too small when weights are uneven; the interval allows for that",
        plots.estimates(result),
    )
    page.figures["weights"] = "The wider the spread, the fewer episodes count", plots.weights(result)
    return page


def _add_policy(page: Page, result: dict[str, Any], caption: str) -> None:
    if result["picture"]:
        page.figures["policy"] = caption, plots.policy(Picture(**result["picture"]))
