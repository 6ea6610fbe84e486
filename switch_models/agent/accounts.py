"""The bytes of each flow from its fifth packet to its end, whether they came as copies or by an entry's counter."""

import numpy as np
from numpy.typing import NDArray

from switch_models.agent.messages import ELEPHANT_SECONDS, HEAVY_SECONDS, RECORDS, Subject
from switch_models.flows.records import HEAD, IDLE, SECOND, Records
from switch_models.flows.tracker import Integers

REVIEW_SECONDS = 0.2
_LONGEST_SAMPLE_SECONDS = 1
_RISE_WORTH_TELLING = 1.25
_SHARE_CLOSED_FOR_ROOM = 16

_ACCOUNT = np.dtype(
    [
        ("is_open", "?"),
        ("mac", "V6"),
        ("flow", "i8"),
        ("bytes", "i8"),
        ("last", "i8"),
        ("reviewed_bytes", "i8"),
        # When it was last found to have grown, and when the controller was told of it, and told that it is heavy.
        *((name, "i8") for name in ("grown", "told", "told_heavy")),
        ("fastest_told", "f8"),
    ]
)


class Accounts:
    """Memory is touched only as flows need it."""

    def __init__(self, capacity: int) -> None:
        self._accounts, self._heads = np.zeros(capacity, _ACCOUNT), np.zeros(capacity, HEAD)
        self._rows: dict[int, int] = {}
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._rows)

    def has(self, flows: Integers) -> NDArray[np.bool_]:
        return np.fromiter(map(self._rows.__contains__, flows.tolist()), bool, len(flows))

    def make_room(self, count: int) -> Integers:
        """Closes the accounts that were silent longest, if it must, and returns their flows."""
        lacking = len(self) + count - len(self._accounts)
        if lacking <= 0:
            return np.empty(0, np.int64)
        rows = np.flatnonzero(self._accounts["is_open"])
        count = max(lacking, len(rows) // _SHARE_CLOSED_FOR_ROOM)
        return self._close(rows[self._accounts["last"][rows].argsort()[:count]])

    def open(self, flows: Integers, heads: Records, macs: Records, sizes: Integers, now: int) -> None:
        """A head that has no start stands for a flow whose beginning was forgotten."""
        for flow, head, mac, size in zip(flows.tolist(), heads, macs.tolist(), sizes.tolist(), strict=True):
            row = self._rows.get(flow)
            if row is None:
                row = self._rows[flow] = self._free.pop() if self._free else len(self._rows)
            self._accounts[row] = True, mac, flow, size, now, size, now, 0, 0, 0
            self._heads[row] = head

    def add(self, flows: Integers, sizes: Integers, now: int) -> None:
        rows = [self._rows[flow] for flow in flows.tolist()]
        np.add.at(self._accounts["bytes"], rows, sizes)
        self._accounts["last"][rows] = now

    def close_idle(self, now: int) -> tuple[Integers, Records]:
        """The flows that have ended, and the `ENDED` records of those that were seen whole."""
        used = self._used()
        rows = np.flatnonzero(used["is_open"] & (abs(now - used["last"]) > IDLE))  # The clock may be set back.
        whole = rows[self._heads["start"][rows] > 0]
        ended = np.empty(len(whole), RECORDS[Subject.ENDED])
        ended["head"], ended["bytes"] = self._heads[whole], used["bytes"][whole]
        return self._close(rows), ended

    def review(self, elephant_bytes: int, heavy_rate: int, now: int) -> Records:
        """The `COUNTS` that are due: when a flow becomes an elephant, heavy or faster than ever, and now and then."""
        used = self._used()
        rows = np.flatnonzero(used["is_open"] & (used["bytes"] > used["reviewed_bytes"]))
        growing = used[rows]
        used["reviewed_bytes"][rows], used["grown"][rows] = growing["bytes"], now
        # From the last growth, because a switch's counters may move less often than they are read.
        seconds = np.clip((now - growing["grown"]) / SECOND, REVIEW_SECONDS, _LONGEST_SAMPLE_SECONDS)
        rates = 8 * (growing["bytes"] - growing["reviewed_bytes"]) / seconds
        is_heavy = (rates >= heavy_rate) & (heavy_rate > 0)
        silence = abs(now - np.where(is_heavy, growing["told_heavy"], growing["told"])) / SECOND
        is_due = silence >= np.where(is_heavy, HEAVY_SECONDS, ELEPHANT_SECONDS)
        # A flow's first rate is of a part of one review, and too low to show that its link is full.
        is_due |= is_heavy & (rates > _RISE_WORTH_TELLING * growing["fastest_told"])
        is_due &= growing["bytes"] > elephant_bytes
        used["told"][rows[is_due]] = used["told_heavy"][rows[is_due & is_heavy]] = now
        used["fastest_told"][rows] = np.maximum(growing["fastest_told"], rates * is_due)

        counts = np.empty(np.count_nonzero(is_due), RECORDS[Subject.COUNTS])
        counts["key"], counts["rate"] = self._heads["key"][rows[is_due]], rates[is_due]
        counts["mac"], counts["bytes"] = growing["mac"][is_due], growing["bytes"][is_due]
        return counts

    def _used(self) -> Records:
        return self._accounts[: len(self._rows) + len(self._free)]

    def _close(self, rows: Integers) -> Integers:
        flows: Integers = self._accounts["flow"][rows]
        self._accounts["is_open"][rows] = False
        self._free += map(self._rows.pop, flows.tolist())
        return flows
