"""Follows flows through their first packets, in bounded memory."""

import secrets
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowhelm.learning.kernels import compiled
from switch_models.flows.records import HEAD, HEAD_PACKETS, IDLE, SAMPLE, Records

Integers = NDArray[np.int64]

# How long a silent flow is kept for its reverse direction, whose own head may take this long.
_REMEMBERED = HEAD_PACKETS * IDLE

# Slot 0 holds no flow. It ends each bucket's chain, and closes the ring that orders the slots by their last packet.
_SLOT = np.dtype(
    [
        ("key", "<i8", (5,)),
        ("last", "<i8"),
        ("number", "<i8"),
        *((name, "<i4") for name in ("seen", "chained", "older", "newer")),
        ("start", "<i8"),
        ("age", "<i8"),  # At the last packet of its head.
        ("samples", SAMPLE, (HEAD_PACKETS,)),
    ]
)
_USED, _NUMBERED, _DROPPED = range(3)
_NO_REPLIES = np.zeros((0, HEAD_PACKETS), SAMPLE)


class Tracked(NamedTuple):
    heads: Records  # Of the flows that reached their fifth packet in this batch.
    completing: Integers  # For each head, the place of that packet in the batch.
    numbers: Integers  # For each packet, its flow's place among all heads so far; -1 before the fifth.


class FlowTracker:
    """When full, it forgets the flow that has been silent longest. Memory is touched only as flows need it."""

    def __init__(self, capacity: int = 2**17, packets: int = HEAD_PACKETS) -> None:
        if capacity < 1 or not 1 <= packets <= HEAD_PACKETS:
            raise ValueError(f"a tracker needs room for a flow, and a head has 1 to {HEAD_PACKETS} packets")
        self._packets = packets
        self._slots = np.zeros(capacity + 1, _SLOT)
        self._buckets = np.zeros(1 << capacity.bit_length(), np.int32)
        self._counts = np.zeros(3, np.int64)
        self._salt = secrets.randbits(63)  # So that no sender can aim its flows at one bucket.

    @property
    def dropped(self) -> int:
        """How many flows were forgotten for want of room before they had ended."""
        return int(self._counts[_DROPPED])

    def feed(self, packets: Records, replies: Records = _NO_REPLIES) -> Tracked:
        """Each head's `Flows.replies` go into the rows of `replies`, which must be zero."""
        heads = np.zeros(len(packets), HEAD)
        completing, numbers = np.empty((2, len(packets)), np.int64)
        table = self._slots, self._buckets, self._counts, self._salt
        count = _feed(*table, self._packets, np.ascontiguousarray(packets), heads, replies, completing, numbers)
        return Tracked(heads[:count].copy(), completing[:count], numbers)


@compiled()
def mix(state: int, word: int) -> int:
    """One step of a hash."""
    state = (state ^ word) * 0x2545F4914F6CDD1D
    return state ^ (state >> 32 & 0xFFFFFFFF)


@compiled()
def _bucket(key: tuple[int, ...], salt: int, buckets: int) -> int:
    for word in key:
        salt = mix(salt, word)
    return mix(salt, 0) & (buckets - 1)


@compiled()
def _key_of(record: np.void) -> tuple[int, ...]:
    key = record["key"]
    return key[0], key[1], key[2], key[3], key[4]


@compiled()
def _reversed(key: tuple[int, ...]) -> tuple[int, ...]:
    return key[2], key[3], key[0], key[1], key[4] >> 32 << 32 | (key[4] & 0xFFFF) << 16 | key[4] >> 16 & 0xFFFF


@compiled(inline="always")
def _find(slots: Records, buckets: NDArray[np.int32], salt: int, key: tuple[int, ...]) -> int:
    index = int(buckets[_bucket(key, salt, len(buckets))])
    while index and _key_of(slots[index]) != key:
        index = slots[index]["chained"]
    return index


@compiled()
def _claim(slots: Records, buckets: NDArray[np.int32], counts: Integers, salt: int, packet: np.void) -> int:
    """A slot for a new key: the oldest if its flow is long over or all are in use, and else a fresh one."""
    index = int(slots[0]["newer"])
    # By the earlier of two packets, so that one stray time ends no flow.
    silence = min(packet["time"], slots[slots[0]["older"]]["last"]) - slots[index]["last"]
    if index and (silence > _REMEMBERED or counts[_USED] == len(slots) - 1):
        counts[_DROPPED] += silence <= IDLE
        bucket = _bucket(_key_of(slots[index]), salt, len(buckets))
        if buckets[bucket] == index:
            buckets[bucket] = slots[index]["chained"]
        else:
            before = buckets[bucket]
            while slots[before]["chained"] != index:
                before = slots[before]["chained"]
            slots[before]["chained"] = slots[index]["chained"]
    else:
        counts[_USED] += 1
        index = counts[_USED]
        slots[index]["older"] = slots[index]["newer"] = index
    slot, bucket = slots[index], _bucket(_key_of(packet), salt, len(buckets))
    for word in range(5):
        slot["key"][word] = packet["key"][word]
    slot["seen"], slot["chained"], buckets[bucket] = 0, buckets[bucket], index
    return index


@compiled(inline="always")
def _make_newest(slots: Records, index: int) -> None:
    slot = slots[index]
    slots[slot["older"]]["newer"], slots[slot["newer"]]["older"] = slot["newer"], slot["older"]
    slot["older"], slot["newer"] = slots[0]["older"], 0
    slots[slot["older"]]["newer"] = slots[0]["older"] = index


@compiled()
def _fill(head: np.void, slot: np.void) -> None:
    for word in range(5):
        head["key"][word] = slot["key"][word]
    head["start"] = slot["start"]
    for place in range(slot["seen"]):
        head["forward"][place] = slot["samples"][place]


@compiled()
def _fill_replies(replies: Records, slot: np.void, reverse: np.void) -> None:
    if abs(slot["start"] + slot["age"] - reverse["start"] - reverse["age"]) <= _REMEMBERED:
        for place in range(reverse["seen"]):
            replies[place] = reverse["samples"][place]
            replies[place]["at"] += (reverse["start"] - slot["start"]) // 1000


@compiled()
def _feed(
    slots: Records,
    buckets: NDArray[np.int32],
    counts: Integers,
    salt: int,
    head_packets: int,
    packets: Records,
    heads: Records,
    replies: Records,
    completing: Integers,
    numbers: Integers,
) -> int:
    count = 0
    for place in range(len(packets)):
        packet = packets[place]
        key, time = _key_of(packet), packet["time"]
        index = _find(slots, buckets, salt, key) or _claim(slots, buckets, counts, salt, packet)
        _make_newest(slots, index)
        slot = slots[index]
        if not slot["seen"] or time - slot["last"] > IDLE:
            slot["start"], slot["last"], slot["age"], slot["seen"], slot["number"] = time, time, 0, 0, -1
        gap, slot["last"] = max(time - slot["last"], 0), time  # A step back in time is no silence.
        if slot["seen"] < head_packets:
            sample = slot["samples"][slot["seen"]]
            slot["age"] += gap
            sample["at"] = slot["age"] // 1000
            sample["size"], sample["payload"], sample["ttl"] = packet["size"], packet["payload"], packet["ttl"]
            sample["seq"], sample["ack"] = packet["seq"], packet["ack"]
            sample["window"], sample["flags"] = packet["window"], packet["flags"]
            slot["seen"] += 1
            if slot["seen"] == head_packets:
                _fill(heads[count], slot)
                if count < len(replies):
                    _fill_replies(replies[count], slot, slots[_find(slots, buckets, salt, _reversed(key))])
                completing[count], slot["number"] = place, counts[_NUMBERED]
                counts[_NUMBERED] += 1
                count += 1
        numbers[place] = slot["number"]
    return count
