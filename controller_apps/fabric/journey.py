"""Follows a packet from switch to switch, through the model of their tables."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from controller_apps.fabric.network import Network, PortId, Role
from switch_models.datapath import Datapath, Packet
from switch_models.entries import CONTROLLER, Entry, Rule


class Visit(NamedTuple):
    arrival: PortId
    rules: list[Rule]
    out_ports: list[int]


@dataclass
class Journey:
    visits: list[Visit] = field(default_factory=list)
    crossings: list[PortId] = field(default_factory=list)  # The sending end of each link that it crossed.
    exits: list[PortId] = field(default_factory=list)
    loops: bool = False


def follow(network: Network, entries_of: Callable[[int], Iterable[Entry]], start: PortId, packet: Packet) -> Journey:
    @cache
    def datapath(dpid: int) -> Datapath:
        ports = network.switches[dpid].ports
        return Datapath(entries_of(dpid), lambda number: number in ports and ports[number].up)

    journey = Journey()
    seen = set()
    pending = deque([(start, packet)])
    while pending:
        arrival, packet = pending.popleft()
        state = (arrival, packet.get("vlan_vid"), packet.get("vlan_pcp"))
        if state in seen:
            journey.loops = True
            continue
        seen.add(state)
        outcome = datapath(arrival.dpid).process(arrival.number, packet)
        outputs = [(number, sent) for number, sent in outcome.outputs if number != CONTROLLER]
        journey.visits.append(Visit(arrival, outcome.rules, [number for number, _ in outputs]))
        for number, sent in outputs:
            end = PortId(arrival.dpid, number)
            port = network.port(end)
            if port is None or not port.up:
                continue
            if port.role is Role.HOST:
                journey.exits.append(end)
            elif port.alive and port.peer:
                journey.crossings.append(end)
                pending.append((port.peer, sent))
            elif port.alive:
                pending.append((end, sent))  # A UPF host sends it back.
    return journey
