"""python -m benchmarks.chart: draw docs/speed.png from the ratios in docs/performance.md."""

import re
from pathlib import Path

from torchmc.app.plots import BLUE, GREY, new_figure

if __name__ == "__main__":
    docs = Path(__file__).parents[1] / "docs"
    rows = re.findall(r"^\| ([^|]+) \|[^|]+\|[^|]+\| ([\d.]+)x \|", (docs / "performance.md").read_text("utf-8"), re.M)
    names, ratios = [name for name, _ in rows], [float(ratio) for _, ratio in rows]
    figure, (axes,) = new_figure(height=1 + 0.25 * len(rows))
    axes.barh(names, ratios, color=[BLUE if ratio >= 2 else "#d9541e" for ratio in ratios])
    axes.axvline(2, color=GREY, linestyle="--")
    axes.set(xlabel="Times the fastest peer; the goal is at least 2", ylim=(len(rows) - 0.5, -0.5))
    figure.savefig(docs / "speed.png")
