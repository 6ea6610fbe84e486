"""A comparison of policies as JSON, as tables and as plots against load."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from controller_apps.slicing.demand import TYPES
from controller_apps.slicing.evaluate import REASONS, Result
from flowhelm.core.output import print_table
from flowhelm.learning.intervals import Interval

_PAPER_FIGURES = {"profit": ",.1f", "acceptance": ".1%", "utilisation": ".1%"}


def as_record(result: Result) -> dict[str, Any]:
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


def print_results(results: Sequence[Result]) -> None:
    has_rates = len({result.rate for result in results}) > 1
    names = ["rate"] * has_rates + ["policy"]

    def row(result: Result, formats: dict[str, str], *labels: str) -> list[str]:
        cells = [format(result.figures[name], spec) if name in result.figures else "" for name, spec in formats.items()]
        return [*([f"{result.rate:g}"] if has_rates else []), result.policy, *labels, *cells]

    met = [reason for reason in REASONS if any(result.figures[f"refused.{reason}"].mean for result in results)]
    overall = _PAPER_FIGURES | {"share_of_bound": ".1%", "embed_ms": ".3f"} | {f"refused.{r}": ".1%" for r in met}
    header = [*names, *_PAPER_FIGURES, "of bound", "embed ms", *(f"refused: {reason}" for reason in met)]
    print_table(header, (row(result, overall) for result in results))
    print()
    by_type = (
        row(result, {f"{kind}.{name}": spec for name, spec in _PAPER_FIGURES.items()}, kind)
        for result in results
        for kind in TYPES
        if f"{kind}.profit" in result.figures
    )
    print_table([*names, "type", *_PAPER_FIGURES], by_type)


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
