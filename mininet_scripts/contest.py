"""Long TCP flows between permuted hosts, with mice among them: hashed, steered, or on routes that share no link."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, pairwise, product
from typing import Any, NamedTuple

import networkx as nx

from mininet_scripts.system import run
from mininet_scripts.testbed import Crossing, Testbed
from mininet_scripts.traffic import unreached
from mininet_scripts.workloads import MICE_SHARE, LongFlows, Pair, ShortFlows, draw_short_flows

_MOST_FLOWS = 16  # At 5 Mbit/s, what a software switch carries on half a core.
_MOST_ROUTES = 64
_ATTEMPTS = 500
_MICE_A_SECOND = 80
_PATIENCE_SECONDS = 1.2  # For a mouse whose SYN was lost.
_STATIC_COOKIE = 0x57A71C

# A permutation: for each pair of hosts, a shortest route that shares no link with another's.
Routes = dict[Pair, list[Crossing]]


class Outcome(NamedTuple):
    goodputs: list[float]
    mice: list[float]  # Completion times, in seconds.


def draw_permutation(testbed: Testbed, chance: random.Random) -> Routes:
    """Leaves out the pairs for which it finds no free route. A fat tree has one for every pair."""
    graph: Any = nx.MultiDiGraph()
    for link in testbed.api.get("/network")["links"]:
        for sender, receiver in (link["ends"], link["ends"][::-1]):
            graph.add_edge(sender.rpartition(":")[0], receiver.rpartition(":")[0], key=(sender, receiver))

    def routes_of(pair: Pair) -> list[list[Crossing]]:
        shortest = islice(nx.all_shortest_paths(graph, *map(testbed.switch_of, pair)), _MOST_ROUTES)
        return [[*route] for path in shortest for route in product(*(graph[a][b] for a, b in pairwise(path)))]

    hosts = chance.sample(testbed.net.hosts, min(len(testbed.net.hosts), _MOST_FLOWS))
    # Hosts on one switch have no link between them, and would measure only the CPU.
    shuffles = (zip(hosts, chance.sample(hosts, len(hosts)), strict=True) for _ in range(_ATTEMPTS))
    apart = ([(a, b) for a, b in pairs if testbed.switch_of(a) != testbed.switch_of(b)] for pairs in shuffles)
    choices = {pair: routes_of(pair) for pair in max(apart, key=len)}

    def attempt() -> Routes:
        routes, taken = {}, set[Crossing]()
        for pair in chance.sample([*choices], len(choices)):
            if free := [route for route in choices[pair] if taken.isdisjoint(route)]:
                routes[pair] = chance.choice(free)
                taken.update(routes[pair])
        return routes

    best = max((attempt() for _ in range(_ATTEMPTS)), key=len)
    unreached([*best, *(pair[::-1] for pair in best)], seconds=5, retry=0.5)
    return best


@contextmanager
def routed_statically(testbed: Testbed, routes: Routes, port: int) -> Iterator[None]:
    """With plain rules ahead of all of Flowhelm's, for TCP to this port."""
    exits = {host["name"]: host["port"] for host in testbed.api.get("/network")["hosts"]}
    lines: dict[str, str] = {}
    for (_, destination), route in routes.items():
        for sender in (*(sender for sender, _ in route), exits[destination.name]):
            switch, _, number = sender.rpartition(":")
            match = f"priority=1000,tcp,nw_dst={destination.IP()},tp_dst={port}"
            bridge = testbed.bridges[switch]
            lines[bridge] = lines.get(bridge, "") + f"cookie={_STATIC_COOKIE},{match},actions=output:{number}\n"
    for bridge, text in lines.items():
        run("ovs-ofctl", "add-flows", bridge, "-", stdin=text)
    yield
    for bridge in lines:
        run("ovs-ofctl", "del-flows", bridge, f"cookie={_STATIC_COOKIE}/-1")


def race(
    pairs: Sequence[Pair],
    port: int,
    warm_up: float,
    seconds: float,
    seed: int = 0,
    congestion_control: str | None = None,
) -> Outcome:
    """Mice run between the same hosts, both ways. Equal seeds give equal mice."""
    both_ways = [*pairs, *(pair[::-1] for pair in pairs)]
    mice = ShortFlows(draw_short_flows(both_ways, _MICE_A_SECOND, seconds, random.Random(seed), MICE_SHARE), port - 1)
    with LongFlows(pairs, port, congestion_control) as flows:
        flows.run(warm_up)
        completions = mice.start(_PATIENCE_SECONDS)
        goodputs = flows.run(seconds)
        while not completions.done():
            flows.run(0.05)
    return Outcome(goodputs, completions.result())
