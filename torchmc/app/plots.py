"""The report's figures, as functions for notebooks. Each gives a Matplotlib figure and touches no global state."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure as _Figure

from torchmc.app.evaluating import as_result
from torchmc.app.pictures import MOST_CELLS, Picture
from torchmc.app.studies import METRICS, Study
from torchmc.errors import InputError, check_choice
from torchmc.labels import natural_order
from torchmc.layout import BLANK, WALL
from torchmc.mdp import MDP
from torchmc.offline.estimate import Estimate

BLUE, GREY = "#1f5fa8", "#555555"
_MOST_CURVES, _MOST_RANKED = 10, 30
_AXES = METRICS | {
    "q_error": "RMS error of Q",
    "sampled_return": "Sum of rewards while learning",
    "episode_length": "Episode length",
}


class Figure(_Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it even if pyplot was never imported."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def new_figure(
    width: float = 7.5, height: float = 4.2, rows: int = 1, columns: int = 1, **shared: Any
) -> tuple[Figure, list]:
    figure = Figure((width, height), dpi=110, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel().tolist()
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def curves(study: str | Path | Study, name: str | None = None) -> Figure:
    """Learning curves of a run's or a sweep's folder, with 95% intervals of the mean. By default, of the score."""
    study = _study(study)
    name = name or study.variants[0].metric
    first = study.variants[0].results[0]
    check_choice("The curve", name, first["curves"]["mean"])
    variants = [variant for variant in study.variants if name in variant.results[0]["curves"]["mean"]]
    figure, (axes,) = new_figure(height=4.2 + 0.12 * min(len(variants), _MOST_CURVES))
    for variant in variants[:_MOST_CURVES]:
        x, y = variant.curve(name)
        (line,) = axes.plot(x, y.mean, label=_text(variant.label), marker="." if len(x) < 15 else None)
        axes.fill_between(x, *y.band, color=line.get_color(), alpha=0.18, linewidth=0)
    if name == "greedy_value" and study.optimum is not None:
        axes.axhline(study.optimum, color=GREY, linestyle="--", label="optimum")
    if name == "estimate" and first["target_value"] is not None and len(variants) == 1:
        axes.axhline(first["target_value"], color=GREY, linestyle="--", label="exact")
    points = [x for variant in variants[:_MOST_CURVES] for x in variant.curve(name)[0]]
    axes.set_xlim(min(points) / 1.2, max(points) * 1.2)  # a curve may have no number to scale by
    shown = f"The best {_MOST_CURVES} of {len(variants)}" if len(variants) > _MOST_CURVES else ""
    axes.set(xscale="log", xlabel=first["curves"]["axis"].capitalize(), ylabel=_AXES.get(name, name), title=shown)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def ranking(study: str | Path | Study) -> Figure:
    """Each setting's score, with the 95% interval of its mean over runs."""
    study = _study(study)
    variants = [variant for variant in study.variants if variant.metric == study.variants[0].metric][:_MOST_RANKED]
    rows = [(variant.label, variant.score.mean, *variant.score.band) for variant in variants]
    return intervals(rows, METRICS[variants[0].metric], None if study.optimum is None else ("optimum", study.optimum))


def heat_map(study: str | Path | Study, rows: str | None = None, columns: str | None = None) -> Figure:
    """The score over two swept keys, by default the first two. A cell shows its best over any other keys."""
    study = _study(study)
    if len(study.swept) < 2:
        raise InputError("A heat map needs a sweep over two keys besides the seed.")
    keys = rows or study.swept[0], columns or study.swept[1]
    for key in keys:
        check_choice("A swept key", key, study.swept)
    ticks = [sorted({variant.settings[key] for variant in study.variants}, key=_by_number) for key in keys]
    cells = np.full([len(values) for values in ticks], np.nan)
    metric = study.variants[0].metric
    for variant in reversed(study.variants):
        if variant.metric == metric:
            cells[tuple(values.index(variant.settings[key]) for key, values in zip(keys, ticks))] = variant.score.mean
    figure, (axes,) = new_figure(height=min(8, 1.8 + 0.5 * len(cells)))
    image = axes.imshow(cells, cmap="Blues", aspect="auto")
    for (row, column), value in np.ndenumerate(cells if max(cells.shape) <= 12 else []):
        if np.isfinite(value):
            axes.text(column, row, f"{value:.4g}", ha="center", va="center", color=_ink(image, value))
    for axis, key, values in zip((axes.yaxis, axes.xaxis), keys, ticks):
        stride = len(values) // 13 + 1
        axis.set_ticks(range(0, len(values), stride), list(map(_text, values[::stride])))
        axis.set_label_text(_text(key))
    axes.set_title(METRICS[metric] + (", at the best of the other settings" if len(study.swept) > 2 else ""))
    figure.colorbar(image)
    return figure


def policy(env: MDP | Picture, table: Any = None, v: Any = None) -> Figure:
    """A policy [S, A] over its values [S]: as arrows, a Blackjack chart, or paths on a track."""
    picture = env if isinstance(env, Picture) else Picture.of(env, table, v)
    if picture is None:
        raise InputError(f"A policy is drawn only for up to {MOST_CELLS:,} cells.")
    panels, rows, columns = picture.marks.shape
    figure, axes = new_figure(height=float(np.clip(6 * rows / (columns * panels), 2, 5)) + 0.7, columns=panels)
    draw_picture(figure, axes, picture)
    return figure


def draw_picture(figure: Figure, axes: Sequence, picture: Picture, *, symbols: bool = True, limits: Any = None) -> None:
    known = picture.values[np.isfinite(picture.values)]
    low, high = limits or ((known.min(), known.max()) if len(known) else (0, 1))
    for each, title, marks, values in zip(axes, picture.titles, picture.marks, picture.values):
        each.imshow(marks == WALL, cmap="Greys", vmin=0, vmax=3)
        image = each.imshow(values, cmap="Blues", vmin=low, vmax=high)
        size = min(15, 200 / max(marks.shape[0], marks.shape[1] * len(picture.marks)))
        for (row, column), mark in np.ndenumerate(marks if symbols and marks.size <= 2500 else []):
            if mark not in (WALL, BLANK):
                style = {"color": _ink(image, values[row, column]), "weight": "bold" if mark == "H" else None}
                each.text(column, row, _text(mark), ha="center", va="center", size=size, **style)
        for path in picture.paths:
            each.plot(*np.transpose(path)[::-1], color="#d9541e", marker="o", markersize=3, linewidth=1)
        for axis, labels in (each.yaxis, picture.rows), (each.xaxis, picture.columns):
            axis.set_ticks(range(len(labels[1:])), list(map(_text, labels[1:])))
            axis.set_label_text(_text("".join(labels[:1])))
        each.set_title(_text(title), size=10)
        each.spines[:].set_visible(True)
    if len(known):
        figure.colorbar(image, ax=list(axes), label="V", shrink=0.85)


def estimates(found: Estimate | dict[str, Any]) -> Figure:
    """A log's value with its interval, above each estimator with two standard errors."""
    found = as_result(found) if isinstance(found, Estimate) else found
    label = "VALUE (no interval)" if found["low"] is None else "VALUE, with its interval"
    rows = [(label, found["value"], found["low"], found["high"])]
    for name, entry in found["estimates"].items():
        value, stderr = np.array([entry["value"], entry["stderr"]], float)
        rows.append((name, value, value - 2 * stderr, value + 2 * stderr))
    return intervals(rows, "Value; estimators have two standard errors", ("logged policy", found["logged_value"]))


def weights(found: Estimate | dict[str, Any]) -> Figure:
    """How a log's episode weights are spread."""
    histogram = (as_result(found) if isinstance(found, Estimate) else found)["weights"]
    figure, (axes,) = new_figure(height=3.2)
    axes.stairs(histogram["counts"], histogram["log10_edges"], fill=True, color=BLUE)
    axes.axvline(0, color=GREY, linestyle="--")
    zeros = f"Not shown: {histogram['zeros']:,} episodes of weight 0" if histogram["zeros"] else ""
    axes.set(xlabel="log10 of an episode's weight (0 is on-policy)", ylabel="Episodes", title=zeros)
    return figure


def intervals(rows: Sequence[tuple], quantity: str, reference: tuple[str, float] | None) -> Figure:
    """Rows of (label, value, low, high), from the top down."""
    figure, (axes,) = new_figure(height=1.4 + 0.3 * len(rows))
    value, low, high = np.array([row[1:] for row in rows], float).T
    axes.hlines(range(len(rows)), low, high, color=BLUE)
    axes.plot(value, range(len(rows)), "o", color=BLUE)
    if reference:
        axes.axvline(reference[1], color=GREY, linestyle="--", label=reference[0])
        figure.legend(loc="outside upper right", frameon=False)
    axes.set_yticks(range(len(rows)), [_text(row[0]) for row in rows], size=9)
    axes.set(xlabel=quantity, ylim=(len(rows) - 0.5, -0.5))
    return figure


def _study(study: str | Path | Study) -> Study:
    study = study if isinstance(study, Study) else Study.read(study)
    if not study.variants:
        raise InputError(f"{study.folder} holds no finished training run.")
    return study


def _text(label: Any) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    label = str(label)
    return (label if len(label) <= 70 else f"{label[:30]}…{label[-39:]}").replace("$", r"\$")


def _ink(image: Any, value: float) -> str:
    return "white" if np.isfinite(value) and image.norm(value) > 0.6 else "black"


def _by_number(text: str) -> tuple:
    try:
        return 0, float(text)
    except ValueError:
        return 1, natural_order(text)
