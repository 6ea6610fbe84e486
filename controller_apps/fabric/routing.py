"""Keeps the routes to each switch that has host ports, and tells the reconciler of those that change.

They depend only on the links that work now, so a restart finds the same.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import chain

import numpy as np

from controller_apps.fabric import rules
from controller_apps.fabric.network import Network
from controller_apps.fabric.reconciler import Reconciler
from controller_apps.fabric.route_search import COST, DETOUR, HOPS_LEFT, NEXT_HOPS, REJOIN, Graph, Ints, search
from flowhelm.learning.gradual import Gradual
from switch_models.entries import Rule

_TOLL_IF_ABSENT = 1000
_MOST_STEPS_IN_PYTHON = 30_000  # Destinations times arcs: about 30 ms.
_BATCH, _THREADS = 40, 2

_Arc = tuple[int, int]  # A port, and the label of the switch behind it.


class Routing:
    def __init__(self, network: Network, reconciler: Reconciler) -> None:
        self._network, self._reconciler = network, reconciler
        self._labels: dict[int, int] = {}  # By dpid. All else here goes by label.
        self._dpids: dict[int, int] = {}
        self._arcs: dict[int, list[_Arc]] = {}
        self._avoided: set[int] = set()
        self._tables: dict[int, Ints] = {}
        # By destination, row and value: the rules that name one port, which are the same on every switch.
        self._shared: dict[int, tuple[dict[int, Rule], ...]] = defaultdict(lambda: ({}, {}, {}))

    def follow(self, touched: Set[int], edge_switches: Set[int]) -> None:
        """Searches again only for the destinations that a change of these switches can matter to."""
        is_anew = self._follow_switches(touched)
        lost: list[tuple[int, int, int]] = []
        for dpid in touched & self._labels.keys():
            label = self._labels[dpid]
            arcs = [(port, self._labels[far]) for port, far in self._network.neighbours(dpid)]
            old, self._arcs[label] = set(self._arcs[label]), arcs
            is_anew |= not old.issuperset(arcs)
            lost += ((label, *arc) for arc in old.difference(arcs))

        destinations = {self._labels[dpid] for dpid in edge_switches}
        for label in self._tables.keys() - destinations:
            self._drop(label)
        stale = destinations if is_anew else destinations - self._tables.keys() | self._users_of(lost)
        if stale:
            self._search(np.array(sorted(stale)))

    def _search(self, destinations: Ints) -> None:
        graph = _graph(self._arcs, self._avoided)
        if len(destinations) * len(graph.far) > _MOST_STEPS_IN_PYTHON:
            SEARCH.compile_aside()
        batches = np.array_split(destinations, len(destinations) // _BATCH + 1)
        # Compiled, it leaves the interpreter to this thread, which meanwhile makes rules of the last batch.
        with ThreadPoolExecutor(_THREADS) as threads:
            found = (threads.map if SEARCH.is_compiled else map)(lambda batch: SEARCH.run(graph, batch), batches)
            for label, table in zip(destinations.tolist(), chain.from_iterable(found), strict=True):
                self._adopt(label, table.copy())

    def _follow_switches(self, touched: Set[int]) -> bool:
        """True if one is gone, or is avoided now or no longer."""
        switches = self._network.switches
        known = {dpid: self._labels[dpid] for dpid in touched & self._labels.keys()}
        gone = [label for dpid, label in known.items() if dpid not in switches or switches[dpid].label != label]
        for label in gone:
            if label in self._tables:
                self._drop(label)
            for destination, table in self._tables.items():
                cleared = table.copy()
                cleared[:, label : label + 1] = 0
                self._adopt(destination, cleared)
            del self._labels[self._dpids.pop(label)], self._arcs[label]
        for dpid in (touched & switches.keys()) - self._labels.keys():
            label = self._labels[dpid] = switches[dpid].label
            self._dpids[label], self._arcs[label] = dpid, []
        avoided, self._avoided = self._avoided, {self._labels[dpid] for dpid in self._network.absent}
        return bool(gone) or avoided != self._avoided

    def _users_of(self, lost: Sequence[tuple[int, int, int]]) -> set[int]:
        """An arc between switches that are equally far from a destination can only have been a detour."""
        return {
            destination
            for destination, table in (self._tables.items() if lost else ())
            if any(
                table.item(COST, near) != table.item(COST, far) or table.item(DETOUR, near) == -port
                for near, port, far in lost
            )
        }

    def _drop(self, destination: int) -> None:
        self._adopt(destination, np.zeros_like(self._tables[destination]))
        del self._tables[destination], self._shared[destination]
        del self._reconciler.waves[rules.route_rules(destination).keys[NEXT_HOPS]]

    def _adopt(self, destination: int, table: Ints) -> None:
        to, shared, size = rules.route_rules(destination), self._shared[destination], table.shape[1]
        if (old := self._tables.get(destination)) is None:
            old = np.zeros_like(table)
            # A switch changes its route only after all those downstream have, so no packet circles meanwhile.
            self._reconciler.waves[to.keys[NEXT_HOPS]] = partial(self._wave, destination)
        elif old.shape != table.shape:
            size = max(size, old.shape[1])
            old, table = (np.pad(either, ((0, 0), (0, size - either.shape[1]))) for either in (old, table))
        self._tables[destination] = table
        places = (old[:COST] != table[:COST]).ravel().nonzero()[0]
        if not len(places):
            return
        changes: tuple[list[tuple[int, Rule | None]], ...] = [], [], []
        cost = table[COST].tolist() if len(places) > size // 50 else table[COST]
        for place, value in zip(places.tolist(), table.take(places).tolist(), strict=True):
            row, label = divmod(place, size)
            if not (rule := shared[row].get(value)) and value:
                ports = self._next_ports(label, cost) if row == NEXT_HOPS else ()
                if ports:
                    rule = to.route(label, ports)
                else:
                    rule = to.rejoin(value) if row == REJOIN else to.detour(abs(value), rejoins=value < 0)
                if len(ports) < 2:
                    shared[row][value] = rule
            changes[row].append((self._dpids[label], rule))
        for key, placed in zip(to.keys, changes, strict=True):
            self._reconciler.amend(key, placed)

    def _next_ports(self, label: int, cost: Sequence[int]) -> tuple[int, ...]:
        nearer = cost[label] - (_TOLL_IF_ABSENT if label in self._avoided else 1)
        return tuple([port for port, far in self._arcs[label] if cost[far] == nearer])

    def _wave(self, destination: int, dpid: int) -> int:
        return self._tables[destination].item(HOPS_LEFT, self._labels[dpid])


def _graph(arcs: Mapping[int, Sequence[_Arc]], avoided: Set[int]) -> Graph:
    by_label = [arcs.get(label, ()) for label in range(max(arcs) + 1)]
    port, far = np.fromiter(chain.from_iterable(chain.from_iterable(by_label)), np.int64).reshape(-1, 2).T.copy()
    toll = np.ones(len(by_label), np.int64)
    toll[list(avoided)] = _TOLL_IF_ABSENT
    marks = np.fromiter(map(_mark, port.tolist()), np.int64)
    first = np.cumsum([0, *map(len, by_label)], dtype=np.uint32)
    return Graph(first, port, far.astype(np.uint32), marks, toll, np.zeros_like(far))


@cache
def _mark(port: int) -> int:
    return random.Random(port).getrandbits(63)


def _try_out(kernel: Callable[[Graph, Ints], Ints]) -> None:
    kernel(_graph({1: [(1, 2)], 2: [(1, 1)]}, set()), np.array([1]))


SEARCH = Gradual(f"{__name__}:SEARCH", search, _try_out)
