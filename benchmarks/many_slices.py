"""Many live slices on Open vSwitch with every app, and a restart of the controller with them."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.table import Places, Row, expect, print_rows, sandboxed
from mininet_scripts.controller import ALL_APPS
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.streams import Stream, unreached
from topologies.catalogue import load_topology
from topologies.model import Topology


def measure(count: int, clients: int, folder: Path) -> Iterator[Row]:
    """Each is an eMBB slice for one port, and is answered when it is on disk and the switches have confirmed it."""
    document = load_topology("fattree:4").model_dump()
    topology = Topology.model_validate(
        document | {"switches": {n: s | {"cpu": 1e5} for n, s in document["switches"].items()}}
    )
    testbed, chance = Testbed(topology, folder, 10**9, apps=ALL_APPS), random.Random(0)
    row, hosts = partial(Row, interface="API", input=f"{count:,} slices on fattree:4"), testbed.net.hosts
    unreached(permutations(hosts, 2))
    pairs = [chance.sample(hosts, 2) for _ in range(count)]

    def ask(number: int) -> None:
        ends = [host.name for host in pairs[number]]
        request = {"type": "embb", "endpoints": ends, "port": 1000 + number, "bandwidth": "1Mbit"}
        testbed.api.request("POST", "/slices", request)

    started = time.monotonic()
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(ask, range(count)))
    rate = count / (time.monotonic() - started)
    yield row(f"admitted, from {clients} at a time", ours=rate, unit="/s", more_is_better=True)
    started = time.monotonic()
    testbed.api.get("/flows")
    yield row("all flow tables", ours=time.monotonic() - started, unit="s")

    before = testbed.entries()
    with Stream(*pairs[0], per_second=500, port=1000) as stream:
        killed = time.monotonic()
        testbed.restart_controller()
        yield row("restart until settled", ours=time.monotonic() - killed, unit="s")
    yield row("lost in a slice meanwhile", ours=stream.lost_ms(), unit="ms")
    yield row("entries changed in the restart", ours=testbed.rewritten(before, killed), unit="")
    expect(len(testbed.api.get("/slices")) == count, "every slice is still there")


def rows(places: Places) -> Iterator[Row]:
    yield from sandboxed(partial(measure, 1000, 8))


def main(count: int = 1000, clients: Annotated[int, typer.Option(help="Requests under way at once.")] = 8) -> None:
    print_rows(sandboxed(partial(measure, count, clients)))


if __name__ == "__main__":
    typer.run(main)
