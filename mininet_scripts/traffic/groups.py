"""Multicast between Mininet hosts: a source, members that join with ordinary sockets, and taps on their cables."""

import socket
import struct
import time
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from ipaddress import ip_address
from typing import Any

from mininet_scripts.emulation import ipv6_address
from mininet_scripts.system import wait_until
from mininet_scripts.traffic.streams import (
    Arrival,
    Numbered,
    drain_stamped,
    family_of,
    open_socket,
    read_arrivals,
    stamp_arrivals,
)

# Linux's numbers for the requests of RFC 3678, which are the same for IPv4 and IPv6.
_JOIN, _BLOCK_SOURCE, _LEAVE, _JOIN_SOURCE = 42, 43, 45, 46
_INTERFACE_INDEX = 0  # The route to the group chooses.
_GROUPS_PER_SOCKET = 20
_EVERY_PROTOCOL = 3
_OVERTAKING_SECONDS = 0.15  # No packet falls this far behind a later one.
_STALL_SECONDS = 1.0


def address_for(host: Any, group: str) -> str:
    """The address from which a host sends to a group."""
    return ipv6_address(host) if ":" in group else str(host.IP())


class Feed(Numbered):
    """Numbered packets to a group. Its receivers are those of `receiver`."""

    def __init__(self, source: Any, group: str, per_second: float = 1000, port: int | None = None) -> None:
        super().__init__(source, group, per_second, 64, port)
        self.source, self.group, self.per_second = source, group, per_second

    def receiver(self, host: Any) -> "Receiver":
        """Its socket is closed when the feed ends."""
        return self._sockets.enter_context(Receiver(host, self.group, self.port))

    def wait_for_stragglers(self, receivers: Collection["Receiver"]) -> None:
        """Waits until packets sent well after this call have arrived, so that earlier ones are there or lost."""
        later = time.time() + _OVERTAKING_SECONDS
        time.sleep(_OVERTAKING_SECONDS)
        wait_until(lambda: all(receiver.has_packet_sent_after(later) for receiver in receivers), _STALL_SECONDS)

    def _receive(self) -> None:
        """Each receiver's socket holds all that it gets."""


class Receiver(AbstractContextManager["Receiver"]):
    def __init__(self, host: Any, group: str, port: int) -> None:
        self.host, self._group = host, group
        self._socket = open_socket(host, family_of(group), port=port)
        self._arrivals: list[Arrival] = []
        stamp_arrivals(self._socket)

    def __exit__(self, *_: object) -> None:
        self.arrivals()
        self._socket.close()

    def join(self, only: Any = None, without: Any = None) -> "Receiver":
        """For all sources, for one host only, or for all but one."""
        _request(self._socket, _JOIN_SOURCE if only else _JOIN, self._group, only)
        if without:
            _request(self._socket, _BLOCK_SOURCE, self._group, without)
        return self

    def leave(self) -> None:
        _request(self._socket, _LEAVE, self._group)

    def arrivals(self) -> list[Arrival]:
        if self._socket.fileno() >= 0:
            self._arrivals += read_arrivals(self._socket)
        return self._arrivals

    def has_packet_sent_after(self, when: float) -> bool:
        return any(arrival.sent > when for arrival in self.arrivals()[-1:])

    def faults(self, numbers: range) -> tuple[int, int]:
        """How many of these packets it missed, and how many it got once too often."""
        got = [arrival.number for arrival in self.arrivals() if arrival.number in numbers]
        return len(numbers) - len(set(got)), len(got) - len(set(got))


class Tap(AbstractContextManager["Tap"]):
    """Sees what a host's kernel would hide: when its reports leave, and a group's packets that it did not ask for."""

    def __init__(self, host: Any, group: str) -> None:
        self._group = ip_address(group).packed
        self._socket = open_socket(host, socket.AF_PACKET, socket.SOCK_DGRAM)
        self._socket.bind((host.defaultIntf().name, _EVERY_PROTOCOL))
        stamp_arrivals(self._socket)
        self._reports: list[float] = []
        self._packets: list[float] = []

    def __exit__(self, *_: object) -> None:
        self._read()
        self._socket.close()

    @property
    def packets(self) -> list[float]:
        """When each has arrived so far."""
        self._read()
        return self._packets

    def first_report(self, since: float) -> float | None:
        self._read()
        return min((when for when in self._reports if when >= since), default=None)

    def _read(self) -> None:
        if self._socket.fileno() < 0:
            return
        protocol_at, destination_at = (9, 16) if len(self._group) == 4 else (6, 24)
        for packet, (_, eth_type, direction, *_), when in drain_stamped(self._socket):
            if eth_type not in (0x0800, 0x86DD) or self._group not in packet:
                continue
            if packet[protocol_at] == socket.IPPROTO_UDP:
                if direction != socket.PACKET_OUTGOING and packet.startswith(self._group, destination_at):
                    self._packets.append(when)
            elif direction == socket.PACKET_OUTGOING:
                self._reports.append(when)


def join_all(stack: ExitStack, host: Any, groups: Iterable[str]) -> None:
    """IPv4 groups, on as many sockets as Linux needs for them. Any socket of the host gets their packets."""
    for number, group in enumerate(groups):
        if number % _GROUPS_PER_SOCKET == 0:
            holder = stack.enter_context(open_socket(host))
        _request(holder, _JOIN, group)


def send_to_each(senders: Iterable[tuple[socket.socket, str]], port: int, spacing: float) -> None:
    """One datagram from each socket to its group, with the group's address in it."""
    for sender, group in senders:
        with suppress(BlockingIOError):
            sender.sendto(group.encode(), socket.MSG_DONTWAIT, (group, port))
        time.sleep(spacing)


def speak_older_versions(host: Any, older: bool = True) -> None:
    """IGMPv2 and MLDv1."""
    interface = host.defaultIntf()
    igmp, mld = (2, 1) if older else (0, 0)
    host.cmd(f"echo {igmp} > /proc/sys/net/ipv4/conf/{interface}/force_igmp_version")
    host.cmd(f"echo {mld} > /proc/sys/net/ipv6/conf/{interface}/force_mld_version")


def _request(member: socket.socket, request: int, group: str, source: Any = None) -> None:
    addresses = [group, address_for(source, group)] if source else [group]
    level, offset = (socket.IPPROTO_IPV6, 8) if ":" in group else (socket.IPPROTO_IP, 4)
    family = struct.pack("H", family_of(group)).ljust(offset, b"\0")
    storages = b"".join((family + ip_address(address).packed).ljust(128, b"\0") for address in addresses)
    member.setsockopt(level, request, struct.pack("I0L", _INTERFACE_INDEX) + storages)
