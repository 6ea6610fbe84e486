"""Packets and flows as numpy records, which captures, the agent and the controller all share."""

import socket
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Records = NDArray[np.void]

SECOND = 10**9  # Times are Unix nanoseconds.
IDLE = 5 * SECOND  # A longer silence ends a flow.
HEAD_PACKETS = 5
ELEPHANT_BYTES = 10_000  # An elephant is larger.
CUT = 0.5  # A classifier's score from which a flow counts as an elephant.
TCP, UDP = 6, 17
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16

# The halves of the source and of the destination, then `version << 40 | proto << 32 | sport << 16 | dport`.
_KEY = ("key", "<i8", (5,))
_HEADERS = [
    ("size", "<u4"),  # Of the original frame.
    ("payload", "<u4"),
    ("seq", "<u4"),  # Zero for UDP, as are `ack`, `window` and `flags`.
    ("ack", "<u4"),
    ("window", "<u2"),
    ("flags", "u1"),
    ("ttl", "u1"),
]

PACKET = np.dtype([_KEY, ("time", "<i8"), ("frame", "<i4"), *_HEADERS])  # `frame` is its place in the batch.

# One of a flow's first packets, `at` microseconds after the flow's start. All zero if it has not come.
SAMPLE = np.dtype([("at", "<i4"), *_HEADERS])

# What an earlier flow may share with a new one, and what is remembered of each such kin. See `history.py`.
KIN = "port", "service", "payloads", "opening", "shape", "pair", "pair_opening", "pair_shape", "connection"
MEMORIES = "ended", "elephants", "mean_size", "last_size", "last_gap", "mean_gap"

# All that a verdict may use: what the agent knows of a flow when its fifth packet comes. A report carries one.
HEAD = np.dtype(
    [_KEY, ("start", "<i8"), ("forward", SAMPLE, (HEAD_PACKETS,)), ("history", "u1", (len(KIN), len(MEMORIES)))]
)


class Flows(NamedTuple):
    """Flows that have ended, to learn from or to test on."""

    heads: Records
    sizes: NDArray[np.int64]
    # The `SAMPLE`s that had come the other way. No agent sees them, so they serve only to measure their worth.
    replies: Records


class FlowKey(NamedTuple):
    src: str
    dst: str
    sport: int
    dport: int
    proto: int

    def __str__(self) -> str:
        src, dst = (f"[{address}]" if ":" in address else address for address in (self.src, self.dst))
        return f"{'tcp' if self.proto == TCP else 'udp'} {src}:{self.sport} > {dst}:{self.dport}"


def flow_keys(records: Records) -> list[FlowKey]:
    """The 5-tuples of packets or heads."""
    words = records["key"]
    addresses = words[:, :4].astype(">i8").tobytes()
    keys = []
    for at, rest in zip(range(0, len(addresses), 32), words[:, 4].tolist(), strict=True):
        family, skip = (socket.AF_INET, 12) if rest >> 40 == 4 else (socket.AF_INET6, 0)
        src = socket.inet_ntop(family, addresses[at + skip : at + 16])
        dst = socket.inet_ntop(family, addresses[at + 16 + skip : at + 32])
        keys.append(FlowKey(src, dst, rest >> 16 & 0xFFFF, rest & 0xFFFF, rest >> 32 & 0xFF))
    return keys


def head_bytes(heads: Records) -> NDArray[np.int64]:
    """What each flow had carried when it was judged."""
    total: NDArray[np.int64] = heads["forward"]["size"].sum(axis=1, dtype=np.int64)
    return total


def shorten(heads: Records, packets: int) -> Records:
    """Without their packets past the first so many."""
    if packets < HEAD_PACKETS:
        heads = heads.copy()
        heads["forward"][:, packets:] = 0
    return heads
