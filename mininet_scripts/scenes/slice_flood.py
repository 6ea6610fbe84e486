"""Three slices want more than they were given, a URLLC slice wants a short delay, and outsiders flood their links."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import permutations
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from mininet_scripts.scenes.check import Check
from mininet_scripts.scenes.slice_tenant import Tenant
from mininet_scripts.testbed import Crossing, Testbed
from mininet_scripts.traffic.streams import Stream, Transfer, new_port, unreached

_WARM_UP_SECONDS = 2
_EXPEDITED_FORWARDING = 46
_HOST_PAIRS_TRIED = 40
# An outsider's queue holds 50 ms, so with this much delay it is mostly full, and URLLC would wait as long in it.
_FULL_QUEUE_MS = 30
_NO_FLOOD = "no flood filled a link of its path"


class _Flood(NamedTuple):
    stream: Stream
    route: list[Crossing]


def flood(testbed: Testbed, tenant: Tenant, seconds: float = 8, overload: float = 2) -> Iterator[Check]:
    """Each outsider sends `overload` times a link's capacity."""
    udp, cubic, usual = (tenant.ask("embb", 0.1) for _ in range(3))
    urllc = tenant.ask_for_urllc(0.05)
    floods, flooded = list[_Flood](), set[Crossing]()
    for slice_ in (urllc, udp, cubic, usual):
        if flooded.isdisjoint(links := _links(slice_)) and (found := _flow_across(testbed, links, tenant.hosts)):
            source, destination, port, route = found
            stream = Stream.at_rate(source, destination, overload * tenant.capacity, port, _EXPEDITED_FORWARDING)
            floods.append(_Flood(stream, route))
            flooded.update(route)
    bystander = _bystander(testbed, flooded)
    alarms_before = testbed.controller.log().count(" is down")

    with tenant.stream(urllc, 500) as urgent, ExitStack() as running:
        time.sleep(_WARM_UP_SECONDS)
        quiet_until = time.time()
        greedy = {
            "UDP at twice its rate": (udp, Stream.at_rate(*tenant.hosts, 2 * udp["bandwidth"], udp["port"])),
            "TCP Cubic": (cubic, Transfer(*tenant.hosts, cubic["port"], "cubic")),
            "the machine's default TCP": (usual, Transfer(*tenant.hosts, usual["port"])),
        }
        streams = (*(one.stream for one in floods), *(traffic for _, traffic in greedy.values()), bystander)
        for traffic in filter(None, streams):
            running.enter_context(traffic)
        start = time.time() + _WARM_UP_SECONDS
        time.sleep(_WARM_UP_SECONDS + seconds)
        end = time.time()

    full = {link for one in floods if _delay_ms(one.stream, 50, start, end) >= _FULL_QUEUE_MS for link in one.route}

    def under_flood(check: Check, slice_: Any) -> Check:
        if flooded.isdisjoint(_links(slice_)) and check.passed:
            return Check.skipped(check.check, "no other traffic can be routed over its links")
        return check.provided(flooded.isdisjoint(_links(slice_)) or not full.isdisjoint(_links(slice_)), _NO_FLOOD)

    check = "what gets through of an outsider's flood, marked DSCP EF"
    if floods:
        delivered = max(1 - one.stream.lost / one.stream.sent for one in floods)
        yield Check.at_most(check, delivered, "share", None, 0.6).provided(full, "it filled no link")
    else:
        yield Check.skipped(check, "no other traffic can be routed over the slices' links")
    for name, (slice_, sender) in greedy.items():
        share = sender.goodput(start, end) / slice_["bandwidth"]
        yield under_flood(Check.near_one(f"a slice's bandwidth under the flood: {name}", share, margin=0.1), slice_)
    growth = _delay_ms(urgent, 99, start, end) - _delay_ms(urgent, 99, 0, quiet_until)
    delay = Check.at_most("growth of URLLC's p99 delay under the flood", growth, "ms", 5, _FULL_QUEUE_MS)
    yield under_flood(delay.provided(urgent.delays(start, end), "nothing arrived"), urllc)
    yield under_flood(Check.none("URLLC packets lost meanwhile", urgent.lost, "packets"), urllc)
    if bystander:
        yield Check.none("packets lost on other links", bystander.lost, "packets")
    else:
        yield Check.skipped("packets lost on other links", "no two hosts have a route that avoids the flood")
    alarms = testbed.controller.log().count(" is down") - alarms_before
    yield Check.none("links taken for dead under the flood", alarms, "links")
    tenant.give_back(udp, cubic, usual, urllc)


def _links(slice_: Any) -> list[Crossing]:
    return [(sender, receiver) for sender, receiver in slice_["links"]]


def _delay_ms(stream: Stream, percentile: float, start: float, end: float) -> float:
    return 1000 * float(np.percentile(stream.delays(start, end) or [0], percentile))


def _flow_across(
    testbed: Testbed, links: list[Crossing], insiders: tuple[Any, Any]
) -> tuple[Any, Any, int, list[Crossing]] | None:
    """Two hosts and a port whose best-effort route crosses one of these links: outsiders, where there are any."""
    hops = dict(nx.all_pairs_shortest_path_length(testbed.topology.graph))
    switch_pairs = [(sender.rpartition(":")[0], receiver.rpartition(":")[0]) for sender, receiver in links]
    candidates = []
    for source, destination in permutations(testbed.net.hosts, 2):
        a, b = testbed.switch_of(source), testbed.switch_of(destination)
        if any(hops[a][near] + 1 + hops[far][b] == hops[a][b] for near, far in switch_pairs):
            candidates.append((source in insiders, hops[a][b], source, destination))
    for *_, source, destination in sorted(candidates, key=lambda candidate: candidate[:2])[:_HOST_PAIRS_TRIED]:
        port = new_port()
        route = testbed.route(source, destination, port, port)
        if set(route) & set(links):
            unreached(permutations((source, destination)))
            return source, destination, port, route
    return None


def _bystander(testbed: Testbed, flooded: set[Crossing]) -> Stream | None:
    hosts = testbed.net.hosts
    for source, destination in list(permutations(hosts[::-1], 2))[:: 1 + len(hosts) // 4][:_HOST_PAIRS_TRIED]:
        port = new_port()
        if (route := testbed.route(source, destination, port, port)) and flooded.isdisjoint(route):
            unreached(permutations((source, destination)))
            return Stream(source, destination, 200, port=port)
    return None
