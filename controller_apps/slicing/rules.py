"""A slice's entries: classify and police at its endpoints, then follow its path through the UPF host."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from controller_apps.fabric.network import Link, Network, PortId
from controller_apps.fabric.rules import Placed
from controller_apps.slicing.state import Embedding, Endpoint, Slice
from switch_models.entries import IN_PORT, Action, Meter, Output, PopTag, SetField, ToGroup, Value
from switch_models.pipeline import GroupBlock, Lane, MeterBlock, Table, push_tag, set_tag, vid

# Meters count whole frames, but a slice's bandwidth is payload in full-size packets.
_FRAME_PER_PAYLOAD = 1514 / 1456
# A policed TCP sender spends much of its time in timeouts of 200 ms, and gets its rate only if the meter saves
# up for longer than that. Other traffic passes a second meter first, which allows it no such bursts.
TCP_BURST_SECONDS = 0.27
_OTHER_BURST_SECONDS = 0.05
# A meter charges an offloaded packet whole, and would never pass one that is larger than its bucket. This is 64 KB, and
# the headers that it gains as frames.
_SMALLEST_BURST_KBIT = 560
_IP_VERSIONS = (0x0800, 0x86DD)


class _Way(NamedTuple):
    """One direction of a slice."""

    sender: Endpoint
    receiver: Endpoint
    to_upf: Sequence[Link]
    from_upf: Sequence[Link]
    upf_port: int | None
    receiver_label: int  # Of the receiver's switch.


def slice_entries(slice_: Slice, embedding: Embedding, upf_port: int | None, network: Network) -> Iterator[Placed]:
    (first, second), (near, far) = slice_.endpoints, embedding.legs
    first_label, second_label = (network.switches[end.port.dpid].label for end in slice_.endpoints)
    yield from _one_way(slice_, 0, _Way(first, second, near, far, upf_port, second_label))
    yield from _one_way(slice_, 1, _Way(second, first, far[::-1], near[::-1], upf_port, first_label))


def _one_way(slice_: Slice, direction: int, way: _Way) -> Iterator[Placed]:
    sender, receiver = way.sender, way.receiver
    owner, dpid = slice_.owner, sender.port.dpid
    meter_number = 2 * slice_.label + 2 * direction
    overall = _meter(meter_number, slice_.terms.bandwidth, TCP_BURST_SECONDS)
    smoothing = _meter(meter_number + 1, slice_.terms.bandwidth, _OTHER_BURST_SECONDS)
    yield from ((dpid, overall), (dpid, smoothing))

    tag = push_tag(Lane.URGENT if slice_.terms.type == "urllc" else Lane.SLICE, slice_.label)
    hosts: dict[str, Value] = {"in_port": sender.port.number, "eth_src": sender.mac, "eth_dst": receiver.mac}
    for priority, match in _selectors(slice_.terms.port, "src" if direction else "dst"):
        meter = None if match.get("ip_proto") == 6 else smoothing.id
        yield dpid, owner.rule(Table.SLICE, priority, *tag, goto=Table.SLICE_PATH, meter=meter, **hosts, **match)

    for index, (dpid, label, actions) in enumerate(_hops(slice_.label, way)):
        meter = None if index else overall.id
        yield dpid, owner.rule(Table.SLICE_PATH, 100, *actions, meter=meter, vlan_vid=vid(label), eth_dst=receiver.mac)


def _selectors(port: int | None, end: str) -> Iterator[tuple[int, dict[str, Value]]]:
    """A slice for one port wins over one for everything between the same hosts."""
    if port is None:
        yield 100, {}
    for eth_type in _IP_VERSIONS:
        if port is None:
            yield 110, {"eth_type": eth_type, "ip_proto": 6}
        else:
            priority = 210 if end == "dst" else 200
            yield priority, {"eth_type": eth_type, "ip_proto": 6, f"tcp_{end}": port}
            yield priority, {"eth_type": eth_type, "ip_proto": 17, f"udp_{end}": port}


def _hops(label: int, way: _Way) -> Iterator[tuple[int, int, list[Action]]]:
    """For each visit to a switch: its dpid, the label that the packet arrives with, and the actions."""
    arrival = way.sender.port

    def leave_by(port: int) -> Output:
        return Output(IN_PORT if port == arrival.number else port)

    def cross(port: int) -> list[Action]:
        """Should the link be down, the packet goes on as best effort, without waiting for the controller."""
        return [leave_by(port), *set_tag(Lane.ROUTE, way.receiver_label), ToGroup(GroupBlock.ROUTE_IF_DOWN + port)]

    for link in way.to_upf:
        near, far = link.seen_from(arrival.dpid)
        yield arrival.dpid, label, cross(near.number)
        arrival = far
    relabel: list[Action] = [SetField("vlan_vid", vid(label + 1))]
    current = label
    if way.upf_port is not None:
        yield arrival.dpid, label, [*relabel, Output(way.upf_port)]
        arrival, current, relabel = PortId(arrival.dpid, way.upf_port), label + 1, []
    for link in way.from_upf:
        near, far = link.seen_from(arrival.dpid)
        yield arrival.dpid, current, [*relabel, *cross(near.number)]
        arrival, current, relabel = far, label + 1, []
    yield arrival.dpid, current, [PopTag(), leave_by(way.receiver.port.number)]


def _meter(number: int, bandwidth: int, burst_seconds: float) -> Meter:
    kbit = math.ceil(bandwidth * _FRAME_PER_PAYLOAD / 1000)
    return Meter(MeterBlock.SLICES.id(number), kbit, max(round(kbit * burst_seconds), _SMALLEST_BURST_KBIT), "kbit")
