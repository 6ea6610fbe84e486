"""IGMP and MLD on the wire (RFC 2236, 2710, 3376 and 3810).

Addresses are text as `inet_ntop` writes it, which is also how they come back from a switch.
"""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from ipaddress import ip_address
from typing import NamedTuple

from controller_apps.fabric.hosts import group_mac
from controller_apps.fabric.probes import CONTROLLER_MAC

IGMP, ICMPV6 = 2, 58
MLD_TYPES = MLD_QUERY, _MLD1_REPORT, _MLD1_DONE, _MLD2_REPORT = 130, 131, 132, 143
_IGMP_QUERY, _IGMP1_REPORT, _IGMP2_REPORT, _IGMP2_LEAVE, _IGMP3_REPORT = 0x11, 0x12, 0x16, 0x17, 0x22
_IPV4, _IPV6 = b"\x08\x00", b"\x86\xdd"
_HOP_BY_HOP = 0
_UNREADABLE = LookupError, ValueError, struct.error
# The lowest address wins the election of a querier, and 0.0.0.0 takes no part. So these silence no router.
_IGMP_QUERIER, _MLD_QUERIER = bytes(4), b"\xfe\x80" + bytes(6) + b"\xff" * 8

# Hosts of these versions keep silent when they hear another's report, so all on a port count as one member.
IGMP1_HOSTS, OLDER_HOSTS = "IGMPv1 hosts", "IGMPv2 or MLDv1 hosts"


class RecordType(IntEnum):
    IS_INCLUDE = 1
    IS_EXCLUDE = 2
    TO_INCLUDE = 3
    TO_EXCLUDE = 4
    ALLOW = 5
    BLOCK = 6


class Record(NamedTuple):
    type: RecordType
    group: str
    sources: frozenset[str] = frozenset()


class Report(NamedTuple):
    mac: str
    speaks_for: str  # That MAC address, or one of the kinds of older hosts.
    records: list[Record]

    @property
    def is_current_state(self) -> bool:
        """Whether it could be the answer to a query. Any report of an older host could."""
        return all(record.type in (RecordType.IS_INCLUDE, RecordType.IS_EXCLUDE) for record in self.records)


_OLDER_MESSAGES = {
    (IGMP, _IGMP1_REPORT): (IGMP1_HOSTS, RecordType.IS_EXCLUDE),
    (IGMP, _IGMP2_REPORT): (OLDER_HOSTS, RecordType.IS_EXCLUDE),
    (IGMP, _IGMP2_LEAVE): (OLDER_HOSTS, RecordType.TO_INCLUDE),
    (ICMPV6, _MLD1_REPORT): (OLDER_HOSTS, RecordType.IS_EXCLUDE),
    (ICMPV6, _MLD1_DONE): (OLDER_HOSTS, RecordType.TO_INCLUDE),
}


def as_text(address: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET if len(address) == 4 else socket.AF_INET6, address)


def ip_version(address: str) -> int:
    return 6 if ":" in address else 4


def is_routed(group: bytes) -> bool:
    """Whether it is a group that reaches only its members. Link-local ones reach every host (RFC 4541)."""
    if len(group) == 4:
        return group[0] >> 4 == 0xE and group[:3] != b"\xe0\x00\x00"
    return group[0] == 0xFF and group[1] & 0x0F != 2


def read_stream(frame: bytes) -> tuple[str, str] | None:
    """The source and the group of a data packet."""
    at, size = (26, 4) if frame[12:14] == _IPV4 else (22, 16)
    source, group = frame[at : at + size], frame[at + size : at + 2 * size]
    return (as_text(source), as_text(group)) if len(group) == size and is_routed(group) else None


def read_report(frame: bytes) -> Report | None:
    """None for a query, and for anything that is cut short or damaged. Link-local groups are left out."""
    mac = frame[6:12].hex(":")
    try:
        protocol, message = _unwrap(frame[12:14], frame[14:])
        if (protocol, message[0]) in ((IGMP, _IGMP3_REPORT), (ICMPV6, _MLD2_REPORT)):
            return Report(mac, mac, list(_records(message, 4 if protocol == IGMP else 16)))
        speaks_for, record_type = _OLDER_MESSAGES[protocol, message[0]]
        group = _named_group(protocol, message)
    except _UNREADABLE:
        return None
    return Report(mac, speaks_for, [Record(record_type, as_text(group))] if is_routed(group) else [])


def read_query(frame: bytes) -> str | None:
    """The group that a query asks for, which is all zeros in a general one."""
    with suppress(*_UNREADABLE):
        protocol, message = _unwrap(frame[12:14], frame[14:])
        if (protocol, message[0]) in ((IGMP, _IGMP_QUERY), (ICMPV6, MLD_QUERY)):
            return as_text(_named_group(protocol, message))
    return None


def query_frame(version: int, group: str | None, response_seconds: float, robustness: int, interval: float) -> bytes:
    """An IGMPv3 or MLDv2 query, for one group or for all. Older hosts understand it too."""
    destination = ip_address(group or ("224.0.0.1" if version == 4 else "ff02::1"))
    asked = destination.packed if group else bytes(len(destination.packed))
    rest = asked + struct.pack("!BBH", robustness, _small_float(round(interval)), 0)
    if version == 4:
        message = _with_checksum(struct.pack("!BBH", _IGMP_QUERY, round(response_seconds * 10), 0) + rest, at=2)
        header = struct.pack("!BBHIBBH", 0x46, 0xC0, 24 + len(message), 0, 1, IGMP, 0)
        router_alert = b"\x94\x04\x00\x00"
        packet = _IPV4 + _with_checksum(header + _IGMP_QUERIER + destination.packed + router_alert, at=10) + message
    else:
        addresses = _MLD_QUERIER + destination.packed
        message = struct.pack("!BBHHH", MLD_QUERY, 0, 0, round(response_seconds * 1000), 0) + rest
        message = _with_checksum(message, at=2, also=_pseudo_header(addresses, message))
        router_alert = bytes([ICMPV6, 0, 5, 2, 0, 0, 1, 0])
        header = struct.pack("!IHBB", 6 << 28, len(router_alert + message), _HOP_BY_HOP, 1)
        packet = _IPV6 + header + addresses + router_alert + message
    return (bytes.fromhex((group_mac(destination) + CONTROLLER_MAC).replace(":", "")) + packet).ljust(60, b"\0")


def _unwrap(eth_type: bytes, packet: bytes) -> tuple[int, bytes]:
    """The protocol and the message in an IP packet, without the frame's padding."""
    if eth_type == _IPV4:
        protocol, start, end = packet[9], 4 * (packet[0] & 0x0F), int.from_bytes(packet[2:4])
        message = covered = packet[start:end]
    else:
        protocol, start, end = packet[6], 40, 40 + int.from_bytes(packet[4:6])
        if protocol == _HOP_BY_HOP:
            protocol, start = packet[40], 48 + 8 * packet[41]
        message = packet[start:end]
        covered = _pseudo_header(packet[8:40], message) + message
    if end > len(packet) or _sum(covered) or (eth_type, protocol) not in ((_IPV4, IGMP), (_IPV6, ICMPV6)):
        raise ValueError("damaged")
    return protocol, message


def _named_group(protocol: int, message: bytes) -> bytes:
    return bytes(struct.unpack_from("4x4s" if protocol == IGMP else "8x16s", message)[0])


def _records(message: bytes, size: int) -> Iterator[Record]:
    (count,), at = struct.unpack_from("!H", message, 6), 8
    for _ in range(count):
        record_type, extra_words, source_count, group = struct.unpack_from(f"!BBH{size}s", message, at)
        first = at + 4 + size
        last = first + size * source_count
        at = last + 4 * extra_words
        if at > len(message):
            raise ValueError("cut short")
        if RecordType.IS_INCLUDE <= record_type <= RecordType.BLOCK and is_routed(group):
            sources = frozenset(as_text(message[start : start + size]) for start in range(first, last, size))
            yield Record(RecordType(record_type), as_text(group), sources)


def _pseudo_header(addresses: bytes, message: bytes) -> bytes:
    return addresses + struct.pack("!II", len(message), ICMPV6)


def _sum(data: bytes) -> int:
    """The one's complement sum of 16-bit words, which is 0 where the checksum is right."""
    return int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


def _with_checksum(data: bytes, at: int, also: bytes = b"") -> bytes:
    return data[:at] + (-_sum(also + data) % 0xFFFF).to_bytes(2) + data[at + 2 :]


def _small_float(value: int) -> int:
    """From 128 on, a one-byte code has an exponent of three bits and a mantissa of four."""
    exponent = value.bit_length() - 8
    return value if exponent < 0 else 0x80 | exponent << 4 | value >> exponent + 3 & 0x0F
