"""CSV files as spreadsheets save them: any usual separator, any case, title rows and empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from flowhelm.core.errors import InputError

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50


class Header(NamedTuple):
    line: int  # From 1.
    separator: str
    names: list[str]


def column_name(cell: str) -> str:
    """`Holding Time` and `holding-time` are both `holding_time`."""
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def find_header(text: str, known: Collection[str]) -> Header | None:
    """The line near the top that names the most of these columns, or None if none names any."""
    candidates = (
        Header(number, separator, [column_name(cell) for cell in next(csv.reader([line], delimiter=separator), [])])
        for number, line in enumerate(text[: csv.field_size_limit()].split("\n")[:_TITLE_LINES], 1)
        for separator in _SEPARATORS
    )
    best = max(candidates, key=lambda header: sum(name in known for name in header.names))
    return best if any(name in known for name in best.names) else None


def lines_of(text: str) -> Iterator[str]:
    """One at a time, each with its newline. `io.StringIO` would first copy the text, at four bytes a character."""
    return map(itemgetter(0), re.finditer(r".*\n|.+", text))


def read_rows(text: str, header: Header, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not empty, with its line number. Empty cells are left out."""
    if repeated := [name for name, count in Counter(header.names).items() if name and count > 1]:
        raise InputError(f"{path}, line {header.line}: there are two columns named {repeated[0][:40]!r}")
    reader = csv.reader(islice(lines_of(text), header.line, None), delimiter=header.separator, strict=True)
    try:
        for cells in filter(any, reader):
            line = header.line + reader.line_num
            if any(cell.strip() for cell in cells[len(header.names) :]):
                raise InputError(f"{path}, line {line}: {len(cells)} cells, but the header has {len(header.names)}")
            if row := {name: cell for name, cell in zip(header.names, map(str.strip, cells), strict=False) if cell}:
                yield line, row
    except csv.Error as error:
        raise InputError(f"{path}, line {header.line + reader.line_num}: {error}") from None
