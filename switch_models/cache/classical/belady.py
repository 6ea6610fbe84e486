"""Belady's optimum: evicts the key whose next use is furthest away. It alone is given the future."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.classical.ranking import Ranking, lowest, new_ranking, rank
from switch_models.cache.compiling import kernel
from switch_models.cache.directory import scramble
from switch_models.cache.requests import Action, Records, Request
from switch_models.cache.slots import Shape

NEVER = 2**31 - 1


class Belady(NamedTuple):
    ranking: Ranking
    next_use: NDArray[np.int32]  # By a request's number.

    def hit(self, slot: int, request: Request) -> None:
        rank(self.ranking, request.set, slot, NEVER - self.next_use[request.number])

    def evict(self, request: Request) -> int:
        return lowest(self.ranking, request.set)[0]

    def admit(self, slot: int, request: Request) -> None:
        self.hit(slot, request)


def new_belady(requests: Records, shape: Shape) -> Belady:
    """Numbers the requests, which are the only ones that it can serve."""
    return Belady(new_ranking(shape), next_uses(requests))


def next_uses(requests: Records) -> NDArray[np.int32]:
    """Numbers the requests, and gives for each the number of the next that would hit its key, or NEVER."""
    uses = np.empty(len(requests), np.int32)
    _link_uses(requests, np.zeros(2 << len(requests).bit_length(), np.int32), uses)
    return uses


@kernel
def _link_uses(requests: Records, latest: NDArray[np.int32], uses: NDArray[np.int32]) -> None:
    """`latest` is an open hash table of each key's latest request, counted from 1."""
    for number in range(len(requests)):
        request = requests[number]
        request.number, uses[number] = number, NEVER
        place = scramble(request.key) & len(latest) - 1
        while latest[place] and requests[latest[place] - 1].key != request.key:
            place = place + 1 & len(latest) - 1
        if latest[place] and request.action != Action.REMOVE:
            uses[latest[place] - 1] = number
        latest[place] = number + 1
