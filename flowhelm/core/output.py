"""Results go to stdout, as text or JSON Lines. Progress and errors go to stderr."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]


def print_json(*records: object) -> None:
    for record in records:
        print(json.dumps(record), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that never wrap, so that each row stays one line for grep."""
    lines = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
