"""Long TCP flows between permuted hosts, with mice among them: hashed, steered, or on routes that share no link."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice, pairwise, product
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from mininet_scripts.system import run
from mininet_scripts.testbed import Crossing, Testbed
from mininet_scripts.traffic.many_flows import MICE_SHARE, LongFlows, Pair, ShortFlows, draw_short_flows
from mininet_scripts.traffic.streams import unreached
from switch_models.pipeline import Lane

_MOST_FLOWS = 16  # At 5 Mbit/s, what a software switch carries on half a core.
_MOST_ROUTES = 64
_ATTEMPTS = 500
_PATIENCE_SECONDS = 1.2  # For a mouse whose SYN was lost.
_SECONDS_BETWEEN = 0.7  # In which the counters show that the last flows have ended.
_FIRST_PORT = 10_000
_STATIC_COOKIE = 0x57A71C
_PUSH_BULK_TAG = f"mod_vlan_vid:1,mod_vlan_pcp:{Lane.ELEPHANT:d},"

# A permutation: for each pair of hosts, a shortest route that shares no link with another's.
Routes = dict[Pair, list[Crossing]]


class Contest(NamedTuple):
    permutations: int
    static_runs: int  # On how many of them. Free routes carry much the same for any.
    seconds: float = 2  # Measured in each run.
    warm_up: float = 1.5
    congestion_control: str = "cubic"
    seed: int = 0
    mice_a_second: float = 80


@dataclass
class Outcome:
    goodputs: list[list[float]] = field(default_factory=list)  # Of each flow in each run.
    mice: list[float] = field(default_factory=list)  # Completion times, in seconds.
    most_moves: int = 0
    with_rules: int = 0  # How many flows had a rule of their own when their run ended.
    # For each hashed flow, 1 over the number of flows on its most crowded link.
    link_shares: list[float] = field(default_factory=list)

    @property
    def goodput(self) -> float:
        return float(np.concatenate(self.goodputs).mean())

    def mice_percentile(self, percent: float) -> float:
        return float(np.percentile(self.mice, percent))


class Outcomes(NamedTuple):
    steered: Outcome
    hashed: Outcome
    static: Outcome


def compare(testbed: Testbed, contest: Contest) -> Outcomes | None:
    """None if no two hosts have a link between them. It needs the agents, and leaves the default config."""
    chance = random.Random(contest.seed)
    drawn = [routes for _ in range(contest.permutations) if (routes := draw_permutation(testbed, chance))]
    outcomes = Outcomes(Outcome(), Outcome(), Outcome())
    # The same in each run of a permutation, so that the hash makes the same choices and only the routing differs.
    ports = range(_FIRST_PORT, _FIRST_PORT + 10 * len(drawn), 10)
    for turn, (routes, port) in enumerate(zip(drawn, ports, strict=True)):
        time.sleep(_SECONDS_BETWEEN if turn else 0)
        _race([*routes], port, turn, contest, outcomes.steered)
        listed = [flow for flow in testbed.api.get("/elephants", limit=4 * _MOST_FLOWS) if flow["dport"] == port]
        outcomes.steered.most_moves = max([outcomes.steered.most_moves, *(flow["moves"] for flow in listed)])
        outcomes.steered.with_rules += sum(flow["steered"] for flow in listed)
    testbed.configure(elephants={"steer": False})
    for turn, (routes, port) in enumerate(zip(drawn, ports, strict=True)):
        _race([*routes], port, turn, contest, outcomes.hashed)
        outcomes.hashed.link_shares += _link_shares(testbed, [*routes], port)
        if turn < contest.static_runs:
            with _routed_statically(testbed, routes, port):
                _race([*routes], port, turn, contest, outcomes.static)
    testbed.configure()
    return outcomes if drawn else None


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


def _link_shares(testbed: Testbed, pairs: Sequence[Pair], port: int) -> list[float]:
    traces = (
        testbed.api.get("/trace", src=a.name, dst=b.name, proto="tcp", sport=port + 1, dport=port) for a, b in pairs
    )
    paths = [[sender for sender, _ in trace["links"]] for trace in traces]
    flows_on = Counter(link for path in paths for link in path)
    return [1 / max((flows_on[link] for link in path), default=1) for path in paths]


@contextmanager
def _routed_statically(testbed: Testbed, routes: Routes, port: int) -> Iterator[None]:
    """With plain rules ahead of all of Flowhelm's, for TCP to this port. It gets the steered flows' queue too."""
    exits = {host["name"]: host["port"] for host in testbed.api.get("/network")["hosts"]}
    lines: dict[str, str] = {}
    for (_, destination), route in routes.items():
        tagging = [_PUSH_BULK_TAG, *[""] * (len(route) - 1), "strip_vlan,"]
        for sender, tag in zip([*(sender for sender, _ in route), exits[destination.name]], tagging, strict=True):
            switch, _, number = sender.rpartition(":")
            match = f"priority=1000,tcp,nw_dst={destination.IP()},tp_dst={port}"
            bridge = testbed.bridges[switch]
            lines[bridge] = lines.get(bridge, "") + f"cookie={_STATIC_COOKIE},{match},actions={tag}output:{number}\n"
    for bridge, text in lines.items():
        run("ovs-ofctl", "add-flows", bridge, "-", stdin=text)
    yield
    for bridge in lines:
        run("ovs-ofctl", "del-flows", bridge, f"cookie={_STATIC_COOKIE}/-1")


def _race(pairs: Sequence[Pair], port: int, turn: int, contest: Contest, outcome: Outcome) -> None:
    """Mice run between the same hosts, both ways, and are the same in each run of one turn."""
    both_ways, chance = [*pairs, *(pair[::-1] for pair in pairs)], random.Random(turn)
    mice = ShortFlows(draw_short_flows(both_ways, contest.mice_a_second, contest.seconds, chance, MICE_SHARE), port - 1)
    with LongFlows(pairs, port, contest.congestion_control) as flows:
        flows.run(contest.warm_up)
        completions = mice.start(_PATIENCE_SECONDS)
        outcome.goodputs.append(flows.run(contest.seconds))
        while not completions.done():
            flows.run(0.05)
    outcome.mice += completions.result()
