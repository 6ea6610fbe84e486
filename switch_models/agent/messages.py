"""What an agent and the controller tell each other: Ethernet frames of fixed-size records, on the agent's port."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from flowhelm.core.errors import InputError
from switch_models.flows.records import HEAD, TCP, UDP, Records
from switch_models.pipeline import AGENT_ETH_TYPE

COPY_BYTES = 176  # Of each packet: room for IPv6 with about 100 bytes of extension headers.
PORT_MTU = 9000

# The longest that an agent is silent about itself, a heavy flow, and any other elephant that is still sending.
STATUS_SECONDS = HEAVY_SECONDS = 1.0
ELEPHANT_SECONDS = 5.0


class Subject(IntEnum):
    SUSPECTS = 0  # Flows that the pre-classifier let through, at their fifth packet.
    COUNTS = 1  # Flows that have proved to be elephants.
    ENDED = 2  # Flows with their final size, if the controller collects them.
    STATUS = 3
    ORDERS = 4  # The only one from the controller.


STATISTICS = {
    "table_size": "The most entries that its table holds.",
    "entries": "How many it holds now.",
    "copies": "Packets that missed the table, and reached the agent.",
    "copies_lost": "Packets that missed the table while the agent was too far behind.",
    "hits": "Packets that the entries have counted.",
    "classified": "Flows that reached their fifth packet.",
    "suspects": "Those that it reported.",
    "fallbacks": "Those for which the pre-classifier gave no usable score.",
    "insertions": "Entries made.",
    "deferred": "Copies whose flow got no entry yet, because of the limit on insertions a second.",
    "evictions": "Entries that gave way to another.",
    "eviction_ns": "The time that the cache policy took for those.",
    "eviction_fallbacks": "Those that LRU chose, because the policy gave way or failed.",
    "refusals": "Messages that the switch answered with an error.",
    "forgotten": "Flows that it lost track of, for want of room.",
}

_MAC = ("mac", "V6")  # Of the flow's destination.
_ORDERS = [("heavy_rate", "<u8"), ("collect", "?")]  # A heavy flow sends at least so many bits a second.
RECORDS = {
    Subject.SUSPECTS: np.dtype([("head", HEAD), _MAC, ("score", "<f4")]),
    Subject.COUNTS: np.dtype([("key", HEAD["key"]), _MAC, ("bytes", "<u8"), ("rate", "<u8")]),
    Subject.ENDED: np.dtype([("head", HEAD), ("bytes", "<i8")]),
    Subject.STATUS: np.dtype([("orders", _ORDERS), *((name, "<u8") for name in STATISTICS)]),
    Subject.ORDERS: np.dtype(_ORDERS),
}

# Ethernet with no addresses, then the records' layout, their subject and number, and the message's number.
_HEADER = struct.Struct("!12xHIBBI")
_LAYOUT = zlib.crc32(str([record.descr for record in RECORDS.values()]).encode())


class Message(NamedTuple):
    subject: Subject
    records: Records
    number: int  # From 0 at each start of the agent, so that a gap shows a loss.


def encode(subject: Subject, records: Records, numbers: Iterator[int], mtu: int = PORT_MTU) -> Iterator[bytes]:
    most = min((mtu - _HEADER.size) // records.itemsize, 255)
    for first in range(0, len(records), most):
        part = records[first : first + most]
        yield _HEADER.pack(AGENT_ETH_TYPE, _LAYOUT, subject, len(part), next(numbers) % 2**32) + part.tobytes()


def decode(frame: bytes) -> Message:
    with suppress(struct.error, ValueError):
        eth_type, layout, subject, count, number = _HEADER.unpack_from(frame)
        if (eth_type, layout) == (AGENT_ETH_TYPE, _LAYOUT) and count:
            message = Message(Subject(subject), np.frombuffer(frame, RECORDS[subject], count, _HEADER.size), number)
            if message.subject >= Subject.STATUS or _are_possible(message.subject, message.records):
                return message
    raise InputError("a message that is damaged, or from another version of Flowhelm")


def _are_possible(subject: Subject, records: Records) -> bool:
    """Keys become rules, and one impossible row would make a whole file of collected flows unreadable."""
    flows = records if subject is Subject.COUNTS else records["head"]
    for src_high, src_low, dst_high, dst_low, rest in flows["key"].tolist():
        fits = rest >> 40 == 6 or (rest >> 40 == 4 and not (src_high or dst_high or (src_low | dst_low) >> 32))
        if not fits or rest >> 32 & 0xFF not in (TCP, UDP):
            return False
    if subject is not Subject.SUSPECTS and (records["bytes"] >> 62).any():
        return False
    return subject is Subject.COUNTS or bool(flows["start"].min() >= 0 and flows["forward"]["at"].min() >= 0)
