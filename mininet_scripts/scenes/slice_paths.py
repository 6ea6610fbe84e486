"""Sends packets through slices, and watches the wires and the UPF hosts for the way that they take."""

import time
from contextlib import ExitStack
from typing import Any

from mininet_scripts.scenes.check import Check
from mininet_scripts.system import is_guest
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.streams import Stream, unreached

_PACKETS_A_SECOND = 50 if is_guest() else 200


def on_their_paths(check: str, testbed: Testbed, *slices: Any) -> Check:
    """Each slice is as the API shows it, with a port of its own and hosts by name."""
    hosts = [(testbed.net[one], testbed.net[other]) for one, other in (slice_["endpoints"] for slice_ in slices)]
    unreached(hosts)  # So that no packet waits for ARP.
    with ExitStack() as running:
        wires = running.enter_context(Capture())
        upfs = [running.enter_context(Capture(upf_of=testbed.bridges[slice_["upf"]])) for slice_ in slices]
        streams = [
            running.enter_context(
                Stream(*ends, min(_PACKETS_A_SECOND, slice_["bandwidth"] / 2000), port=slice_["port"])
            )
            for slice_, ends in zip(slices, hosts, strict=True)
        ]
        time.sleep(0.5)
    link_ports = {testbed.interface(end) for link in testbed.api.get("/network")["links"] for end in link["ends"]}
    faithful = 0
    for slice_, at_upf, stream in zip(slices, upfs, streams, strict=True):
        ways: dict[int, list[str]] = {arrival.number: [] for arrival in stream.arrivals}
        for seen in wires.to_port(stream.port):
            if seen.interface in link_ports:
                ways.get(Stream.number_in(seen.payload), []).append(seen.interface)
        embedded = [testbed.interface(receiver) for _, receiver in slice_["links"]]
        through_upf = {Stream.number_in(seen.payload) for seen in at_upf.to_port(stream.port)}
        faithful += sum(ways.get(number) == embedded for number in through_upf)
    return Check.near_one(check, faithful / max(sum(stream.sent for stream in streams), 1), margin=0)
