"""Slices take their path, keep their bandwidth under a flood, outlive links and the controller, and come in bursts."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from flowhelm.core.errors import RefusedError
from mininet_scripts.scenes.check import Check
from mininet_scripts.scenes.outages import NO_SPARE_LINK, is_crossing, loss_of
from mininet_scripts.scenes.slice_admission import bursts
from mininet_scripts.scenes.slice_flood import flood
from mininet_scripts.scenes.slice_paths import on_their_paths
from mininet_scripts.scenes.slice_tenant import Tenant
from mininet_scripts.system import is_guest, wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.streams import Stream

CAPACITY = 5_000_000 if is_guest() else 20_000_000


def play(testbed: Testbed) -> Iterator[Check]:
    tenant = Tenant(testbed)
    testbed.wait_until_settled()
    yield from first_packets(testbed, tenant)
    yield from flood(testbed, tenant)
    yield from failures(testbed, tenant)
    yield from endings(testbed, tenant)
    yield from bursts(testbed)


def first_packets(testbed: Testbed, tenant: Tenant) -> Iterator[Check]:
    planned = tenant.ask("embb", 0.1, dry_run=True)
    port = planned["port"]
    with Capture(upf_of=testbed.bridges[planned["upf"]]) as at_upf, tenant.stream(planned) as stream:
        time.sleep(0.2)
        asked = time.time()
        slice_ = tenant.ask("embb", 0.1, port=port)
        time.sleep(0.3)
    through_upf = {Stream.number_in(seen.payload) for seen in at_upf.to_port(port)}
    times = [arrival.received - asked for arrival in stream.arrivals if arrival.number in through_upf]
    check = "from the request to the slice's first delivered packet"
    yield Check.at_most(check, 1000 * min(times, default=0), "ms", 100, 1000).provided(times, "none came through it")
    yield Check.none("packets lost as the traffic moves into the slice", stream.lost, "packets")
    yield on_their_paths("packets that follow the embedded path, through the UPF host", testbed, slice_)
    tenant.give_back(slice_)


def failures(testbed: Testbed, tenant: Tenant) -> Iterator[Check]:
    slice_ = tenant.ask("embb", 0.1)
    with tenant.stream(slice_) as stream:
        testbed.restart_controller()
    yield loss_of("slice traffic lost when the controller is killed and restarted", stream, target=0, limit=0)
    slice_ = testbed.api.get(f"/slices/{slice_['name']}")
    yield on_their_paths("packets on the embedded path after that", testbed, slice_)

    check = "slice traffic lost when a link of its path goes down"
    if link := testbed.spare_link(slice_["links"]):
        with ExitStack() as failure:
            with tenant.stream(slice_) as stream:
                was_crossing = is_crossing(testbed, stream, link)
                failure.enter_context(testbed.link_down(link))
                testbed.wait_until_settled(links_down=1)
                time.sleep(0.5)
            yield loss_of(check, stream, 20, 1000).provided(was_crossing, "the stream did not cross that link")
            slice_ = testbed.api.get(f"/slices/{slice_['name']}")
            if slice_["state"] != "active":
                raise RefusedError(f"the slice was not re-embedded: {slice_['reason']}")
            yield on_their_paths("packets on the path that it is re-embedded on", testbed, slice_)
        testbed.wait_until_settled()
    else:
        yield Check.skipped(check, NO_SPARE_LINK)
    tenant.give_back(slice_)


def endings(testbed: Testbed, tenant: Tenant) -> Iterator[Check]:
    def holdings() -> set[str]:
        reserved = {f"{link['ends']} {link['reserved']}" for link in testbed.api.get("/network")["links"]}
        return testbed.entries() | reserved | {str(node) for node in testbed.api.get("/nodes")}

    before = holdings()
    try:
        tenant.ask("embb", 0.1, graph={"functions": {"upf": {"kind": "upf", "cpu": 1e9}}})
        admitted = 1
    except RefusedError:
        admitted = 0
    yield Check.none("requests admitted beyond the network's capacity", admitted, "requests")
    tenant.ask("mmtc", 0.05, dry_run=True)
    yield Check.none("what a refusal and a dry run leave behind", len(holdings() ^ before), "entries")

    slice_ = tenant.ask("mmtc", 0.05, duration="1s")
    with (
        Capture(upf_of=testbed.bridges[slice_["upf"]]) as at_upf,
        tenant.stream(slice_, 200) as stream,
    ):
        time.sleep(2.2)
    through_upf = {Stream.number_in(seen.payload) for seen in at_upf.to_port(slice_["port"])}
    times = [arrival.sent - slice_["expires"] for arrival in stream.arrivals if arrival.number in through_upf]
    check = "between a slice's expiry and its last packet"
    yield Check.at_most(check, 1000 * abs(max(times, default=0)), "ms", None, 400).provided(
        times, "none came through it"
    )
    wait_until(lambda: testbed.api.get("/network")["settled"], 5)
    yield Check.none("what an expired slice leaves behind", len(holdings() ^ before), "entries")
