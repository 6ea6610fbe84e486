"""The headers around a host's report, and those that carry the answer back to it."""

import struct
from ipaddress import ip_address
from typing import NamedTuple, Self

from controller_apps.fabric.hosts import Address
from controller_apps.rate_control.messages import PORT, Ports
from switch_models.datapath import Packet

_IPV4, _IPV6, _UDP = 0x0800, 0x86DD, 17
_ETHERNET = struct.Struct("!6s6sH")
_HEADERS = {_IPV4: struct.Struct("!B5xHxB2x4s4s"), _IPV6: struct.Struct("!6xBx16s16s")}
_UDP_HEADER = struct.Struct("!HHHH")
_FRAGMENT_BITS = 0x3FFF


class Envelope(NamedTuple):
    """A report has the addresses of the flows that it speaks for."""

    source_mac: str
    next_hop_mac: str
    source: Address
    destination: Address
    reply_port: int

    @classmethod
    def open(cls, frame: bytes) -> tuple[Self, bytes] | None:
        """With the datagram inside. None unless that is whole, and behind a plain IP header."""
        try:
            next_hop, sender, eth_type = _ETHERNET.unpack_from(frame)
            *fields, protocol, source, destination = _HEADERS[eth_type].unpack_from(frame, _ETHERNET.size)
            start = _ETHERNET.size + _HEADERS[eth_type].size
            reply_port, _, length, _ = _UDP_HEADER.unpack_from(frame, start)
        except (struct.error, KeyError):
            return None
        is_plain = eth_type == _IPV6 or (fields[0] == 0x45 and not fields[1] & _FRAGMENT_BITS)
        if not is_plain or protocol != _UDP or start + length > len(frame):
            return None
        envelope = cls(sender.hex(":"), next_hop.hex(":"), ip_address(source), ip_address(destination), reply_port)
        return envelope, frame[start + _UDP_HEADER.size : start + length]

    def reply(self, datagram: bytes) -> bytes:
        """A frame that seems to come from the peer, so that it passes the host's firewall as an answer."""
        addresses, length = self.destination.packed + self.source.packed, _UDP_HEADER.size + len(datagram)
        covered = addresses + struct.pack("!HHHHH", _UDP, length, PORT, self.reply_port, length) + datagram
        udp = _UDP_HEADER.pack(PORT, self.reply_port, length, _checksum(covered) or 0xFFFF) + datagram
        if self.source.version == 4:
            header = struct.pack("!BBHIBB", 0x45, 0, 20 + length, 0, 64, _UDP)
            header += _checksum(header + addresses).to_bytes(2)
        else:
            header = struct.pack("!IHBB", 6 << 28, length, _UDP, 64)
        macs = bytes.fromhex((self.source_mac + self.next_hop_mac).replace(":", ""))
        return macs + self._eth_type.to_bytes(2) + header + addresses + udp

    def packet(self, ports: Ports) -> Packet:
        """One of a flow's own, to follow through the tables."""
        ip, transport = f"ipv{self.source.version}", "udp" if ports.protocol == _UDP else "tcp"
        return {
            "eth_src": self.source_mac,
            "eth_dst": self.next_hop_mac,
            "eth_type": self._eth_type,
            f"{ip}_src": str(self.source),
            f"{ip}_dst": str(self.destination),
            "ip_proto": ports.protocol,
            f"{transport}_src": ports.source,
            f"{transport}_dst": ports.destination,
        }

    @property
    def _eth_type(self) -> int:
        return _IPV4 if self.source.version == 4 else _IPV6


def _checksum(data: bytes) -> int:
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF
