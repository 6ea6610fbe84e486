"""Many multicast groups on real Open vSwitch: how fast they are installed, and how a stream fares among them."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import networkx as nx
import typer

from benchmarks.table import Places, Row, sandboxed
from mininet_scripts.scenes import multicast
from mininet_scripts.scenes.check import Check, Verdict
from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.crowd import Crowd
from topologies.catalogue import load_topology

TOPOLOGY = "sndlib/geant"
CAPACITY = 50_000_000
PATIENCE_SECONDS = 300
STATIC_GROUPS_PER_REQUEST = 1000


def figure(what: str, value: float, unit: str, target: float | None = None) -> Check:
    return Check(what, Verdict.MET, round(value, 4), unit, target)


def links_once_solved(crowd: Crowd) -> int:
    wait_until(lambda: all(s["state"] == "tree" and s["solved"] for s in crowd.streams()), PATIENCE_SECONDS, interval=1)
    return sum(len(stream["links"]) for stream in crowd.streams())


def savings(testbed: Testbed, crowd: Crowd) -> Iterator[Check]:
    ours = links_once_solved(crowd)
    testbed.configure(multicast={"solver": "spt", "min_saving": 0})
    hops = dict(nx.all_pairs_shortest_path_length(testbed.topology.graph))
    unicast = sum(hops[testbed.switch_of(s)][testbed.switch_of(m)] for _, s, members in crowd.draws for m in members)
    yield figure("links in a tree, mean", ours / len(crowd.draws), "links")
    yield figure("links saved against shortest paths (spt)", 1 - ours / links_once_solved(crowd), "share")
    yield figure("links saved against unicast", 1 - ours / unicast, "share")


def joined(testbed: Testbed, groups: int, members: int) -> Iterator[Check]:
    cast = multicast.Cast.of(testbed)
    with ExitStack() as stack:
        crowd = Crowd(testbed, stack, groups, members)
        yield from multicast.many_groups(crowd)
        yield from savings(testbed, crowd)
        testbed.configure()
        links_once_solved(crowd)
        yield from multicast.comings_and_goings(testbed, cast, "IGMPv3", "239.1.1.1")
        with multicast.broadcast(testbed, cast, "239.1.1.2") as (feed, staying):
            yield from multicast.link_failure(testbed, feed, staying)
            yield from multicast.restart(testbed, feed, staying)
        yield Check.none(
            "lost or repeated after all that, of one packet to each group", crowd.misdeliveries(), "packets"
        )


def static(testbed: Testbed, groups: int, members: int) -> Iterator[Check]:
    with ExitStack() as stack:
        draws = Crowd(testbed, stack, groups, members).draws
    requests = [{"group": g, "sources": [s.name], "members": [m.name for m in ms]} for g, s, ms in draws]
    started = time.monotonic()
    for first in range(0, groups, STATIC_GROUPS_PER_REQUEST):
        testbed.api.request("POST", "/groups/batch", requests[first : first + STATIC_GROUPS_PER_REQUEST])
    yield figure(f"{groups:,} static groups: request until all are installed", time.monotonic() - started, "s", 10)


def play(way: Callable[..., Iterator[Check]], topology: str, groups: int, members: int) -> list[Check]:
    def checks(folder: Path) -> Iterator[Check]:
        return way(Testbed(network, folder, CAPACITY, apps=multicast.APPS), groups, members)

    network = load_topology(topology)
    return sandboxed(checks)


def rows(_places: Places) -> Iterator[Row]:
    def first_joins(testbed: Testbed, groups: int, members: int) -> Iterator[Check]:
        with ExitStack() as stack:
            yield next(multicast.many_groups(Crowd(testbed, stack, groups, members)))

    for interface, way in ("API", static), ("sockets", first_joins):
        (check,) = play(way, TOPOLOGY, 1000, 8)
        yield Row("multicast: install groups", interface, f"1,000 of 8 members, {TOPOLOGY}", check.value, check.unit)


def main(
    topology: str = TOPOLOGY,
    groups: Annotated[int, typer.Option(min=1)] = 1000,
    members: Annotated[int, typer.Option(min=1)] = 8,
) -> None:
    """First through the API, and then, on a new network, with sockets that join."""
    for way in static, joined:
        for check in play(way, topology, groups, members):
            print(check.line("groups"), flush=True)


if __name__ == "__main__":
    typer.run(main)
