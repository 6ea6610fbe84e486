"""Runs the embedding kernel as Python until that has cost enough time, and compiled from then on.

So no request waits for numba, and a controller with few slices never loads it.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from inspect import isfunction

import numpy as np

from controller_apps.slicing import kernel
from controller_apps.slicing.arrays import Graph, Ints, Shape, Traffic
from controller_apps.slicing.demand import Blueprint, Demand, Part
from controller_apps.slicing.substrate import Node, Substrate
from flowhelm.core.progress import compiling

_INTERPRETED_SECONDS = 0.25
_LARGEST_INTERPRETED_SEARCH = 6000  # The network's size times the slice's. More could stall the fabric for seconds.


class Kernel:
    def __init__(self) -> None:
        self.compiled: Callable[..., kernel.Outcome] | None = None
        self._seconds_left = _INTERPRETED_SECONDS

    def __call__(self, graph: Graph, shape: Shape, traffic: Traffic, preferred: Ints, method: int) -> kernel.Outcome:
        if self.compiled:
            return self.compiled(graph, shape, traffic, preferred, method)
        size = (len(graph.cpu) + len(graph.arc_node)) * (len(shape.cpu) + len(shape.rate))
        if method == kernel.COMPACT and size > _LARGEST_INTERPRETED_SEARCH:
            method = kernel.RANKED
            self._seconds_left -= _INTERPRETED_SECONDS
        start = time.perf_counter()
        outcome = kernel.embed(graph, shape, traffic, preferred, method)
        self._seconds_left -= time.perf_counter() - start
        if self._seconds_left < 0:
            self._seconds_left = np.inf
            threading.Thread(target=self._compile_aside, name="compiling", daemon=True).start()
        return outcome

    def compile(self) -> None:
        """Takes some seconds the first time on a machine, and then comes from numba's cache."""
        if not self.compiled:
            with compiling("the embedder"):
                self.compiled = _compile()

    def _compile_aside(self) -> None:
        """Another process fills the cache, since compiling here would keep the interpreter from the fabric's thread."""
        subprocess.run([sys.executable, "-P", "-m", __name__], stdin=subprocess.DEVNULL, check=False)
        self.compiled = _compile()


@cache
def _compile() -> Callable[..., kernel.Outcome]:
    from numba.extending import register_jitable

    from flowhelm.learning.kernels import compiled

    for helper in filter(isfunction, vars(kernel).values()):
        if helper.__module__ == kernel.__name__:
            register_jitable(helper)
    embed = compiled()(kernel.embed)
    demand = Demand("", "", Blueprint([Part("", 0, ["core"])], []), 0)
    graph = Substrate([Node("", "core", 0)], []).graph
    embed(graph, demand.blueprint.shape, demand.traffic, np.empty((1, 0), np.int64), kernel.COMPACT)
    return embed


run_kernel = Kernel()

if __name__ == "__main__":
    os.nice(10)
    _compile()
