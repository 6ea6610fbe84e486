"""Slices take their path, keep their bandwidth under a flood, outlive links and the controller, and come in bursts."""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import permutations
from typing import Any

import networkx as nx

from flowhelm.core.errors import RefusedError
from mininet_scripts.scenes.check import Check
from mininet_scripts.scenes.slice_admission import bursts
from mininet_scripts.scenes.slice_paths import on_their_paths
from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Crossing, Testbed
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.streams import Stream, Transfer, new_port, unreached

_WARM_UP_SECONDS = 2
_FLOOD_SECONDS = 8
_EXPEDITED_FORWARDING = 46
_HOST_PAIRS_TRIED = 40


class _Customer:
    """Asks for slices between the two hosts that are farthest apart, each on a port of its own."""

    def __init__(self, testbed: Testbed) -> None:
        self.api = testbed.api
        self.hosts = testbed.farthest_hosts()
        self.capacity: int = min((link["capacity"] for link in self.api.get("/network")["links"]), default=20_000_000)
        unreached(permutations(self.hosts))

    def ask(self, kind: str, share_of_link: float, dry_run: bool = False, **terms: Any) -> Any:
        request = {
            "type": kind,
            "endpoints": [host.name for host in self.hosts],
            "port": new_port(),
            "bandwidth": round(self.capacity * share_of_link),
        }
        return self.api.request("POST", "/slices", request | terms, dry_run=dry_run)

    def ask_for_urllc(self, share_of_link: float) -> Any:
        """A network without two core and two edge nodes has no room for backups, and gets a bare UPF."""
        roles = [node["role"] for node in self.api.get("/nodes")]
        if min(roles.count("core"), roles.count("edge")) >= 2:
            return self.ask("urllc", share_of_link)
        return self.ask(
            "urllc", share_of_link, graph={"functions": {"upf": {"kind": "upf", "cpu": 5, "place": roles[0]}}}
        )

    def stream(self, slice_: Any, most_per_second: int = 1000) -> Stream:
        """Small packets that take less than half of the slice's bandwidth."""
        return Stream(*self.hosts, min(most_per_second, slice_["bandwidth"] / 2000), port=slice_["port"])

    def give_back(self, *slices: Any) -> None:
        for slice_ in slices:
            self.api.request("DELETE", f"/slices/{slice_['name']}")


def play(testbed: Testbed) -> Iterator[Check]:
    customer = _Customer(testbed)
    testbed.wait_until_settled()
    yield from _first_packets(testbed, customer)
    yield from _flood(testbed, customer)
    yield from _failures(testbed, customer)
    yield from _endings(testbed, customer)
    yield from bursts(testbed)


def _first_packets(testbed: Testbed, customer: _Customer) -> Iterator[Check]:
    planned = customer.ask("embb", 0.1, dry_run=True)
    port = planned["port"]
    with Capture(upf_of=testbed.bridges[planned["upf"]]) as at_upf, customer.stream(planned) as stream:
        time.sleep(0.2)
        asked = time.time()
        slice_ = customer.ask("embb", 0.1, port=port)
        time.sleep(0.3)
    through_upf = {Stream.number_in(seen.payload) for seen in at_upf.to_port(port)}
    first = min(
        (arrival.received for arrival in stream.arrivals if arrival.number in through_upf), default=time.time() + 1
    )
    yield Check.at_most(
        "from the request to the slice's first delivered packet", (first - asked) * 1000, "ms", 100, 1000
    )
    yield Check.none("packets lost as the traffic moves into the slice", stream.lost, "packets")
    yield on_their_paths("packets that follow the embedded path, through the UPF host", testbed, slice_)
    customer.give_back(slice_)


def _flood(testbed: Testbed, customer: _Customer) -> Iterator[Check]:
    """Three slices want more than they were given, a URLLC slice wants a short delay, and outsiders flood."""
    udp, cubic, usual = (customer.ask("embb", 0.1) for _ in range(3))
    urllc = customer.ask_for_urllc(0.05)
    floods, flooded = [], set[Crossing]()
    for slice_ in (urllc, udp, cubic, usual):
        links = [(sender, receiver) for sender, receiver in slice_["links"]]
        if flooded.isdisjoint(links) and (found := _flow_across(testbed, links, customer.hosts)):
            source, destination, port, route = found
            floods.append(Stream.at_rate(source, destination, 2 * customer.capacity, port, _EXPEDITED_FORWARDING))
            flooded.update(route)
    bystander = _bystander(testbed, flooded)
    alarms_before = testbed.controller.log().count(" is down")

    with (
        customer.stream(urllc, 500) as urgent,
        ExitStack() as running,
    ):
        time.sleep(_WARM_UP_SECONDS)
        quiet_until = time.time()
        greedy = {
            "UDP at twice its rate": (udp, Stream.at_rate(*customer.hosts, 2 * udp["bandwidth"], udp["port"])),
            "TCP Cubic": (cubic, Transfer(*customer.hosts, cubic["port"], "cubic")),
            "the machine's default TCP": (usual, Transfer(*customer.hosts, usual["port"])),
        }
        for traffic in (*floods, *(traffic for _, traffic in greedy.values()), *filter(None, [bystander])):
            running.enter_context(traffic)
        start = time.time() + _WARM_UP_SECONDS
        time.sleep(_WARM_UP_SECONDS + _FLOOD_SECONDS)
        end = time.time()

    if floods:
        delivered = max(1 - flood.lost / flood.sent for flood in floods)
        yield Check.at_most("what gets through of an outsider's flood, marked DSCP EF", delivered, "share", None, 0.6)
    for name, (slice_, traffic) in greedy.items():
        share = traffic.goodput(start, end) / slice_["bandwidth"]
        yield Check.near_one(f"a slice's bandwidth under the flood: {name}", share, margin=0.1)
    quiet, busy = _percentiles_ms(urgent.delays(0, quiet_until)), _percentiles_ms(urgent.delays(start, end))
    # A pause of the machine sets the tail, so the median decides: behind the flood it would grow by 50 ms.
    yield Check.at_most("growth of URLLC's median delay under the flood", busy[50] - quiet[50], "ms", 5, 20).provided(
        urgent.lost <= 0.05 * urgent.sent, "it lost packets"
    )
    if bystander:
        yield Check.none("packets lost on other links", bystander.lost, "packets")
    yield Check.none(
        "links taken for dead under the flood", testbed.controller.log().count(" is down") - alarms_before, "links"
    )
    customer.give_back(udp, cubic, usual, urllc)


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


def _percentiles_ms(delays: list[float]) -> dict[int, float]:
    if len(delays) < 2:
        raise RefusedError("the URLLC slice delivered nothing")
    return dict(enumerate(statistics.quantiles((delay * 1000 for delay in delays), n=100, method="inclusive"), 1))


def _failures(testbed: Testbed, customer: _Customer) -> Iterator[Check]:
    slice_ = customer.ask("embb", 0.1)
    with customer.stream(slice_) as stream:
        testbed.restart_controller()
    yield Check.none("slice traffic lost when the controller is killed and restarted", stream.lost_ms, "ms")
    slice_ = testbed.api.get(f"/slices/{slice_['name']}")
    yield on_their_paths("packets on the embedded path after that", testbed, slice_)

    if link := testbed.spare_link(slice_["links"]):
        with ExitStack() as failure:
            with customer.stream(slice_) as stream:
                time.sleep(0.2)
                failure.enter_context(testbed.link_down(link))
                testbed.wait_until_settled(links_down=1)
                time.sleep(0.5)
            yield Check.at_most("slice traffic lost when a link of its path goes down", stream.lost_ms, "ms", 20, 1000)
            slice_ = testbed.api.get(f"/slices/{slice_['name']}")
            if slice_["state"] != "active":
                raise RefusedError(f"the slice was not re-embedded: {slice_['reason']}")
            yield on_their_paths("packets on the path that it is re-embedded on", testbed, slice_)
        testbed.wait_until_settled()
    customer.give_back(slice_)


def _endings(testbed: Testbed, customer: _Customer) -> Iterator[Check]:
    def holdings() -> set[str]:
        reserved = {f"{link['ends']} {link['reserved']}" for link in testbed.api.get("/network")["links"]}
        return testbed.entries() | reserved | {str(node) for node in testbed.api.get("/nodes")}

    before = holdings()
    try:
        customer.ask("embb", 0.1, graph={"functions": {"upf": {"kind": "upf", "cpu": 1e9}}})
        admitted = 1
    except RefusedError:
        admitted = 0
    yield Check.none("requests admitted beyond the network's capacity", admitted, "requests")
    customer.ask("mmtc", 0.05, dry_run=True)
    yield Check.none("what a refusal and a dry run leave behind", len(holdings() ^ before), "entries")

    slice_ = customer.ask("mmtc", 0.05, duration="1s")
    with (
        Capture(upf_of=testbed.bridges[slice_["upf"]]) as at_upf,
        customer.stream(slice_, 200) as stream,
    ):
        time.sleep(2.2)
    through_upf = {Stream.number_in(seen.payload) for seen in at_upf.to_port(slice_["port"])}
    last = max((arrival.sent for arrival in stream.arrivals if arrival.number in through_upf), default=0)
    yield Check.at_most(
        "between a slice's expiry and its last packet", abs(last - slice_["expires"]) * 1000, "ms", None, 900
    )
    wait_until(lambda: testbed.api.get("/network")["settled"], 5)
    yield Check.none("what an expired slice leaves behind", len(holdings() ^ before), "entries")
