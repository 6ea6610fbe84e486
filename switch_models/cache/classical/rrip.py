"""SRRIP (Jaleel et al., 2010), and SHiP (Wu et al., 2011), which learns where SRRIP should insert."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.classical.ranking import Ranking, lowest, new_ranking, rank
from switch_models.cache.compiling import new_records
from switch_models.cache.directory import scramble
from switch_models.cache.requests import Request
from switch_models.cache.slots import Shape

# How many more times the set may age before a line is evicted: 3 less the papers' two-bit prediction.
_NEAR, _LONG, _DISTANT = 3, 1, 0
_SIGNATURES = 2**14
_MOST_CONFIDENCE = 7
_REGION_BITS = 8


class Rrip(NamedTuple):
    ranking: Ranking  # By the age of its set at which each line is due.
    ages: NDArray[np.int64]
    lines: Any
    confidence: NDArray[np.int8]  # That lines with a signature are used again.
    uses_signatures: bool

    def hit(self, slot: int, request: Request) -> None:
        line = self.lines[slot]
        line.was_hit = True
        self.confidence[line.signature] = min(self.confidence[line.signature] + 1, _MOST_CONFIDENCE)
        rank(self.ranking, request.set, slot, self.ages[request.set] + _NEAR)

    def evict(self, request: Request) -> int:
        slot, self.ages[request.set] = lowest(self.ranking, request.set)
        line = self.lines[slot]
        if not line.was_hit:
            self.confidence[line.signature] = max(self.confidence[line.signature] - 1, 0)
        return slot

    def admit(self, slot: int, request: Request) -> None:
        line = self.lines[slot]
        # With no program counter this is the paper's SHiP-Mem, whose signature is the region of memory.
        line.signature = (request.pc if request.pc else scramble(request.key >> _REGION_BITS)) % _SIGNATURES
        line.was_hit = False
        is_dead = self.uses_signatures and not self.confidence[line.signature]
        rank(self.ranking, request.set, slot, self.ages[request.set] + (_DISTANT if is_dead else _LONG))


def new_ship(shape: Shape) -> Rrip:
    lines = new_records(shape.size, signature="i2", was_hit="?")
    return Rrip(new_ranking(shape), np.zeros(shape.sets, np.int64), lines, np.ones(_SIGNATURES, np.int8), True)


def new_srrip(shape: Shape) -> Rrip:
    return new_ship(shape)._replace(uses_signatures=False)
