"""RLR (Sethumurugan, Yin and Sartori, 2021): the rule that its authors derived from their agent.

It evicts the line with the lowest `8 * [age <= reuse distance] + [last access was no prefetch] + [was hit]`, and the
most recent on a tie. So that a large table needs no scan, the lines of each merit are logged in order of use.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.compiling import as_int, inlined, new_records
from switch_models.cache.requests import Access, Request
from switch_models.cache.slots import Shape

_HITS_PER_ESTIMATE = 32
_MERITS = 3  # The type and hit priorities add up to 0, 1 or 2.


class Rlr(NamedTuple):
    logs: Any  # A row for each set and merit, from place 1 on. A use that no longer counts points `back`.
    ends: NDArray[np.int64]  # The last place of each.
    lines: Any  # By slot: where its last use is logged.
    clocks: NDArray[np.int64]  # Accesses to each set.
    estimate: Any

    def hit(self, slot: int, request: Request) -> None:
        self.clocks[request.set] += 1
        estimate, line = self.estimate[0], self.lines[slot]
        if request.access <= Access.STORE:
            estimate.preuse += self.clocks[request.set] - self.logs[line.log, line.place].time
            estimate.hits += 1
            if estimate.hits == _HITS_PER_ESTIMATE:
                estimate.reuse_distance = 2 * estimate.preuse // _HITS_PER_ESTIMATE
                estimate.preuse = estimate.hits = 0
        _strike(self, slot)
        _log_use(self, slot, request, True)

    def miss(self, request: Request) -> None:
        self.clocks[request.set] += 1

    def evict(self, request: Request) -> int:
        now = self.clocks[request.set]
        for before in (now - self.estimate[0].reuse_distance, now + 1):
            for log in range(_MERITS * request.set, _MERITS * (request.set + 1)):
                place = _latest_before(self.logs[log], self.ends[log], before)
                if place:
                    return _strike(self, as_int(self.logs[log, place].slot))
        raise AssertionError("a full set has lines")

    def admit(self, slot: int, request: Request) -> None:
        _log_use(self, slot, request, False)

    def remove(self, slot: int, request: Request) -> None:
        _strike(self, slot)


@inlined
def _strike(rlr: Rlr, slot: int) -> int:
    line = rlr.lines[slot]
    rlr.logs[line.log, line.place].back = 1
    return slot


@inlined
def _log_use(rlr: Rlr, slot: int, request: Request, was_hit: bool) -> None:
    log = _MERITS * request.set + (request.access != Access.PREFETCH) + was_hit
    uses = rlr.logs[log]
    if rlr.ends[log] == len(uses) - 1:
        rlr.ends[log] = 0
        for place in range(1, len(uses)):
            if not uses[place].back:
                _append(rlr, log, as_int(uses[place].slot), uses[place].time)
    _append(rlr, log, slot, rlr.clocks[request.set])


@inlined
def _append(rlr: Rlr, log: int, slot: int, time: int) -> None:
    rlr.ends[log] += 1
    line, use = rlr.lines[slot], rlr.logs[log, rlr.ends[log]]
    line.log, line.place = log, rlr.ends[log]
    use.time, use.slot, use.back = time, slot, 0


@inlined
def _latest_before(uses: Any, end: int, time: int) -> int:
    """The place of the last use before that time that still counts, or 0."""
    place, count = (end, 1) if uses[end].time < time else (0, end)
    while count > 1:
        half = count >> 1
        place = place + half if uses[place + half].time < time else place
        count -= half
    while uses[place].back:
        use = uses[place]
        use.back += uses[place - use.back].back  # Which halves the way for the next search.
        place -= use.back
    return place


def new_rlr(shape: Shape) -> Rlr:
    count, places = _MERITS * shape.sets, 2 * shape.ways + 1
    return Rlr(
        logs=new_records(count * places, time="i8", slot="i4", back="i4").reshape(count, places),
        ends=np.zeros(count, np.int64),
        lines=new_records(shape.size, log="i4", place="i4"),
        clocks=np.zeros(shape.sets, np.int64),
        estimate=new_records(1, reuse_distance="i8", preuse="i8", hits="i8"),
    )
