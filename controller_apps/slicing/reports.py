"""A comparison of policies as JSON, as tables and as plots against load."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from controller_apps.slicing.demand import TYPES
from controller_apps.slicing.evaluate import REASONS, Result
from flowhelm.core.output import print_json
from flowhelm.learning.intervals import Interval
from flowhelm.learning.reports import print_rows, with_margins

_PAPER_FIGURES = {"profit": ",.1f", "acceptance": ".1%", "utilisation": ".1%"}


def _as_record(result: Result) -> dict[str, Any]:
    """With several seeds, `margins` has the half-width of each figure's 95% interval, under the same keys."""
    record: dict[str, Any] = {"policy": result.policy, "rate": result.rate, "seeds": result.seeds}
    record |= _nest({name: figure.mean for name, figure in result.figures.items()})
    if result.seeds > 1:
        record["margins"] = _nest({name: figure.margin for name, figure in result.figures.items()})
    return record


def _nest(figures: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in figures.items():
        group, _, key = name.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[key] = value
    return nested


def print_results(results: Sequence[Result], as_json: bool) -> None:
    if as_json:
        print_json(*map(_as_record, results))
        return
    labels = {"rate": "g"} if len({result.rate for result in results}) > 1 else {}
    overall, by_type = [], []
    for result in results:
        row, figures = {"rate": result.rate, "policy": result.policy}, result.figures
        overall.append(row | with_margins(**{name.replace(".", ": "): figure for name, figure in figures.items()}))
        for kind in TYPES:
            own = {name: figures[key] for name in _PAPER_FIGURES if (key := f"{kind}.{name}") in figures}
            by_type += [row | {"type": kind} | with_margins(**own)] if own else []
    met = {f"refused: {why}": ".1%" for why in REASONS if any(row[f"refused: {why}"] for row in overall)}
    print_rows(overall, labels | {"policy": "", **_PAPER_FIGURES, "share_of_bound": ".1%", "embed_ms": ".3f"} | met)
    print()
    print_rows(by_type, labels | {"policy": "", "type": "", **_PAPER_FIGURES})


def plot_results(results: Sequence[Result], path: Path) -> None:
    """A column for each of the paper's figures: for all requests in the first row, and then for each type."""
    from flowhelm.learning.plots import draw_curves, panels

    rates = sorted({result.rate or 0 for result in results})
    figures = {(result.policy, result.rate): result.figures for result in results}

    def curve(policy: str, name: str) -> list[Interval]:
        return [figures[policy, rate].get(name, Interval(math.nan, None)) for rate in rates]

    names = [f"{prefix}{name}" for prefix in ("", *(f"{kind}." for kind in TYPES)) for name in _PAPER_FIGURES]
    with panels(path, 1 + len(TYPES), len(_PAPER_FIGURES)) as all_axes:
        for axes, name in zip(all_axes, names, strict=True):
            curves = {policy: curve(policy, name) for policy, _ in figures}
            if name == "profit":
                curves["hindsight bound"] = curve(results[0].policy, "bound")
            draw_curves(axes, rates, curves, "requests a window", name.replace(".", " "), log_x=True)
            axes.set_xticks(rates)
            axes.set_ylim(0, None if name.endswith("profit") else min(axes.get_ylim()[1], 1.02))
