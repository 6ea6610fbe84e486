"""The paper's state vector: 11 numbers on the access, 3 on its set, and 20 on each of 16 lines."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.compiling import inlined
from switch_models.cache.requests import Access, Request

WAYS = 16
_OFFSET_BITS = 6
_TYPES = len(Access)

# Each feature with its width, in the order in which the functions below write them.
_OF_ACCESS = {
    "access offset": _OFFSET_BITS,
    "access preuse": 1,
    "access type": _TYPES,
    "set number": 1,
    "set accesses": 1,
    "set accesses since miss": 1,
}
_OF_LINE = {
    "line offset": _OFFSET_BITS,
    "line dirty": 1,
    "line preuse": 1,
    "line age since insertion": 1,
    "line age since last access": 1,
    "line last access type": _TYPES,
    "line accesses by type": _TYPES,
    "line hits since insertion": 1,
    "line recency": 1,
}
FEATURES = (*_OF_ACCESS, *_OF_LINE)
ACCESS_WIDTH, LINE_WIDTH = sum(_OF_ACCESS.values()), sum(_OF_LINE.values())
_LAYOUT = [*_OF_ACCESS.items(), *WAYS * [*_OF_LINE.items()]]
INPUTS = tuple(name for name, width in _LAYOUT for _ in range(width))  # The feature that each input belongs to.

SCALING = "counts as log2(1 + count) / 8, after dividing ages by ways / 16; outside the graph"
Row = NDArray[np.float32]


@inlined
def _scaled(count: float) -> float:
    return math.log2(np.float32(1 + count)) / 8


@inlined
def _write_offset(row: Row, offset: int) -> None:
    for bit in range(_OFFSET_BITS):
        row[bit] = offset >> bit & 1


@inlined
def describe_access(row: Row, request: Request, preuse: float, set_: Any, sets: int, per_access: float) -> None:
    _write_offset(row, request.offset)
    row[6] = _scaled(preuse * per_access)
    for access in range(_TYPES):
        row[7 + access] = request.access == access
    row[11], row[12] = request.set / sets, _scaled(set_.accesses * per_access)
    row[13] = _scaled(set_.accesses - set_.missed_at)


@inlined
def describe_line(row: Row, line: Any, now: int, older_lines: int, per_access: float) -> None:
    _write_offset(row, line.offset)
    row[6] = line.counts[Access.STORE.value] + line.counts[Access.WRITEBACK.value] > 0
    row[7] = _scaled(line.preuse * per_access)
    row[8] = _scaled((now - line.inserted_at) * per_access)
    row[9] = _scaled((now - line.used_at) * per_access)
    for access in range(_TYPES):
        row[10 + access], row[14 + access] = line.access == access, _scaled(line.counts[access])
    row[18], row[19] = _scaled(line.hits), older_lines / (WAYS - 1)
