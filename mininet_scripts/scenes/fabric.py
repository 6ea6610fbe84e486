"""The fabric: everyone is reached, flows spread, and traffic outlives links and the controller."""

import math
import random
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import permutations
from typing import Any

import networkx as nx

from mininet_scripts.scenes.check import Check
from mininet_scripts.scenes.outages import NO_SPARE_LINK, is_crossing, loss_of
from mininet_scripts.system import is_guest
from mininet_scripts.testbed import Crossing, Testbed
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.streams import Stream, broadcast_copies, new_port, open_socket, unreached

# All hosts share the kernel's neighbour table, which holds 1,024 entries by default.
_MOST_PAIRS = 32 if is_guest() else 240
_FLOWS = 300 if is_guest() else 1000
_PACKETS_A_SECOND = 250 if is_guest() else 1000
_FLOWS_AT_ONCE = 25

Failure = Callable[[Crossing], AbstractContextManager[None]]


def play(testbed: Testbed) -> Iterator[Check]:
    yield from reachability(testbed)
    source, destination = testbed.farthest_hosts()
    unreached([(source, destination), (destination, source)])
    hosts = source, destination
    yield from link_failure(testbed, hosts, "goes down", testbed.link_down, 20, 300)
    yield from link_failure(testbed, hosts, "drops everything with its carrier up", testbed.link_silent, 1000, 2000)
    yield from controller_restart(testbed, source, destination)
    yield from multipath(testbed, source, destination)
    # Open vSwitch has cached each of those flows at each hop, and goes through them all after a failure.
    yield from link_failure(testbed, hosts, "goes down, right after those flows", testbed.link_down, 20, 1000)


def reachability(testbed: Testbed, patience: float = 15) -> Iterator[Check]:
    hosts = testbed.net.hosts
    pairs = list(permutations(hosts, 2))
    pairs = random.Random(0).sample(pairs, min(len(pairs), _MOST_PAIRS))
    for name, family in (("IPv4", socket.AF_INET), ("IPv6", socket.AF_INET6)):
        # Each asks for an address by broadcast, and all at once would overrun software switches.
        missing = unreached(pairs, family, seconds=patience, spacing=len(hosts) / (200 if is_guest() else 4000))
        yield Check.none(f"first {name} packets lost, of {len(pairs)} host pairs", len(missing), "packets")
    wrong = [
        count for sender in (hosts[0], hosts[-1]) for count in broadcast_copies(sender, hosts).values() if count != 1
    ]
    yield Check.none("hosts that a broadcast does not reach exactly once", len(wrong), "hosts")


def multipath(testbed: Testbed, source: Any, destination: Any) -> Iterator[Check]:
    """Watches the widest layer of switches on the shortest paths: in a fat tree, the core."""
    shares = _fair_shares(testbed.topology.graph, testbed.switch_of(source), testbed.switch_of(destination))
    if len(shares) < 2:
        yield Check.skipped("flows spread over equal-cost paths", "the hosts have one shortest path between them")
        return
    for name, kind in (("TCP", socket.SOCK_STREAM), ("UDP", socket.SOCK_DGRAM)):
        port = new_port()
        with Capture() as capture:
            _open_flows(source, destination, kind, port)
        flows = {(seen.interface.rpartition("-")[0], seen.source_port) for seen in capture.to_port(port)}
        counts = Counter(bridge for bridge, _ in flows)
        least = min(counts[testbed.bridges[switch]] / (share * _FLOWS) for switch, share in shares.items())
        deviation = 1 / math.sqrt(min(shares.values()) * _FLOWS)  # Of a fair draw.
        yield Check.near_one(
            f"{name} flows on the least used of {len(shares)} switches, of its fair share",
            least,
            min(5 * deviation, 0.9),
            2 * deviation,
        )


def _fair_shares(graph: "nx.MultiGraph[str]", start: str, end: str) -> dict[str, float]:
    """What each switch of the widest layer carries, if every switch splits evenly among its next hops."""
    hops_left = nx.single_source_shortest_path_length(graph, end)
    layers: list[dict[str, float]] = [{start: 1.0}]
    while end not in layers[-1]:
        layer: dict[str, float] = {}
        for switch, share in layers[-1].items():
            onward = [other for _, other in graph.edges(switch) if hops_left[other] < hops_left[switch]]
            for other in onward:
                layer[other] = layer.get(other, 0) + share / len(onward)
        layers.append(layer)
    return max(layers, key=len)


def _open_flows(source: Any, destination: Any, kind: int, port: int) -> None:
    source_ports = random.Random(kind).sample(range(32768, 61000), _FLOWS)
    with open_socket(destination, kind=kind, port=port) as server:
        server.settimeout(10)
        if kind == socket.SOCK_STREAM:
            server.listen()
        for first in range(0, _FLOWS, _FLOWS_AT_ONCE):
            with ExitStack() as batch:
                for source_port in source_ports[first : first + _FLOWS_AT_ONCE]:
                    client = batch.enter_context(open_socket(source, kind=kind, port=source_port))
                    client.setblocking(False)
                    client.connect_ex((destination.IP(), port))
                    if kind == socket.SOCK_DGRAM:
                        client.send(b"flow")
                for _ in range(_FLOWS_AT_ONCE):
                    if kind == socket.SOCK_STREAM:
                        server.accept()[0].close()
                    else:
                        server.recv(16)


def link_failure(
    testbed: Testbed, hosts: tuple[Any, Any], what: str, fail: Failure, target: float, limit: float
) -> Iterator[Check]:
    check, port = f"traffic lost when a link {what}", new_port()
    link = testbed.spare_link(testbed.route(*hosts, port, port))
    if link is None:
        yield Check.skipped(check, NO_SPARE_LINK)
        return
    with ExitStack() as failure:
        with Stream(*hosts, _PACKETS_A_SECOND, port=port) as stream:
            was_crossing = is_crossing(testbed, stream, link)
            failure.enter_context(fail(link))
            testbed.wait_until_settled(links_down=1)
            time.sleep(0.5)
        yield loss_of(check, stream, target, limit).provided(was_crossing, "the stream did not cross that link")
        with Stream(*hosts, _PACKETS_A_SECOND, port=port) as stream:
            failure.close()
            testbed.wait_until_settled()
        yield loss_of("traffic lost when it returns", stream, target=0, limit=300)


def controller_restart(testbed: Testbed, source: Any, destination: Any) -> Iterator[Check]:
    before, killed = testbed.entries(), time.monotonic()
    with Stream(source, destination, _PACKETS_A_SECOND) as stream:
        testbed.restart_controller()
        time.sleep(1)
    yield loss_of("traffic lost when the controller is killed and restarted", stream, target=0, limit=0)
    yield Check.none("entries that the restart rewrites", testbed.rewritten(before, killed), "entries")
