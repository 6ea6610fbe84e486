"""Stands in for netem where the kernel lacks it: one process that holds back the frames of many tap devices.

It imports only the standard library, so that it starts at once.
"""

import ctypes
import heapq
import json
import math
import os
import random
import select
import sys
import time
from contextlib import suppress
from itertools import count
from typing import NamedTuple, NoReturn

_SET_TIMER_SLACK = 29
_LONGEST_FRAME = 2**16
MOST_FRAMES_HELD = 100_000
_HEADERS = slice(18, 82)  # Past a VLAN tag. They tell one packet from another.
_LONGEST_HOP_SECONDS, _MOST_REMEMBERED = 0.001, 4096


class Impairment(NamedTuple):
    """Of one direction of a link. Frames keep their order, as on a cable."""

    delay: float = 0
    jitter: float = 0  # The delay varies evenly by up to this much either way.
    loss: float = 0


class _HopTimes:
    """A software switch and this process take 0.2 ms or more for each hop, which would add up along a path.

    So a link's delay counts from when the frame was due to leave the link before it.
    """

    def __init__(self) -> None:
        self._due: dict[bytes, float] = {}
        self._usual = 0.0

    def note_sent(self, frame: bytes, due: float) -> None:
        if len(self._due) == _MOST_REMEMBERED:
            self._due.clear()
        self._due[frame[_HEADERS]] = due

    def spent_by(self, frame: bytes, now: float) -> float:
        """The usual time, for a frame on its first link or one that has also waited in a queue."""
        spent = now - self._due.pop(frame[_HEADERS], -math.inf)
        if spent > _LONGEST_HOP_SECONDS:
            return self._usual
        self._usual += (spent - self._usual) / 8
        return spent


def hold_frames(taps: dict[int, Impairment]) -> NoReturn:
    """Writes each frame back to the tap that it was read from, when it is due."""
    ctypes.CDLL(None).prctl(_SET_TIMER_SLACK, 1)
    poller, chance, order, hops = select.epoll(), random.Random(), count(), _HopTimes()
    for tap in taps:
        poller.register(tap, select.EPOLLIN)
    held: list[tuple[float, int, int, bytes]] = []
    last_due = dict.fromkeys(taps, 0.0)
    print("ready", flush=True)
    while True:
        # epoll alone would round the wait up to a millisecond.
        select.select([poller], [], [], max(held[0][0] - time.monotonic(), 0) if held else None)
        now = time.monotonic()
        for tap, _ in poller.poll(0):
            frame, (delay, jitter, loss) = os.read(tap, _LONGEST_FRAME), taps[tap]
            if chance.random() >= loss and len(held) < MOST_FRAMES_HELD:
                due = now - hops.spent_by(frame, now) + delay + chance.uniform(-jitter, jitter)
                last_due[tap] = max(due, last_due[tap])
                heapq.heappush(held, (last_due[tap], next(order), tap, frame))
        while held and held[0][0] <= now:
            due, _, tap, frame = heapq.heappop(held)
            hops.note_sent(frame, due)
            with suppress(OSError):
                os.write(tap, frame)


if __name__ == "__main__":
    hold_frames({tap: Impairment(*figures) for tap, *figures in json.load(sys.stdin)})
