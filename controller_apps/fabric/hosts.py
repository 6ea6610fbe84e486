"""Where each host is, and which addresses and name it has."""

import logging
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address

from controller_apps.fabric.network import Network, PortId, Role
from controller_apps.fabric.probes import CONTROLLER_MAC
from flowhelm.core.errors import NotFoundError
from topologies.model import default_address

log = logging.getLogger("fabric")

MAX_HOSTS_PER_PORT = 256
_MAX_ADDRESSES_PER_HOST = 8
_SECONDS_UNTIL_EVICTABLE = 60
_VLAN, _ARP, _IPV6 = b"\x81\x00", b"\x08\x06", b"\x86\xdd"
_ICMPV6, _NEIGHBOUR_SOLICITATION, _NEIGHBOUR_ADVERTISEMENT = b"\x3a", b"\x87", b"\x88"

Address = IPv4Address | IPv6Address


@dataclass
class Host:
    mac: str
    port: PortId
    addresses: list[Address] = field(default_factory=list)


class Hosts:
    def __init__(self, network: Network, stored: Iterable[Host], names: Mapping[str, IPv4Address]) -> None:
        """Without names from a topology, hN is the host with Mininet's default address for it."""
        self._network = network
        self._addresses = names
        self._names: dict[Address, str] = {address: name for name, address in names.items()}
        self.by_mac = {host.mac: host for host in stored}
        self._by_address = {address: host for host in self.by_mac.values() for address in host.addresses}
        # For each port, when each of its hosts was last reported, oldest first.
        self._seen: dict[PortId, dict[str, float]] = defaultdict(dict)
        for host in self.by_mac.values():
            self._seen[host.port][host.mac] = 0.0
        self.changed = set(self.by_mac)
        self.forget_unplugged({port.dpid for port in self._seen})

    def learn_from(self, port_id: PortId, frame: bytes, now: float) -> None:
        if len(frame) >= 14 and not frame[6] & 1 and any(frame[6:12]):
            self.learn(port_id, frame[6:12].hex(":"), _claimed_address(frame), now)

    def learn(self, port_id: PortId, mac: str, address: Address | None, now: float) -> None:
        if not self._is_host_port(port_id) or mac == CONTROLLER_MAC or not self._make_room(port_id, mac, now):
            return
        host = self.by_mac.get(mac)
        if host is None:
            host = self.by_mac[mac] = Host(mac, port_id)
            self.changed.add(mac)
            log.debug("host %s is on %s", mac, self._network.port_name(port_id))
        self._seen[host.port].pop(mac, None)
        self._seen[port_id][mac] = now
        if host.port != port_id:
            log.info("host %s moved to %s", self.name(mac), self._network.port_name(port_id))
            host.port = port_id
            self.changed.add(mac)
        if address and self._by_address.get(address) is not host:
            self._give_address(host, address)

    def forget_unplugged(self, touched: Container[int]) -> None:
        for port in [port for port in self._seen if port.dpid in touched and not self._is_host_port(port)]:
            for mac in list(self._seen[port]):
                self._forget(self.by_mac[mac])
            del self._seen[port]

    def identify(self, name: str) -> str | Address:
        """The MAC or IP address that a user means by a host's name, MAC or IP address."""
        if name in self._addresses:
            return self._addresses[name]
        if re.fullmatch(r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}", name.lower()):
            return name.lower().replace("-", ":")
        if not self._addresses and re.fullmatch(r"h[1-9][0-9]{0,3}", name):
            return default_address(int(name[1:]))
        with suppress(ValueError):
            return ip_address(name)
        raise NotFoundError(f"there is no host {name!r}: give a name from the topology, or an IP or MAC address")

    def find(self, identity: str | Address) -> Host | None:
        return self.by_mac.get(identity) if isinstance(identity, str) else self._by_address.get(identity)

    def name(self, mac: str) -> str:
        addresses = self.by_mac[mac].addresses if mac in self.by_mac else []
        for address in addresses:
            number = int(address) - int(default_address(0))
            if address in self._names or (not self._names and 0 < number < 10_000):
                return self._names.get(address, f"h{number}")
        return next((str(address) for address in addresses if address.version == 4), mac)

    def _is_host_port(self, port_id: PortId) -> bool:
        port = self._network.port(port_id)
        return port is not None and port.role is Role.HOST

    def _make_room(self, port_id: PortId, mac: str, now: float) -> bool:
        """A host that finds no room stays unknown, and is still reached by flooding."""
        seen = self._seen[port_id]
        if mac in seen or len(seen) < MAX_HOSTS_PER_PORT:
            return True
        oldest = next(iter(seen))
        if now - seen[oldest] < _SECONDS_UNTIL_EVICTABLE:
            return False
        self._forget(self.by_mac[oldest])
        return True

    def _give_address(self, host: Host, address: Address) -> None:
        if previous := self._by_address.get(address):
            previous.addresses.remove(address)
            self.changed.add(previous.mac)
        if len(host.addresses) == _MAX_ADDRESSES_PER_HOST:
            del self._by_address[host.addresses.pop(0)]
        host.addresses.append(address)
        self._by_address[address] = host
        self.changed.add(host.mac)

    def _forget(self, host: Host) -> None:
        del self.by_mac[host.mac], self._seen[host.port][host.mac]
        for address in host.addresses:
            del self._by_address[address]
        self.changed.add(host.mac)


def group_mac(group: Address) -> str:
    """Where frames for a multicast group are sent (RFC 1112 and RFC 2464)."""
    prefix, bits = (0x01005E000000, 23) if group.version == 4 else (0x333300000000, 32)
    return (prefix | int(group) % (1 << bits)).to_bytes(6).hex(":")


def _claimed_address(frame: bytes) -> Address | None:
    """The sender's own address in ARP and neighbour discovery. Other packets may be routed for others."""
    rest = frame[12:]
    while rest[:2] == _VLAN:
        rest = rest[4:]
    eth_type, packet = rest[:2], rest[2:]
    raw = b""
    if eth_type == _ARP and len(packet) >= 28:
        raw = packet[14:18]
    elif eth_type == _IPV6 and len(packet) >= 64 and packet[6:7] == _ICMPV6:
        raw = {_NEIGHBOUR_SOLICITATION: packet[8:24], _NEIGHBOUR_ADVERTISEMENT: packet[48:64]}.get(packet[40:41], b"")
    return ip_address(raw) if any(raw) else None
