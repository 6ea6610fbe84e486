"""A comparison of classifiers as JSON, as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from controller_apps.elephants.evaluate import Result
from controller_apps.elephants.metrics import Metrics, measure
from flowhelm.learning.reports import print_rows, with_margins
from switch_models.flows.records import CUT

_LABELS = dict.fromkeys(("policy", "packets", "stage", "flows", "elephants"), "")


def print_results(results: Sequence[Result], as_json: bool) -> None:
    rows = []
    for result in results:
        truths = np.concatenate([trial.is_elephant for trial in result.trials])
        row = {"policy": result.policy, "packets": result.packets, "stage": result.stage}
        rows.append(row | {"flows": len(truths), "elephants": int(truths.sum())} | with_margins(**result.metrics))
    print_rows(rows, _LABELS | dict.fromkeys(Metrics._fields, ".3f"), as_json)


def plot_results(results: Sequence[Result], path: Path) -> None:
    """Each policy's six metrics and its trade of precision for recall, and the MCC by N if there are several."""
    from flowhelm.learning.plots import draw_curves, panels

    verdicts = [result for result in results if result.stage == "both"]
    counts = sorted({result.packets for result in verdicts})
    latest = {result.policy: result for result in sorted(verdicts, key=lambda result: result.packets)}
    curves = {policy: [result.metrics["mcc"] for result in verdicts if result.policy == policy] for policy in latest}
    by_count = {policy: points for policy, points in curves.items() if len(points) == len(counts) > 1}
    with panels(path, columns=2 + bool(by_count)) as (bars, trade, *rest):
        width, places = 0.8 / len(latest), np.arange(len(Metrics._fields))
        for number, (policy, result) in enumerate(latest.items()):
            means, margins = zip(*((one.mean, one.margin or 0) for one in result.metrics.values()), strict=True)
            bars.bar(places - 0.4 + (number + 0.5) * width, means, width, yerr=margins)
            scores, is_elephant = result.trials[0].scores, result.trials[0].is_elephant
            curve, chosen = (measure(scores, is_elephant, cuts) for cuts in (np.unique(scores), CUT))
            (line,) = trade.plot(curve.recall, curve.precision, label=policy)
            trade.plot(chosen.recall, chosen.precision, "o", color=line.get_color())
        bars.set(xticks=places, xticklabels=Metrics._fields, ylim=(None, 1))
        trade.set(xlabel="recall", ylabel="precision")
        trade.legend(fontsize="small", frameon=False)
        for axes in rest:
            draw_curves(axes, counts, by_count, "packets seen", "mcc")
            axes.set_xticks(counts)
