"""What the controller knows of switches, ports and links. All of it is stored, except who is absent."""

import logging
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from controller_apps.fabric.channel import PortStatus
from flowhelm.core.errors import NotFoundError, RefusedError
from switch_models.pipeline import MAX_LABEL
from topologies.model import Topology

log = logging.getLogger("fabric")


class PortId(NamedTuple):
    dpid: int
    number: int


class Link(NamedTuple):
    """The lower port comes first."""

    a: PortId
    b: PortId

    @classmethod
    def between(cls, one: PortId, other: PortId) -> "Link":
        return cls(min(one, other), max(one, other))

    def seen_from(self, dpid: int) -> tuple[PortId, PortId]:
        """The near end and the far end."""
        return (self.a, self.b) if self.a.dpid == dpid else (self.b, self.a)


class Hop(NamedTuple):
    port: int
    switch: int


class Role(StrEnum):
    PROBING = "probing"  # Carries no traffic, because it may yet turn out to close a loop.
    HOST = "host"
    LINK = "link"
    UPF = "upf"
    AGENT = "agent"


_STATED_ROLES = Role.UPF, Role.AGENT  # The operator gives these, where discovery finds the others.


@dataclass
class Port:
    name: str
    mac: str
    up: bool
    speed: int
    role: Role = Role.PROBING
    peer: PortId | None = None
    alive: bool = False  # Its link or UPF host answers probes.
    in_tree: bool = False


@dataclass
class Switch:
    dpid: int
    name: str
    label: int
    ports: dict[int, Port] = field(default_factory=dict)
    queues: dict[int, int] = field(default_factory=dict)

    def numbers(self, role: Role) -> list[int]:
        return sorted(number for number, port in self.ports.items() if port.role is role)


class Network:
    def __init__(self, switches: Iterable[Switch] = (), topology: Topology | None = None) -> None:
        self.switches = {switch.dpid: switch for switch in switches}
        self._names = topology.names if topology else {}
        self._aliases = {topology.dpids[name]: alias for alias, name in topology.aliases.items()} if topology else {}
        for switch in self.switches.values():  # They may have been stored under other names.
            switch.name = self._names.get(switch.dpid, switch.name)
        # Long without a connection: these still forward, but by tables that may be out of date.
        self.absent: set[int] = set()
        self.changed = set(self.switches)  # Those whose ports, links, queues or presence the fabric has yet to act on.
        self._links = {Link(end, port.peer) for end, port in self.ports() if port.peer and end < port.peer}
        self._live_links: list[Link] | None = None

    def touch_all(self) -> None:
        self.changed.update(self.switches)

    def port(self, port_id: PortId) -> Port | None:
        switch = self.switches.get(port_id.dpid)
        return switch.ports.get(port_id.number) if switch else None

    def __getitem__(self, port_id: PortId) -> Port:
        return self.switches[port_id.dpid].ports[port_id.number]

    def ports(self) -> Iterator[tuple[PortId, Port]]:
        for dpid, switch in self.switches.items():
            for number, port in switch.ports.items():
                yield PortId(dpid, number), port

    def links(self) -> list[Link]:
        return sorted(self._links)

    def links_of(self, dpid: int) -> set[Link]:
        ports = self.switches[dpid].ports if dpid in self.switches else {}
        return {Link.between(PortId(dpid, number), port.peer) for number, port in ports.items() if port.peer}

    def live_links(self) -> list[Link]:
        """The links that can carry traffic from one switch to another."""
        if self._live_links is None:
            self._live_links = [link for link in self.links() if self[link.a].alive and link.a.dpid != link.b.dpid]
        return self._live_links

    def neighbours(self, dpid: int) -> list[Hop]:
        """Over those links, in the order of the ports."""
        ports = sorted(self.switches[dpid].ports.items())
        return [
            Hop(number, port.peer.dpid) for number, port in ports if port.alive and port.peer and port.peer.dpid != dpid
        ]

    def is_live(self, link: Link) -> bool:
        port = self.port(link.a)
        return port is not None and port.alive and port.peer == link.b

    def switch_name(self, dpid: int) -> str:
        return self.switches[dpid].name if dpid in self.switches else f"{dpid:016x}"

    def port_name(self, port_id: PortId) -> str:
        return f"{self.switch_name(port_id.dpid)}:{port_id.number}"

    def link_name(self, link: Link) -> str:
        return f"{self.port_name(link.a)}-{self.port_name(link.b)}"

    def accepted_names(self, dpid: int) -> list[str]:
        """What users may call a switch: its name, and its alias if it has one."""
        return [self.switch_name(dpid), *([self._aliases[dpid]] if dpid in self._aliases else [])]

    def is_listed(self, port_id: PortId, port_names: Container[str]) -> bool:
        """Whether a port is among those that a user has named, such as `Seattle:3` or `s4:3`."""
        return any(f"{name}:{port_id.number}" in port_names for name in self.accepted_names(port_id.dpid))

    def find_switch(self, name: str) -> Switch:
        """By name or alias, or by dpid in decimal or in sixteen hexadecimal digits."""
        named = (s for s in self.switches.values() if s.name == name)
        aliased = (s for s in self.switches.values() if self._aliases.get(s.dpid) == name)
        numbered = (s for s in self.switches.values() if name.lower() in (str(s.dpid), f"{s.dpid:016x}"))
        for switch in chain(named, aliased, numbered):
            return switch
        raise NotFoundError(f"there is no switch {name!r}")

    def add_switch(self, dpid: int, name: str) -> Switch:
        """The topology's name for it goes before its own."""
        name = self._names.get(dpid, name)
        if dpid not in self.switches:
            self.switches[dpid] = Switch(dpid, name, self._free_label(dpid))
        self.switches[dpid].name = name
        self.changed.add(dpid)
        return self.switches[dpid]

    def remove_switch(self, dpid: int) -> None:
        for number in list(self.switches[dpid].ports):
            self.remove_port(PortId(dpid, number))
        del self.switches[dpid]
        self.absent.discard(dpid)
        self.changed.add(dpid)

    def update_port(self, dpid: int, status: PortStatus, stated: Role | None) -> bool:
        """True if the port is new, or went up or down."""
        port_id = PortId(dpid, status.number)
        port = self.port(port_id)
        self.changed.add(dpid)
        if port is None or port.mac != status.mac or stated != (port.role if port.role in _STATED_ROLES else None):
            self.remove_port(port_id)
            port = self.switches[dpid].ports[status.number] = Port(status.name, status.mac, status.up, status.speed)
            if stated:
                # The operator vouches for a UPF host until probes say otherwise, so its arrival degrades no slice.
                port.role, port.alive = stated, status.up and stated is Role.UPF
            return True
        port.name, port.speed = status.name, status.speed
        if port.up == status.up:
            return False
        port.up = status.up
        self.set_alive(port_id, False, "its port went down")
        # A link that is down keeps its rules, which turn packets back. Once up, it may lead anywhere.
        if port.role is Role.HOST or (port.role is Role.LINK and port.up):
            port.role = Role.PROBING
        return True

    def remove_port(self, port_id: PortId) -> None:
        if self.port(port_id):
            self.set_role(port_id, Role.PROBING)
            del self.switches[port_id.dpid].ports[port_id.number]

    def set_role(self, port_id: PortId, role: Role) -> None:
        """Forgets the link that the port had."""
        port = self[port_id]
        self.set_alive(port_id, False, "its cable is gone")
        if port.peer:
            self[port.peer].peer, self[port.peer].role = None, Role.PROBING
            self._links.remove(Link.between(port_id, port.peer))
            self.changed.add(port.peer.dpid)
        port.peer, port.role = None, role
        self.changed.add(port_id.dpid)

    def add_link(self, one: PortId, other: PortId) -> None:
        for end in (one, other):
            self.set_role(end, Role.LINK)
        self[one].peer, self[other].peer = other, one
        self._links.add(Link.between(one, other))
        self.set_alive(one, True)

    def set_alive(self, port_id: PortId, alive: bool, why: str = "") -> None:
        """Marks the link or UPF host behind a port."""
        port = self[port_id]
        if port.alive == alive:
            return
        port.alive, self._live_links = alive, None
        self.changed.add(port_id.dpid)
        name = f"UPF host on {self.port_name(port_id)}"
        if port.peer:
            name = f"link {self.link_name(Link.between(port_id, port.peer))}"
            self[port.peer].alive = alive
            self.changed.add(port.peer.dpid)
            if alive:
                port.role = self[port.peer].role = Role.LINK
        if alive:
            log.info("%s is up", name)
        else:
            log.warning("%s is down: %s", name, why)

    def _free_label(self, dpid: int) -> int:
        """The dpid itself where it fits, so that flow tables are easy to read."""
        taken = {switch.label for switch in self.switches.values()}
        for step in range(MAX_LABEL):
            if (label := (dpid - 1 + step) % MAX_LABEL + 1) not in taken:
                return label
        raise RefusedError(f"the fabric holds at most {MAX_LABEL} switches")
