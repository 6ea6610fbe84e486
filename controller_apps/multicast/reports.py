"""A comparison of solvers as JSON, as tables and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from flowhelm.learning.reports import Row, print_rows

_LABELS = {"setting": "", "solver": ""}
_COSTS = {"links_per_receiver": ".3f", "optimum_per_receiver": ".3f", "gap": ".2%", "optimal": ".2%", "ms": ".2f"}
_ADAPTATION = "gap_before_context", "gap_after_context", "context_gain", "gap", "gap_never_adapting", "gap_of_first_row"


def print_results(rows: Sequence[Row], as_json: bool) -> None:
    print_rows(rows, _LABELS | _COSTS, as_json)
    if not as_json and (learned := [row for row in rows if "context_gain" in row]):
        print("\nGaps of one unpruned episode before and after adapting, and of the best of all with and without:")
        print_rows(learned, _LABELS | dict.fromkeys(_ADAPTATION, ".2%"))


def plot_results(records: Sequence[Row], path: Path) -> None:
    from flowhelm.learning.plots import panels

    settings = list(dict.fromkeys(record["setting"] for record in records))
    with panels(path, (len(settings) + 1) // 2, 2) as all_axes:
        for axes, setting in zip(all_axes, settings, strict=False):
            rows = [record for record in records if record["setting"] == setting]
            gaps, margins = ([100 * (row[key] or 0) for row in rows] for key in ("gap", "gap_margin"))
            axes.bar_label(axes.barh([row["solver"] for row in rows], gaps, xerr=margins), fmt="%.2f", padding=3)
            axes.set(title=setting, xlabel="Cost over the optimum, %")
            axes.invert_yaxis()
        for axes in all_axes[len(settings) :]:
            axes.set_axis_off()
