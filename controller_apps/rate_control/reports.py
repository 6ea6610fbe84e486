"""Simulated runs and the paper's experiments as JSON, as tables and as plots."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from controller_apps.rate_control import aurora
from controller_apps.rate_control.links import MEGABIT
from controller_apps.rate_control.simulate import Case, Outcome
from flowhelm.learning.intervals import Interval
from flowhelm.learning.reports import Row, figure_of, print_rows

_LABELS = dict.fromkeys(("trace", "sweep", "value", "history", "discount", "policy"), "")
_FIGURES = {"utilisation": ".1%", "p95_queue_ms": ".1f", "loss": ".2%", "jain": ".3f", "shares": ".1%", "reward": ".0f"}
_PLOT_POINTS = 400


def print_results(rows: Sequence[Row], as_json: bool) -> None:
    print_rows(rows, _LABELS | _FIGURES, as_json)


def plot_runs(cases: Sequence[Case], outcomes: Sequence[Outcome], path: Path) -> None:
    """A row for each case: the rates against the capacity, and the delay."""
    from flowhelm.learning.plots import panels

    with panels(path, len(cases), 2) as axes:
        for case, outcome, rates, delays in zip(cases, outcomes, axes[::2], axes[1::2], strict=True):
            edges = np.linspace(0, case.seconds, int(np.clip(case.seconds / 0.1, 10, _PLOT_POINTS)) + 1)
            capacity = np.diff(case.link.capacity.packets_until(edges)) / np.diff(edges)
            rates.stairs(capacity / MEGABIT, edges, fill=True, color="0.85", label="capacity")
            for sender, delivery, history in zip(case.senders, outcome.delivery(edges), outcome.histories, strict=True):
                rates.plot((edges[1:] + edges[:-1]) / 2, delivery / MEGABIT, linewidth=1, label=sender.policy)
                delays.plot(history[:, 0], (history[:, 2] - case.link.rtt) * 1000, linewidth=0.7)
            rates.set(xlabel="Seconds", ylabel="Delivered, Mbit/s", title=f"{outcome.utilisation:.1%} of the link")
            delays.set(xlabel="Seconds", ylabel="Queueing delay, ms", title=f"p95 {outcome.p95_queue * 1000:.1f} ms")
            delays.set_ylim(bottom=0)
            rates.legend(fontsize="small", loc="lower right")


def plot_sweeps(rows: Sequence[Row], path: Path) -> None:
    from controller_apps.rate_control.evaluate import SWEEPS
    from flowhelm.learning.plots import draw_curves, panels

    measures = {"utilisation": "Utilisation", "p95_queue_ms": "Queueing delay, p95, ms"}
    with panels(path, len(measures), len(SWEEPS)) as grid:
        for axes, ((key, y_label), (name, of)) in zip(grid, product(measures.items(), SWEEPS.items()), strict=True):
            curves: dict[str, list[Interval]] = {}
            for row in rows:
                if row["sweep"] == name:
                    curves.setdefault(row["policy"], []).append(figure_of(row, key))
            draw_curves(axes, of.values, curves, of.label, y_label, log_x=of.values[0] > 0)
            if key != "utilisation":
                axes.set_yscale("symlog", linthresh=1)
                axes.yaxis.set_major_formatter("{x:g}")
            axes.set_ylim(0, 1.05 * max(point.mean for curve in curves.values() for point in curve))


def plot_ablations(rows: Sequence[Row], path: Path) -> None:
    from flowhelm.learning.plots import draw_curves, panels

    with panels(path, 1, 2) as grid:
        for axes, varied, fixed, usual in zip(
            grid, ("history", "discount"), ("discount", "history"), (0.99, aurora.HISTORY), strict=True
        ):
            chosen = sorted((row for row in rows if row[fixed] == usual), key=lambda row: row[varied])
            curve = [figure_of(row, "reward") for row in chosen]
            draw_curves(axes, [row[varied] for row in chosen], {"aurora": curve}, varied.capitalize(), "Mean reward")
