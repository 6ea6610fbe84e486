"""A comparison of policies as JSON, as a table and as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from flowhelm.learning.intervals import Interval
from flowhelm.learning.reports import print_rows
from switch_models.cache.evaluate import Score

_COLUMNS = {"size": "", "policy": "", "requests": "", "misses": "", "miss_ratio": ".2%", "gap_closed": ".1%"}


def print_results(scores: Sequence[Score], as_json: bool) -> None:
    rows = [score._asdict() for score in scores]
    varied = {key: "" for key in ("trace", "view") if len({row[key] for row in rows}) > 1}
    print_rows(rows, varied | _COLUMNS, as_json)


def plot_results(by_trace: Mapping[Path, Sequence[Score]], path: Path) -> None:
    from flowhelm.learning.plots import draw_curves, panels

    with panels(path, len(by_trace)) as all_axes:
        for axes, (trace, scores) in zip(all_axes, by_trace.items(), strict=True):
            ratios = {(score.policy, score.size): Interval(score.miss_ratio, None) for score in scores}
            sizes = sorted({score.size for score in scores})
            curves = {score.policy: [ratios[score.policy, size] for size in sizes] for score in scores}
            draw_curves(axes, sizes, curves, "entries", "miss ratio", log_x=True)
            axes.set_title(trace.name)
