"""Many multicast groups on real Open vSwitch: how fast they are installed, and how a stream fares among them."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import networkx as nx
import typer

from benchmarks.table import Places, Row, expect, sandboxed
from mininet_scripts.scenes import multicast
from mininet_scripts.scenes.check import Check
from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.crowd import Crowd
from topologies.catalogue import load_topology

TOPOLOGY = "sndlib/geant"
CAPACITY = 50_000_000
PATIENCE_SECONDS = 300
STATIC_GROUPS_PER_REQUEST = 1000


class Figure(NamedTuple):
    """A measurement that is neither right nor wrong."""

    what: str
    value: str

    def line(self, scene: str) -> str:
        return f"{'':<7} {scene:<9} {self.what:<66} {self.value}"


Result = Check | Figure
R = TypeVar("R", bound=Result)


def links_once_solved(crowd: Crowd) -> int:
    def are_solved() -> bool:
        return sum(stream["state"] == "tree" and stream["solved"] for stream in crowd.streams()) == len(crowd.draws)

    expect(wait_until(are_solved, PATIENCE_SECONDS, interval=1), f"every tree is solved within {PATIENCE_SECONDS} s")
    return sum(len(stream["links"]) for stream in crowd.streams())


def savings(testbed: Testbed, crowd: Crowd) -> Iterator[Figure]:
    ours = links_once_solved(crowd)
    testbed.configure(multicast={"solver": "spt", "min_saving": 0})
    hops = dict(nx.all_pairs_shortest_path_length(testbed.topology.graph))
    unicast = sum(hops[testbed.switch_of(s)][testbed.switch_of(m)] for _, s, members in crowd.draws for m in members)
    yield Figure("links in a tree, mean", f"{ours / len(crowd.draws):.4g} links")
    for baseline, links in ("shortest paths (spt)", links_once_solved(crowd)), ("unicast", unicast):
        yield Figure(f"links saved against {baseline}", f"{1 - ours / links:.1%}" if links else "none are crossed")


def joined(testbed: Testbed, groups: int, members: int) -> Iterator[Result]:
    cast = multicast.Cast.of(testbed)
    with ExitStack() as stack:
        crowd = Crowd(testbed, stack, groups, members)
        checks = list(multicast.many_groups(crowd))
        yield from checks
        if not all(check.passed for check in checks):
            return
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
        crowd = Crowd(testbed, stack, groups, members)
        requests = [{"group": g, "sources": [s.name], "members": [m.name for m in ms]} for g, s, ms in crowd.draws]
        started = time.monotonic()
        for first in range(0, groups, STATIC_GROUPS_PER_REQUEST):
            testbed.api.request("POST", "/groups/batch", requests[first : first + STATIC_GROUPS_PER_REQUEST])
        seconds = time.monotonic() - started
        missing = crowd.without_a_tree()
    yield Check.at_most(f"{groups:,} static groups: request until all are installed", seconds, "s", 10, 40).provided(
        not missing, f"{missing:,} have no tree"
    )


def play(way: Callable[..., Iterator[R]], topology: str, groups: int, members: int) -> list[R]:
    def results(folder: Path) -> Iterator[R]:
        return way(Testbed(network, folder, CAPACITY, apps=multicast.APPS), groups, members)

    network = load_topology(topology)
    return sandboxed(results)


def rows(_places: Places) -> Iterator[Row]:
    def first_joins(testbed: Testbed, groups: int, members: int) -> Iterator[Check]:
        with ExitStack() as stack:
            yield next(multicast.many_groups(Crowd(testbed, stack, groups, members)))

    for interface, way in ("API", static), ("sockets", first_joins):
        (check,) = play(way, TOPOLOGY, 1000, 8)
        expect(check.passed, f"this passes: {check.check}")
        assert check.value is not None
        yield Row("multicast: install groups", interface, f"1,000 of 8 members, {TOPOLOGY}", check.value, check.unit)


def main(
    topology: str = TOPOLOGY,
    groups: Annotated[int, typer.Option(min=1)] = 1000,
    members: Annotated[int, typer.Option(min=1)] = 8,
) -> None:
    """First through the API, and then, on a new network, with sockets that join. Exits 1 if a check fails."""
    has_failed = False
    for way in static, joined:
        for result in play(way, topology, groups, members):
            print(result.line("groups"), flush=True)
            has_failed |= isinstance(result, Check) and not result.passed
    raise typer.Exit(int(has_failed))


if __name__ == "__main__":
    typer.run(main)
