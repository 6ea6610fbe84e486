"""Has a solver look at each tree that changed, and moves a stream to the solver's tree if that saves enough."""

from collections.abc import Callable
from concurrent.futures import Future
from itertools import islice
from typing import NamedTuple

from controller_apps.fabric.network import PortId
from controller_apps.multicast.state import Stream
from controller_apps.multicast.streams import Streams
from controller_apps.multicast.worker import Job, Solution, Task
from flowhelm.learning.decisions import Decisions

Submit = Callable[[Job], Future[list[Solution]]]

_TREES_PER_JOB = 100
_ROUNDING = 1e-9


class _Running(NamedTuple):
    solver: str
    streams: list[Stream]
    links: list[PortId]
    result: Future[list[Solution]]


class Improver:
    def __init__(self, streams: Streams, submit: Submit, decisions: Decisions) -> None:
        self._streams, self._submit, self._decisions = streams, submit, decisions
        self._queue: dict[Stream, None] = {}  # In order of arrival.
        self._running: _Running | None = None

    def review(self, stream: Stream) -> None:
        self._queue[stream] = None

    def is_reviewing(self, stream: Stream) -> bool:
        return stream in self._queue or bool(self._running and stream in self._running.streams)

    def tick(self) -> None:
        if self._running and self._running.result.done():
            (solver, streams, links, result), self._running = self._running, None
            for stream, solution in zip(streams, result.result(), strict=True):
                if solution.failure:
                    self._decisions.fell_back(solver, solution.failure)
                elif self._has_branches(stream):
                    self._consider(solver, stream, [links[edge] for edge in solution.edges], solution.is_optimal)
        if self._queue and not self._running:
            self._start()

    def _start(self) -> None:
        self._queue = {stream: None for stream in self._queue if self._has_branches(stream)}
        # One whose last tree is still being put in, or whose older ones still linger, waits its turn.
        streams = list(islice((s for s in self._queue if s.is_confirmed and not s.retired), _TREES_PER_JOB))
        if not streams:
            return
        graph, settings = self._streams.graph, self._streams.settings
        links = [port for port, edge in graph.edges.items() if port < edge.far]
        nodes = {dpid: number for number, dpid in enumerate(sorted({port.dpid for port in graph.edges}))}
        tasks = []
        for stream in streams:
            del self._queue[stream]
            terminals = [nodes[dpid] for dpid in stream.audience.switches if dpid in nodes]
            tasks.append(Task(nodes[stream.root], terminals, stream.audience.max_delay))
        ends = [(nodes[port.dpid], nodes[graph.edges[port].far.dpid]) for port in links]
        costs, delays = [graph.edges[port].cost for port in links], [graph.edges[port].delay for port in links]
        solver, files = settings.solver_snapshot
        job = Job(solver, settings.time_limit, len(nodes), ends, costs, delays, tasks, files)
        self._running = _Running(settings.solver, streams, links, self._submit(job))

    def _has_branches(self, stream: Stream) -> bool:
        return stream in self._streams and bool(stream.tree and stream.tree.feeds)

    def _consider(self, solver: str, stream: Stream, links: list[PortId], is_optimal: bool) -> None:
        """Members and links may have come and gone since the solver was asked, so its tree is fitted to those."""
        assert stream.tree
        graph, needed, old = self._streams.graph, self._streams.settings.min_saving, stream.tree.feeds
        new = graph.fit(stream.root, graph.orient(stream.root, links), stream.audience)
        old_cost, new_cost = graph.cost(old), graph.cost(new)
        saving = 1 - new_cost / old_cost
        outcome, reason = "kept its tree", f"the solver's tree saves {saving:.1%}, and a change needs {needed:.1%}"
        if new == old:
            reason = "the solver found the same"
        elif not needed or saving >= needed - _ROUNDING:
            if self._streams.plant(stream, new):
                outcome = "got a new tree"
                self._streams.changed.add(stream.group)
            else:
                reason = "a switch of the solver's tree takes no changes now"
        self._decisions.record(
            solver,
            stream.name,
            outcome,
            reason + (" (proved optimal)" if is_optimal else ""),
            switches_with_members=len(stream.audience.switches),
            old_cost=round(old_cost, 3),
            new_cost=round(new_cost, 3),
        )
