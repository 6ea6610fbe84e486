"""Frames as hosts send them, built by scapy, which shares no code with the parser."""

from functools import cache
from ipaddress import ip_address

from scapy.layers.igmp import IGMP, IGMPv3_MR, IGMPv3_MR_Group
from scapy.layers.inet import IP, UDP, IPOption_Router_Alert
from scapy.layers.inet6 import (
    ICMPv6MLDMultAddrRec,
    ICMPv6MLDone,
    ICMPv6MLReport,
    ICMPv6MLReport2,
    IPv6,
    IPv6ExtHdrHopByHop,
    RouterAlert,
)
from scapy.layers.l2 import Ether

from controller_apps.fabric.hosts import group_mac
from tests.logic.world import mac

IS_INCLUDE, IS_EXCLUDE, TO_INCLUDE, TO_EXCLUDE, ALLOW, BLOCK = range(1, 7)


def address_of(host, group):
    return f"fd00::{host:x}" if ":" in group else f"10.0.0.{host}"


@cache
def report(host, *records):
    """IGMPv3 or MLDv2. A record is its type, a group, and any sources."""
    if ":" in records[0][1]:
        listed = [ICMPv6MLDMultAddrRec(rtype=kind, dst=group, sources=sources) for kind, group, *sources in records]
        return _signalling(host, "ff02::16", ICMPv6MLReport2(records=listed))
    listed = [IGMPv3_MR_Group(rtype=kind, maddr=group, srcaddrs=sources) for kind, group, *sources in records]
    return _signalling(host, "224.0.0.22", IGMPv3_MR(records=listed))


def older_report(host, group, igmp_type=0x16):
    message = ICMPv6MLReport(mladdr=group) if ":" in group else IGMP(type=igmp_type, gaddr=group)
    return _signalling(host, group, message)


def older_leave(host, group):
    if ":" in group:
        return _signalling(host, "ff02::2", ICMPv6MLDone(mladdr=group))
    return _signalling(host, "224.0.0.2", IGMP(type=0x17, gaddr=group))


@cache
def datagram(host, group):
    header = (IPv6 if ":" in group else IP)(src=address_of(host, group), dst=group)
    return bytes(_ethernet(host, group) / header / UDP(sport=5000, dport=5000))


@cache
def fields(frame):
    """What a switch matches on."""
    packet = Ether(frame)
    found = {"eth_src": packet.src, "eth_dst": packet.dst, "eth_type": packet.type}
    if IP in packet:
        return found | {"ipv4_src": packet[IP].src, "ipv4_dst": packet[IP].dst, "ip_proto": packet[IP].proto}
    kind = {"ip_proto": 17} if UDP in packet else {"ip_proto": 58, "icmpv6_type": frame[62]}
    return found | {"ipv6_src": packet[IPv6].src, "ipv6_dst": packet[IPv6].dst} | kind


def _signalling(host, destination, message):
    if ":" in destination:
        header = IPv6(src=f"fe80::{host:x}", dst=destination, hlim=1) / IPv6ExtHdrHopByHop(options=[RouterAlert()])
    else:
        header = IP(src=address_of(host, destination), dst=destination, ttl=1, options=[IPOption_Router_Alert()])
    return bytes(_ethernet(host, destination) / header / message).ljust(60, b"\xaa")


def _ethernet(host, group):
    return Ether(src=mac(host), dst=group_mac(ip_address(group)))
