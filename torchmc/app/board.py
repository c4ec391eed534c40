"""A job's TensorBoard run. Each write opens the file and closes it, so a sweep holds no descriptors or threads."""

import io
import math
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams import metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from torchmc.app.curves import Curves
from torchmc.app.pictures import Picture
from torchmc.layout import BLANK, WALL

Value = summary_pb2.Summary.Value
_ARROWS = {"→": 1, "↓": 1j, "←": -1, "↑": -1j}
_CELL = 24  # pixels


class Board:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        """Starts the run afresh: a resumed job writes its earlier points again."""
        for earlier in folder.glob("events.out.tfevents.*.torchmc"):
            earlier.unlink()
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.torchmc"
        self._written = 0
        self._append(
            [
                event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2"),
                _event(0, [_hparams(settings)]),
            ]
        )

    def add_curves(self, curves: Curves) -> None:
        """The points that are new."""
        events = [] if self._written or curves.runs == 1 else [_event(0, [_bands(list(curves.mean))])]
        series = {f"curves/{name}": curves[name].mean for name in curves.mean}
        for name in curves.mean if curves.runs > 1 else ():
            series[f"interval/{name}_low"], series[f"interval/{name}_high"] = curves[name].band
        for i in range(self._written, len(curves.x)):
            values = [Value(tag=tag, simple_value=y[i]) for tag, y in series.items() if abs(y[i]) < 1e38]
            events.append(_event(curves.x[i], values))
        self._written = len(curves.x)
        self._append(events)

    def add_picture(self, step: int, picture: Picture) -> None:
        images = {
            "policy": _policy_image(picture),
            "values": _heat(picture.values),
            "visits": _heat(np.log1p(picture.visits)),
        }
        self._append(
            [_event(step, [Value(tag=f"first_run/{name}", image=_encoded(image)) for name, image in images.items()])]
        )

    def _append(self, events: list) -> None:
        with open(self._path, "ab") as file:
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())


def _event(step: int, values: list) -> Any:
    return event_pb2.Event(wall_time=time.time(), step=step, summary=summary_pb2.Summary(value=values))


def _hparams(settings: dict[str, Any]) -> Any:
    """An unset setting is left out: written as text, it would turn its column to text and hide rows.

    With no group name, each run gets a row of its own.
    """
    start = plugin_data_pb2.SessionStartInfo(start_time_secs=time.time())
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, int | float | None):
            start.hparams[name].string_value = str(value)
        elif value is not None:
            start.hparams[name].number_value = value
    content = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(session_start_info=start))
    return Value(tag=metadata.SESSION_START_INFO_TAG, metadata=content, tensor=metadata.NULL_TENSOR)


def _bands(names: list[str]) -> Any:
    """The Custom Scalars tab: each curve with its band."""
    category = layout_pb2.Category(title="Mean over runs, with its 95% interval")
    for name in names:
        tags = {"value": f"curves/{name}", "lower": f"interval/{name}_low", "upper": f"interval/{name}_high"}
        category.chart.add(title=name).margin.series.add(**tags)
    value = Value(tag="custom_scalars__config__")
    value.metadata.plugin_data.plugin_name = "custom_scalars"
    value.tensor.dtype = types_pb2.DT_STRING
    value.tensor.string_val.append(layout_pb2.Layout(category=[category]).SerializeToString())
    return value


def _side_by_side(panels: np.ndarray, gap: Any) -> np.ndarray:
    padded = np.pad(panels, ((0, 0), (0, 0), (0, 1)), constant_values=gap)
    return np.concatenate(list(padded), 1)[:, :-1]


def _heat(panels: np.ndarray) -> Image.Image:
    """From pale for the least to deep blue for the most, and grey where there is no number."""
    cells = _side_by_side(panels, np.nan)
    known = np.isfinite(cells)
    share = (cells - cells[known].min()) / (np.ptp(cells[known]) or 1) if known.any() else cells
    colour = np.where(known[..., None], [240, 246, 255] + np.nan_to_num(share)[..., None] * [-232, -180, -110], 130)
    scale = max(1, min(_CELL, 400 // max(cells.shape)))
    return Image.fromarray(colour.astype(np.uint8).repeat(scale, 0).repeat(scale, 1))


def _policy_image(picture: Picture) -> Image.Image:
    marks = _side_by_side(picture.marks, WALL)
    image = Image.fromarray(np.block([[_tile(mark) for mark in row] for row in marks.tolist()]))
    for path in picture.paths:
        ImageDraw.Draw(image).line([((column + 0.5) * _CELL, (row + 0.5) * _CELL) for row, column in path], 0, 2)
    return image


@cache
def _tile(mark: str) -> np.ndarray:
    tile = Image.new("L", (_CELL, _CELL), 130 if mark == WALL else 255)
    pen, middle = ImageDraw.Draw(tile), _CELL / 2
    if mark in _ARROWS:
        corners = (middle * (1 + 1j) + _ARROWS[mark] * point for point in (8, -6 + 5j, -3, -6 - 5j))
        pen.polygon([(math.floor(corner.real), math.floor(corner.imag)) for corner in corners], 0)
    elif mark not in (WALL, BLANK):
        pen.text((middle, middle), mark, 0, anchor="mm", font_size=16)
    return np.asarray(tile)


def _encoded(image: Image.Image) -> Any:
    image.save(buffer := io.BytesIO(), "PNG")
    return summary_pb2.Summary.Image(height=image.height, width=image.width, encoded_image_string=buffer.getvalue())
