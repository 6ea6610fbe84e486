"""One controller with every app, and up to thousands of switches that are simulated at its OpenFlow socket."""

import random
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import networkx as nx
import psutil
import typer

from benchmarks.simulated import End, Network
from benchmarks.table import Places, Row, expect, print_rows
from mininet_scripts.controller import ALL_APPS, Controller
from topologies.catalogue import load_topology

_PATIENCE_SECONDS = 300


class Trial:
    """The switches' tables are the judge: after each change, packets must take shortest paths through them."""

    def __init__(self, name: str, folder: Path) -> None:
        self._topology, self._chance = load_topology(name), random.Random(0)
        self._row, self._graph = (
            partial(Row, interface="OpenFlow", input=f"{name}, simulated"),
            self._topology.graph.copy(),
        )
        self._network, self._started = Network(self._topology), time.monotonic()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        self._controller = Controller(folder, "--ofp-tcp-listen-port", str(self._port), "--api-port", "0", *ALL_APPS)

    def close(self) -> None:
        self._controller.kill()
        self._network.close()

    def launch(self) -> Iterator[Row]:
        network, process = self._network, psutil.Process(self._controller.process.pid)
        self._connect()
        has_converged = network.run_until(lambda: network.is_quiet(2) and network.knows_everyone(), _PATIENCE_SECONDS)
        expect(has_converged, "every switch gets its routes and hosts")
        yield self._row("launch until converged", ours=network.last_change - self._started, unit="s")
        yield self._row("rules installed", ours=sum(len(switch.rules) for switch in network.switches.values()), unit="")
        yield self._row("memory", ours=process.memory_info().rss / 2**20, unit="MiB")
        for _ in range(20):
            self._check_path(*self._chance.sample(network.hosts, 2))
        network.run_until(bool, 1)  # The switches have said nothing during those checks.
        process.cpu_percent()
        network.run_until(bool, 3)
        yield self._row("CPU at rest", ours=process.cpu_percent(), unit="%")

    def cut_links(self, count: int) -> Iterator[Row]:
        cut_edges = self._topology.cut_edges
        spare = [link for link in self._network.links if {end[0].name for end in link} not in cut_edges]
        changes = [self._set_link(link, up) for link in self._chance.sample(spare, count) for up in (False, True)]
        milliseconds, entries = zip(*changes, strict=True)
        for what, times in (("a link goes down", milliseconds[::2]), ("it comes back", milliseconds[1::2])):
            yield self._row(f"{what}: median", ours=statistics.median(times), unit="ms")
            yield self._row(f"{what}: worst", ours=max(times), unit="ms")
        yield self._row("entries changed for a link: median", ours=statistics.median(entries), unit="")
        yield self._row("entries changed for a link: most", ours=max(entries), unit="")

    def restart(self) -> Iterator[Row]:
        self._controller.kill()
        started, before = time.monotonic(), self._network.changes
        self._controller.start()
        self._connect()
        size = len(self._topology.switches), len(self._topology.links)
        with ThreadPoolExecutor(1) as thread:
            settled = thread.submit(self._controller.wait_until_settled, *size)
            self._network.run_until(settled.done, _PATIENCE_SECONDS)
            settled.result()
        yield self._row("restart until settled", ours=time.monotonic() - started, unit="s")
        yield self._row("entries changed in the restart", ours=self._network.changes - before, unit="")

    def _connect(self) -> None:
        self._controller.wait_until_listening()
        self._network.dial(self._port)

    def _set_link(self, link: tuple[End, End], up: bool) -> tuple[float, int]:
        """The milliseconds from the ports' reports until the last change has reached a switch, and the changes."""
        network, ends = self._network, [switch.name for switch, _ in link]
        (self._graph.add_edge if up else self._graph.remove_edge)(*ends)
        network.run_until(bool, self._chance.uniform(0.3, 0.5))  # At any point of the controller's tick.
        network.set_link(link, up)
        started, before = time.monotonic(), network.changes
        expect(network.run_until(lambda: network.changes > before and network.is_quiet(1), 60), "the change ends")
        outcome = 1000 * (network.last_change - started), network.changes - before
        distances = (nx.shortest_path_length(self._graph, end) for end in ends)
        one, other = (min((hops[s.name], s.dpid, (s, port)) for s, port in network.hosts)[2] for hops in distances)
        if one != other:
            self._check_path(one, other)
            self._check_path(other, one)
        return outcome

    def _check_path(self, source: End, destination: End) -> None:
        hops = nx.shortest_path_length(self._graph, source[0].name, destination[0].name)
        path = self._network.path(source, destination)
        expect(path and len(path) == hops + 1, f"{path} is a shortest path")


def measure(topology: str, links: int, restart: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, closing(Trial(topology, Path(folder))) as trial:
        yield from chain(trial.launch(), trial.cut_links(links), trial.restart() if restart else ())
        expect(
            "Traceback" not in (log := Path(folder, "controller.log").read_text()), f"it logs no crash: {log[-2000:]}"
        )


def rows(places: Places) -> Iterator[Row]:
    return measure("ba:1000", links=5, restart=False)


def main(topology: str = "ba:1000", links: int = 15, restart: bool = True) -> None:
    """It needs no root."""
    print_rows(list(measure(topology, links, restart)))


if __name__ == "__main__":
    typer.run(main)
