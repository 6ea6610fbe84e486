"""Results go to stdout, as text or JSON Lines. Progress and errors go to stderr."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]


def print_json(*records: object) -> None:
    sys.stdout.writelines(f"{to_json(record)}\n" for record in records)
    sys.stdout.flush()


def to_json(record: object) -> str:
    """Strict JSON: numpy's values become Python's, and NaN and the infinities, which JSON lacks, become null."""
    text = json.dumps(record, default=_from_numpy)
    if "NaN" in text or "Infinity" in text:
        return json.dumps(json.loads(text, parse_constant=lambda _: None))
    return text


def _from_numpy(value: Any) -> object:
    if not hasattr(value, "tolist"):  # Importing numpy to ask would slow every command.
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return value.tolist()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that never wrap, so that each row stays one line for grep."""
    lines = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_list(records: Sequence[Any], row: Callable[[Any], Mapping[str, object]], if_none: str, as_json: bool) -> None:
    """What a controller has listed. `row` gives a record's cells, by their headings."""
    if as_json:
        print_json(*records)
    elif rows := list(map(row, records)):
        print_table(list(rows[0]), (list(cells.values()) for cells in rows))
    else:
        note(if_none)


def print_one(record: Any, fields: Callable[[Any], Iterable[tuple[str, str]]], as_json: bool) -> None:
    """One thing that a controller has, with a line for each field that is not empty."""
    if as_json:
        print_json(record)
    else:
        print(*(f"{field:<10} {text}" for field, text in fields(record) if text), sep="\n")


def print_removed(name: str, as_json: bool) -> None:
    print(to_json({"name": name, "state": "removed"}) if as_json else f"removed {name}")


def some(names: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
