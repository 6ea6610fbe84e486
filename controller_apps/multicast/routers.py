"""Multicast routers behind host ports: they get every stream, and they and the hosts hear each other (RFC 4541)."""

from collections.abc import Collection

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import PortId
from controller_apps.multicast.membership import Membership
from controller_apps.multicast.messages import read_query, read_report
from controller_apps.multicast.state import Member


class Routers:
    """Only the config makes a port a router's. If a query did, any host could draw all streams to itself."""

    def __init__(self, fabric: Fabric, membership: Membership) -> None:
        self._fabric, self._membership = fabric, membership
        self._host_ports: Collection[PortId] = ()
        self.ports: list[PortId] = []

    def find(self, names: Collection[str], host_ports: Collection[PortId]) -> None:
        self._host_ports = host_ports
        self.ports = sorted(port for port in host_ports if names and self._fabric.network.is_listed(port, names))

    def members(self) -> list[Member]:
        return [Member(port, "router", True, frozenset()) for port in self.ports]

    def relay(self, origin: PortId, frame: bytes) -> None:
        """No host hears another's report, or an older one would keep its own back."""
        targets: Collection[PortId] = ()
        if self.ports and read_report(frame):
            targets = self.ports
        elif origin in self.ports and (group := read_query(frame)):
            is_general = group in ("0.0.0.0", "::")
            targets = self._host_ports if is_general else {member.port for member in self._membership.members(group)}
        for port in targets:
            if port != origin:
                self._fabric.emit(port, frame)
