"""Groups that an operator sets: members that send no reports, sources whose trees stand ready, and delay bounds."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import PortId
from controller_apps.multicast.grafting import ROUNDING_SECONDS, Graph
from controller_apps.multicast.state import Endpoint, Member, StaticGroup
from flowhelm.core.errors import NotFoundError, RefusedError
from flowhelm.core.store import Records
from flowhelm.core.units import format_time

MAX_STATIC_GROUPS = 10_000
STATIC = "static"  # In place of a member's host.


class Statics:
    def __init__(self, fabric: Fabric) -> None:
        self._hosts = fabric.hosts
        self._records = Records(fabric.store, "static groups", StaticGroup)
        self.by_address: dict[str, StaticGroup] = {}
        self.changed: set[str] = set()
        self._places: set[tuple[str, PortId]] = set()  # Where the groups have each of their hosts.
        self._take_effect({group.address: group for group in self._records.load()})

    def members(self, address: str) -> list[Member]:
        """They take the group's sources or, if it names none, every source."""
        if not (group := self.by_address.get(address)):
            return []
        sources = frozenset(source.address for source in group.sources)
        return [Member(member.port, STATIC, not sources, sources) for member in group.members]

    def put(self, groups: Iterable[StaticGroup], graph: Graph) -> None:
        """All or none. Each replaces the static group that had its address."""
        changes = {group.address: group for group in groups}
        if len(self.by_address) + len(changes.keys() - self.by_address.keys()) > MAX_STATIC_GROUPS:
            raise RefusedError(f"the limit is {MAX_STATIC_GROUPS} static groups")
        for group in changes.values():
            _refuse_late_members(group, graph)
        self._records.save(changes, durable=True)
        self._take_effect(changes)

    def remove(self, address: str) -> None:
        if address not in self.by_address:
            raise NotFoundError(f"there is no static group {address}")
        self._records.save({address: None}, durable=True)
        del self.by_address[address]
        self.changed.add(address)

    def follow_hosts(self) -> None:
        if all(self._port_of(mac, port) == port for mac, port in self._places):
            return
        self._places.clear()
        groups = {
            address: replace(group, members=self._moved(group.members), sources=self._moved(group.sources))
            for address, group in self.by_address.items()
        }
        self._take_effect(groups)
        self._records.save_soon(groups)

    def _take_effect(self, groups: Mapping[str, StaticGroup]) -> None:
        for address, group in groups.items():
            self._places.update((end.mac, end.port) for end in group.members + group.sources if end.mac)
            if self.by_address.get(address) != group:
                self.by_address[address] = group
                self.changed.add(address)

    def _moved(self, endpoints: tuple[Endpoint, ...]) -> tuple[Endpoint, ...]:
        return tuple(end._replace(port=self._port_of(end.mac, end.port)) if end.mac else end for end in endpoints)

    def _port_of(self, mac: str, last_seen: PortId) -> PortId:
        return self._hosts.by_mac[mac].port if mac in self._hosts.by_mac else last_seen


def _refuse_late_members(group: StaticGroup, graph: Graph) -> None:
    if group.max_delay is None:
        return
    for source, member in product(group.sources, group.members):
        least = graph.fastest(source.port.dpid)[1].get(member.port.dpid, 0)
        if least > group.max_delay + ROUNDING_SECONDS:
            raise RefusedError(
                f"{group.address}: the fastest path from {source.name} to {member.name} takes {format_time(least)}, "
                f"over the bound of {format_time(group.max_delay)}"
            )
