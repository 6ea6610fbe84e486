"""Plots in one style, written whole or not at all."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flowhelm.core.files import writing
from flowhelm.learning.intervals import Interval

# Without `parse_math`, a dollar sign in a user's name would be read as TeX.
_STYLE = {
    "axes.grid": True,
    "grid.alpha": 0.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,
}
_PANEL_INCHES = 4.8, 3.4


@contextmanager
def panels(path: Path, rows: int = 1, columns: int = 1) -> Iterator[list[Axes]]:
    """Axes to draw on, row by row. The file's suffix gives its format."""
    with writing(path) as draft, matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows), dpi=120, layout="constrained")
        yield list(figure.subplots(rows, columns, squeeze=False).flat)
        figure.savefig(draft)


def draw_curves(
    axes: Axes,
    x: Sequence[float],
    curves: Mapping[str, Sequence[Interval]],
    x_label: str,
    y_label: str,
    log_x: bool = False,
) -> None:
    """A line for each policy, in a band of its confidence interval."""
    for name, points in curves.items():
        (line,) = axes.plot(x, [point.mean for point in points], marker="o", markersize=3, label=name)
        low, high = ([point.mean + sign * (point.margin or 0) for point in points] for sign in (-1, 1))
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    if log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.legend(fontsize="small", frameon=False)
