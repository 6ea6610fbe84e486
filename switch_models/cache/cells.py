"""Reads chosen columns of a large text, as numbers or as keys. The `csv` module would take longer than a simulation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.compiling import as_int, inlined, kernel
from switch_models.cache.requests import Records

# `whole` is an integer's value, and a hash of anything else. `number` is NaN for what is no number.
CELL = np.dtype([("whole", "i8"), ("number", "f8"), ("row_start", "i4"), ("is_filled", "?")], align=True)
NO_SEPARATOR = "\n"

_NEWLINE, _SPACE, _TAB, _QUOTE, _HASH, _POINT, _COMMA, _MINUS, _PLUS, _ZERO = b'\n \t"#.,-+0'
_A, _E, _F, _X = b"aefx"
_LOWER_CASE = 0x20
_MOST_DIGITS, _MOST_HEX_DIGITS = 19, 16
Bytes = NDArray[np.uint8]


class Layout(NamedTuple):
    separator: str  # A space stands for any run of spaces and tabs.
    skipped: int  # Lines before the data.
    columns: dict[str, int]  # Where each thing is, from 0.


class OpenQuoteError(Exception):
    """Its argument is where the row starts."""


def read_cells(text: bytes, layout: Layout, base: int = 10) -> dict[str, Records]:
    """Rows that are empty, or start with `# `, are left out."""
    columns = sorted(set(layout.columns.values()))
    cells = np.zeros((text.count(b"\n") + 1, len(columns)), CELL)
    data = np.frombuffer(text + b"\n", np.uint8)
    rows, is_whole = _split(data, ord(layout.separator), layout.skipped, np.array(columns), base, cells)
    if not is_whole:
        raise OpenQuoteError(cells["row_start"][rows, 0])
    return {name: cells[:rows, columns.index(column)] for name, column in layout.columns.items()}


@kernel
def _split(data: Bytes, separator: int, skipped: int, columns: Records, base: int, cells: Records) -> tuple[int, bool]:
    at = row = 0
    while at < len(data):
        if skipped > 0 or (data[at] == _HASH and data[at + 1] <= _SPACE):
            while data[at] != _NEWLINE:
                at += 1
            at, skipped = at + 1, skipped - 1
            continue
        for wanted in range(len(columns)):
            cells[row, wanted].row_start = at
        column = wanted = filled = 0
        while not column or data[at - 1] != _NEWLINE:
            start, stop, at = _next_cell(data, at, separator)
            if at == len(data):
                return row, False
            if wanted < len(columns) and column == columns[wanted]:
                cell = cells[row, wanted]
                cell.whole, cell.number = _value(data, start, stop, base, separator != _COMMA)
                cell.is_filled = stop > start
                wanted += 1
            at, column, filled = at + 1, column + 1, filled + stop - start
        row += filled > 0
    return row, True


@inlined
def _is_blank(byte: int, separator: int) -> bool:
    return byte == _SPACE or (byte == _TAB and separator != _TAB)


@inlined
def _next_cell(data: Bytes, at: int, separator: int) -> tuple[int, int, int]:
    """Its start and stop, without blanks and quotes, and the place of the separator after it."""
    while _is_blank(data[at], separator):
        at += 1
    start, is_quoted, in_quotes = at, data[at] == _QUOTE, False
    while at < len(data) and (data[at] != _NEWLINE or (in_quotes and separator != _NEWLINE)):
        if is_quoted and data[at] == _QUOTE:
            in_quotes = not in_quotes
        elif not in_quotes and (data[at] == separator or (separator == _SPACE and data[at] == _TAB)):
            break
        at += 1
    stop = at
    while stop > start and _is_blank(data[stop - 1], separator):
        stop -= 1
    if is_quoted and stop - start > 1 and data[stop - 1] == _QUOTE:
        return start + 1, stop - 1, at
    return start, stop, at


@inlined
def _value(data: Bytes, start: int, stop: int, base: int, comma_is_point: bool) -> tuple[int, float]:
    sign = -1 if data[start] == _MINUS else 1
    at = start + (stop > start and (data[start] == _MINUS or data[start] == _PLUS))
    if stop - at > 2 and data[at] == _ZERO and data[at + 1] | _LOWER_CASE == _X:
        at, base = at + 2, 16
    first = at
    whole, number, at = _digits(data, at, stop, base)
    if at == stop and 0 < at - first <= (_MOST_DIGITS if base == 10 else _MOST_HEX_DIGITS):
        return sign * whole, sign * number
    digits = at - first
    if at < stop and (data[at] == _POINT or (comma_is_point and data[at] == _COMMA)):
        point = at + 1
        _, fraction, at = _digits(data, point, stop, 10)
        number, digits = number + fraction / 10.0 ** (at - point), digits + at - point
    if at + 1 < stop and data[at] | _LOWER_CASE == _E:
        is_small = data[at + 1] == _MINUS
        _, exponent, at = _digits(data, at + 1 + (is_small or data[at + 1] == _PLUS), stop, 10)
        number *= 10.0 ** (-exponent if is_small else exponent)
    hashed = -0x340D631B7BDDDCDB  # FNV-1a.
    for place in range(start, stop):
        hashed = (hashed ^ as_int(data[place])) * 0x100000001B3
    return hashed, sign * number if at == stop and digits and base == 10 else np.nan


@inlined
def _digits(data: Bytes, at: int, stop: int, base: int) -> tuple[int, float, int]:
    whole, number = 0, 0.0
    while at < stop:
        digit, letter = as_int(data[at]) - _ZERO, as_int(data[at]) | _LOWER_CASE
        if base == 16 and _A <= letter <= _F:
            digit = letter - _A + 10
        elif not 0 <= digit <= 9:
            break
        whole, number, at = whole * base + digit, number * base + digit, at + 1
    return whole, number, at
