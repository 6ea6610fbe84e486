"""What a table is asked. A trace and a live agent's batch are both arrays of these records."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Records = NDArray[Any]


class Action(IntEnum):
    ENTER = 0  # A miss inserts the key.
    PASS = 1  # A miss does not: the flow has not reached its fifth packet.
    POLLED = 2  # Hits that a counter showed, some time after they came.
    REMOVE = 3


class Access(IntEnum):
    LOAD = 0
    STORE = 1
    PREFETCH = 2
    WRITEBACK = 3


class Request(NamedTuple):
    """One record, as a policy sees it. What a trace does not have is 0."""

    key: int  # Not negative.
    time: float  # Seconds.
    number: int  # Its position in a trace.
    set: int  # The table fills this in.
    packets: int  # More than 1 only when polled.
    length: int  # Bytes, of all its packets.
    pc: int  # A hash of the program counter.
    offset: int  # Within the memory line.
    access: int
    protocol: int
    flags: int  # TCP's.
    action: int


REQUEST = np.dtype(
    [
        ("key", "i8"),
        ("time", "f8"),
        ("number", "i4"),
        ("set", "i4"),
        ("packets", "u4"),
        ("length", "u4"),
        ("pc", "u2"),
        ("offset", "u1"),
        ("access", "u1"),
        ("protocol", "u1"),
        ("flags", "u1"),
        ("action", "u1"),
    ],
    align=True,
)


def make_requests(keys: NDArray[np.integer[Any]], **fields: ArrayLike) -> Records:
    """Each field is one value, or one for each key. A key's top bit is dropped."""
    requests = np.zeros(len(keys), REQUEST)
    requests["key"] = keys.astype(np.int64, copy=False) & (2**63 - 1)
    requests["packets"] = 1
    for name, values in fields.items():
        requests[name] = values
    return requests
