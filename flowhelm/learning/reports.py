"""The results of every `simulate` and `evaluate` command: rows, printed as JSON Lines or as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from flowhelm.core.output import print_json, print_table
from flowhelm.learning.intervals import Interval

Row = dict[str, Any]


def with_margins(**figures: Interval) -> Row:
    """Each figure's mean, and under `NAME_margin` half the width of its 95% interval."""
    means = {name: figure.mean for name, figure in figures.items()}
    return means | {f"{name}_margin": figure.margin for name, figure in figures.items()}


def figure_of(row: Row, key: str) -> Interval:
    return Interval(row[key], row.get(f"{key}_margin"))


def print_rows(rows: Sequence[Row], columns: Mapping[str, str], as_json: bool = False) -> None:
    """The table has these keys, each in its format, but for those that no row has a value for."""
    if as_json:
        print_json(*rows)
        return

    def cell(row: Row, key: str) -> str:
        if isinstance(row.get(key), list):
            return " ".join(format(value, columns[key]) for value in row[key])
        return "" if row.get(key) is None else format(figure_of(row, key), columns[key])

    keys = [key for key in columns if any(row.get(key) is not None for row in rows)]
    print_table([key.replace("_", " ") for key in keys], ([cell(row, key) for key in keys] for row in rows))
