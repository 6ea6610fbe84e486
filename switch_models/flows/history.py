"""What became of the earlier flows that had something in common with a new one."""

import math

import numpy as np
from numpy.typing import ArrayLike

from flowhelm.learning.kernels import compiled
from switch_models.flows.records import ELEPHANT_BYTES, HEAD_PACKETS, MEMORIES, Records
from switch_models.flows.tracker import Integers, mix

_WAYS = 4
_SIZES_IN_MEAN, _GAPS_IN_MEAN = 32, 8  # Past so many, a mean forgets its oldest values.
_ENDED, _ELEPHANTS, _MEAN_SIZE, _LAST_SIZE, _LAST_GAP, _MEAN_GAP = range(len(MEMORIES))
# Sizes and gaps are kept as 8 log2 of bytes and microseconds, and shares in 255ths, so that each fits a byte.
_ROW = np.dtype([("kin", "<i8"), ("arrived", "<i8"), ("memories", "<f4", (len(MEMORIES),))])


class History:
    """A fixed table. A new kin takes the row that has gone longest without a flow, of the few that it may use."""

    def __init__(self, rows: int = 2**17) -> None:
        self._rows = np.zeros(rows + _WAYS, _ROW)

    def recall(self, heads: Records) -> None:
        """Fills in the `history` of new heads, and notes that they came."""
        self.replay(heads, np.zeros(len(heads), np.int64), np.arange(len(heads)))

    def learn(self, heads: Records, sizes: ArrayLike) -> None:
        """Takes in flows that have ended, with all their bytes."""
        self.replay(heads, np.full(len(heads), sizes, np.int64), ~np.arange(len(heads)))

    def replay(self, heads: Records, sizes: Integers, events: Integers) -> None:
        """Recalls for head `i` at the event `i`, and learns from it at `~i`."""
        _replay(self._rows, heads, sizes, events)


@compiled()
def _kin(head: np.void) -> tuple[int, ...]:
    """A hash for each of `KIN`. The lower port is taken for the server's, and the two directions are kept apart."""
    key = head["key"]
    sport, dport = key[4] >> 16 & 0xFFFF, key[4] & 0xFFFF
    src, dst = mix(mix(1, key[0]), key[1]), mix(mix(2, key[2]), key[3])
    port = mix(mix(3, key[4] >> 32), sport if sport <= dport else -dport)
    service, pair = mix(port, src if sport <= dport else dst), mix(mix(mix(4, port), src), dst)
    payloads, shape, opening = 5, 6, 0
    for place in range(HEAD_PACKETS):
        payload, flags = int(head["forward"][place]["payload"]), head["forward"][place]["flags"]
        payloads = mix(payloads, payload)
        shape = mix(shape, math.frexp(float(payload))[1] << 8 | flags)
        opening = opening or payload
    return (
        port,
        service,
        mix(service, payloads),
        mix(service, opening),
        mix(service, shape),
        pair,
        mix(pair, opening),
        mix(pair, shape),
        mix(pair, key[4]),
    )


@compiled(inline="always")
def _place_of(rows: Records, kin: int) -> int:
    """Its row, or else the one to give it."""
    first = stalest = (kin >> 32 & 0xFFFFFFFF) * (len(rows) - _WAYS) >> 32
    for place in range(first, first + _WAYS):
        if rows[place]["kin"] == kin:
            return place
        if rows[place]["arrived"] < rows[stalest]["arrived"]:
            stalest = place
    return stalest


@compiled()
def _scaled(value: float) -> float:
    return min(8 * math.log2(max(value, 2)), 255)


@compiled()
def _replay(rows: Records, heads: Records, sizes: Integers, events: Integers) -> None:
    for event in events:
        head, size = heads[max(event, ~event)], sizes[max(event, ~event)]
        for which, kin in enumerate(_kin(head)):
            row = rows[_place_of(rows, kin)]
            memories = row["memories"]
            if event >= 0:
                if row["kin"] == kin:
                    gap = memories[_LAST_GAP] = _scaled(abs(head["start"] - row["arrived"]) / 1000)
                    memories[_MEAN_GAP] += (gap - memories[_MEAN_GAP]) / (_GAPS_IN_MEAN if memories[_MEAN_GAP] else 1)
                else:
                    row["kin"], memories[:] = kin, 0
                row["arrived"] = head["start"]
                for column in range(len(memories)):
                    head["history"][which, column] = memories[column] + 0.5
            elif row["kin"] == kin:
                ended = memories[_ENDED] = min(memories[_ENDED] + 1, _SIZES_IN_MEAN)
                memories[_ELEPHANTS] += (255 * (size > ELEPHANT_BYTES) - memories[_ELEPHANTS]) / ended
                memories[_LAST_SIZE] = _scaled(float(size))
                memories[_MEAN_SIZE] += (memories[_LAST_SIZE] - memories[_MEAN_SIZE]) / ended
