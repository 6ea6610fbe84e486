"""Finds the slot of lowest rank in a set, in logarithmic time. The first such slot wins a tie."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.compiling import inlined
from switch_models.cache.slots import Shape


class Ranking(NamedTuple):
    trees: NDArray[np.int64]  # For each set, a tournament: node n has the lower of nodes 2n and 2n + 1.
    ways: int  # A leaf is `rank * ways + way`.


def new_ranking(shape: Shape) -> Ranking:
    return Ranking(np.zeros((shape.sets, 2 * shape.ways), np.int64), shape.ways)


@inlined
def rank(ranking: Ranking, set_: int, slot: int, value: int) -> None:
    way = slot - set_ * ranking.ways
    node, winner = ranking.ways + way, value * ranking.ways + way
    while node and ranking.trees[set_, node] != winner:
        ranking.trees[set_, node] = winner
        winner = min(winner, ranking.trees[set_, node ^ 1])
        node >>= 1


@inlined
def lowest(ranking: Ranking, set_: int) -> tuple[int, int]:
    """The slot and its rank, in a full set."""
    value, way = divmod(ranking.trees[set_, 1], ranking.ways)
    return set_ * ranking.ways + way, value
