"""How large the finished flows were that had something in common with a new one."""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from switch_models.flows.records import ELEPHANT_BYTES, HEAD_PACKETS, HISTORY_SHAPE, Records
from switch_models.flows.tracker import Integers, mix

_MEMORY = 32  # A mean gives a new flow at least one part in this many.
_KIN = HISTORY_SHAPE[0]
_ROW = np.dtype([("kin", "<i8"), ("values", "<f4", HISTORY_SHAPE[1:])])


class History:
    """A fixed table, in which a new kind of flow takes the row of the one that it collides with."""

    def __init__(self, rows: int = 2**18) -> None:
        self._rows = np.zeros(max(rows, 1), _ROW)

    def recall(self, heads: Records) -> None:
        """Fills in the `history` of new heads."""
        self.replay(heads, np.zeros(len(heads), np.int64), np.arange(len(heads)))

    def learn(self, heads: Records, sizes: ArrayLike) -> None:
        """Takes in flows that have ended, with all their bytes."""
        self.replay(heads, np.full(len(heads), sizes, np.int64), ~np.arange(len(heads)))

    def replay(self, heads: Records, sizes: Integers, events: Integers) -> None:
        """Recalls for head `i` at the event `i`, and learns from it at `~i`."""
        _replay(self._rows, heads, sizes, events)


@njit(cache=True)
def _kin(head: np.void) -> tuple[int, ...]:
    key = head["key"]
    sport, dport = key[4] >> 16 & 0xFFFF, key[4] & 0xFFFF
    src, dst = mix(mix(1, key[0]), key[1]), mix(mix(2, key[2]), key[3])
    port = mix(key[4] >> 32, sport if sport <= dport else -dport)  # The lower port is taken for the server's.
    service = mix(port, src if sport <= dport else dst)
    sent = heard = service
    for place in range(HEAD_PACKETS):
        sent = mix(sent, head["forward"][place]["payload"])
        heard = mix(heard, head["reverse"][place]["payload"])
    pair = mix(mix(port, src), dst)
    return port, service, pair, mix(pair, key[4]), mix(sent, 1), mix(heard, 2)


@njit(cache=True)
def _replay(rows: Records, heads: Records, sizes: NDArray[np.int64], events: Integers) -> None:
    for event in events:
        head = heads[max(event, ~event)]
        for place, kin in enumerate(_kin(head)):
            row = rows[kin % len(rows)]
            values = row["values"]
            if event >= 0:
                for column in range(len(values)):
                    head["history"][place, column] = values[column] if row["kin"] == kin else 0
                continue
            if row["kin"] != kin:
                row["kin"], values[:] = kin, 0
            values[0] = min(values[0] + 1, _MEMORY)
            values[3] = np.log2(max(sizes[~event], 1))
            values[1] += ((sizes[~event] > ELEPHANT_BYTES) - values[1]) / values[0]
            values[2] += (values[3] - values[2]) / values[0]
