"""Frames that make a silent host speak. They come from no address, so they teach the host nothing."""

from ipaddress import IPv4Address, IPv6Address

from os_ken.lib.packet import arp, ethernet, icmpv6, ipv6, packet


def solicitation(source_mac: str, target: IPv4Address | IPv6Address) -> bytes:
    """An ARP probe (RFC 5227), or the neighbour solicitation of duplicate address detection (RFC 4862)."""
    if isinstance(target, IPv4Address):
        layers = [
            ethernet.ethernet("ff:ff:ff:ff:ff:ff", source_mac, 0x0806),
            arp.arp_ip(arp.ARP_REQUEST, source_mac, "0.0.0.0", "00:00:00:00:00:00", str(target)),
        ]
    else:
        group = IPv6Address("ff02::1:ff00:0") + int.from_bytes(target.packed[-3:])
        layers = [
            ethernet.ethernet(f"33:33:{group.packed[-4:].hex(':')}", source_mac, 0x86DD),
            ipv6.ipv6(src="::", dst=str(group), nxt=58, hop_limit=255),
            icmpv6.icmpv6(icmpv6.ND_NEIGHBOR_SOLICIT, data=icmpv6.nd_neighbor(dst=str(target))),
        ]
    frame = packet.Packet(protocols=layers)
    frame.serialize()
    return bytes(frame.data)
