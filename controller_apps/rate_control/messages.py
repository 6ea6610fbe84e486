"""What a host and the controller say to each other, in UDP datagrams.

A host addresses its report to the peer of its flows, and its switch hands that to the controller instead. So the
host needs no route to the controller and no token, and the report shows which port and address it came from.
"""

import struct
from enum import IntEnum
from typing import NamedTuple, Self

PORT = 6654
REPORT_SECONDS = 0.2
HINT_SECONDS = 1.0  # How long a hint holds, and how long the controller keeps a flow that is not reported.
MOST_FLOWS = 64  # In one datagram.

_HEADER = struct.Struct("!4s8s")  # The kind, and a random number that the answer has to repeat.
_REPORT, _HINTS = b"FHR1", b"FHH1"
_REPORTED = struct.Struct("!BHHBQ")
_HINTED = struct.Struct("!BHH?Q")


class Ports(NamedTuple):
    """Names a flow among those between two addresses."""

    protocol: int
    source: int
    destination: int


class Status(IntEnum):
    IDLE = 0  # It has less to send than it may.
    BUSY = 1
    ENDED = 2
    FELL_BACK = 3  # Its policy failed, and it follows no hint from now on.


class Report(NamedTuple):
    nonce: bytes
    flows: dict[Ports, tuple[Status, int]]  # With the bits sent so far, headers included.

    def encode(self) -> bytes:
        return _HEADER.pack(_REPORT, self.nonce) + b"".join(_REPORTED.pack(*p, *f) for p, f in self.flows.items())

    @classmethod
    def decode(cls, datagram: bytes) -> Self | None:
        nonce, rows = _unpack(datagram, _REPORT, _REPORTED)
        if not rows or any(row[3] > max(Status) for row in rows):
            return None
        return cls(nonce, {Ports(*ports): (Status(status), bits) for *ports, status, bits in rows})


class Hint(NamedTuple):
    is_contested: bool
    share: int  # Bits a second, headers included. 0 takes the last hint back.


class Hints(NamedTuple):
    nonce: bytes
    flows: dict[Ports, Hint]

    def encode(self) -> bytes:
        return _HEADER.pack(_HINTS, self.nonce) + b"".join(_HINTED.pack(*p, *hint) for p, hint in self.flows.items())

    @classmethod
    def decode(cls, datagram: bytes) -> Self | None:
        nonce, rows = _unpack(datagram, _HINTS, _HINTED)
        return cls(nonce, {Ports(*row[:3]): Hint(bool(row[3]), row[4]) for row in rows}) if rows else None


def _unpack(datagram: bytes, kind: bytes, row: struct.Struct) -> tuple[bytes, list[tuple[int, ...]]]:
    count, extra = divmod(len(datagram) - _HEADER.size, row.size)
    if extra or not 0 < count <= MOST_FLOWS or not datagram.startswith(kind):
        return b"", []
    return _HEADER.unpack_from(datagram)[1], list(row.iter_unpack(datagram[_HEADER.size :]))
