"""Asks the topology's hosts for their addresses, so that they are known by name before they send anything."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address
from itertools import islice

from controller_apps.fabric.hosts import Hosts
from controller_apps.fabric.network import Network, PortId, Role
from controller_apps.fabric.probes import CONTROLLER_MAC
from switch_models.solicitation import solicitation
from topologies.model import Topology

_PROBES_PER_TICK = 100
_LONGEST_PAUSE_SECONDS = 60
# A host that has just been plugged in may be probing for its own address, and would take ours for a conflict.
_CONFLICT_DETECTION_SECONDS = 10  # RFC 5227 takes up to 7.


@dataclass
class _Turn:
    due: float
    pause: float = 0.0  # Zero until the port's first probes are out.


class HostProbes:
    """Sends ARP probes from a switch's host ports, for those of its hosts that are not known."""

    def __init__(
        self, network: Network, hosts: Hosts, topology: Topology | None, emit: Callable[[PortId, bytes], None]
    ) -> None:
        self._network, self._hosts, self._emit = network, hosts, emit
        self._expected: dict[int, list[IPv4Address]] = defaultdict(list)
        if topology:
            for name, host in topology.attached_hosts.items():
                self._expected[topology.dpids[host.switch]].append(topology.addresses[name])
        self._turns: dict[PortId, _Turn] = {}
        self._round: Iterator[tuple[PortId, IPv4Address]] | None = None
        self.awaited: set[PortId] = set()  # New host ports, until their first probes have had a tick to be answered.

    def follow(self, touched: Iterable[int], now: float) -> None:
        for dpid in self._expected.keys() & touched & self._network.switches.keys():
            for number in self._network.switches[dpid].numbers(Role.HOST):
                if (port_id := PortId(dpid, number)) not in self._turns:
                    self._turns[port_id] = _Turn(now)
                    if any(self._missing(dpid)):
                        self.awaited.add(port_id)

    def port_changed(self, port_id: PortId, now: float) -> None:
        if port_id.dpid in self._expected:
            self._turns[port_id] = _Turn(now + _CONFLICT_DETECTION_SECONDS)
            self.awaited.discard(port_id)

    def switch_connected(self, dpid: int) -> None:
        """The ports that it comes with are asked as soon as they are known for host ports."""
        for number in self._network.switches[dpid].ports:
            self._turns.pop(PortId(dpid, number), None)

    def tick(self, now: float) -> None:
        self.awaited = {port for port in self.awaited if port in self._turns and not self._turns[port].pause}
        self._round = self._round or self._due_probes(now)
        probes = list(islice(self._round, _PROBES_PER_TICK))
        if len(probes) < _PROBES_PER_TICK:
            self._round = None
        for port_id, address in probes:
            self._emit(port_id, solicitation(CONTROLLER_MAC, address))

    def _due_probes(self, now: float) -> Iterator[tuple[PortId, IPv4Address]]:
        """Lazy, so that a round of several ticks skips the hosts that have answered meanwhile."""
        for port_id, turn in [item for item in self._turns.items() if item[1].due <= now]:
            if self._turns.get(port_id) is not turn:
                continue
            port = self._network.port(port_id)
            if port is None or port.role is not Role.HOST:
                del self._turns[port_id]
                continue
            yield from ((port_id, address) for address in self._missing(port_id.dpid))
            turn.pause = min(2 * turn.pause or 1, _LONGEST_PAUSE_SECONDS)
            turn.due = now + turn.pause

    def _missing(self, dpid: int) -> Iterator[IPv4Address]:
        return (address for address in self._expected[dpid] if not self._hosts.find(address))
