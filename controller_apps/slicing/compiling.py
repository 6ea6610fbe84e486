"""Runs the embedding kernel as Python until that has cost enough time, and compiled from then on.

So no request waits for numba, and a controller with few slices never loads it.
"""

import time
from collections.abc import Callable

import numpy as np

from controller_apps.slicing import kernel
from controller_apps.slicing.arrays import Graph, Ints, Shape, Traffic
from controller_apps.slicing.demand import Blueprint, Demand, Part
from controller_apps.slicing.substrate import Node, Substrate
from flowhelm.core.progress import compiling
from flowhelm.learning.gradual import Gradual

_INTERPRETED_SECONDS = 0.25
_LARGEST_INTERPRETED_SEARCH = 6000  # The network's size times the slice's. More could stall the fabric for seconds.


class Kernel(Gradual[Callable[..., kernel.Outcome]]):
    def __init__(self) -> None:
        super().__init__(f"{__name__}:run_kernel", kernel.embed, _try_out)
        self._seconds_left = _INTERPRETED_SECONDS

    def __call__(self, graph: Graph, shape: Shape, traffic: Traffic, preferred: Ints, method: int) -> kernel.Outcome:
        if self.is_compiled:
            return self.run(graph, shape, traffic, preferred, method)
        size = (len(graph.cpu) + len(graph.arc_node)) * (len(shape.cpu) + len(shape.rate))
        if method == kernel.COMPACT and size > _LARGEST_INTERPRETED_SEARCH:
            method = kernel.RANKED
            self._seconds_left -= _INTERPRETED_SECONDS
        start = time.perf_counter()
        outcome = self.run(graph, shape, traffic, preferred, method)
        self._seconds_left -= time.perf_counter() - start
        if self._seconds_left < 0:
            self.compile_aside()
        return outcome

    def compile_now(self) -> None:
        """For a command, whose user is told of the wait."""
        if not self.is_compiled:
            with compiling("the embedder"):
                self.compile()


def _try_out(embed: Callable[..., kernel.Outcome]) -> None:
    demand = Demand("", "", Blueprint([Part("", 0, ["core"])], []), 0)
    graph = Substrate([Node("", "core", 0)], []).graph
    embed(graph, demand.blueprint.shape, demand.traffic, np.empty((1, 0), np.int64), kernel.COMPACT)


run_kernel = Kernel()
