"""Predicts the port that Open vSwitch's `bundle(symmetric_l3l4+udp, hrw)` action picks for a flow.

Its portable build hashes with MurmurHash3's steps, over words in the machine's byte order.
"""

import struct
from collections.abc import Callable, Mapping
from ipaddress import ip_address
from socket import htons

from switch_models.entries import Spread

_MASK = 2**32 - 1


def choose_port(spread: Spread, packet: Mapping[str, int | str], is_live: Callable[[int], bool]) -> int | None:
    """For an IPv4 or IPv6 packet. None when no port is live."""
    flow = _finish(_mix(spread.basis, *_flow_words(packet)) ^ spread.basis)
    weights = {port: _finish(_mix(index, 0, flow) ^ 8) for index, port in enumerate(spread.ports) if is_live(port)}
    return max(weights, key=weights.__getitem__, default=None)


def _flow_words(packet: Mapping[str, int | str]) -> list[int]:
    family = "ipv6" if "ipv6_src" in packet else "ipv4"
    source, destination = (ip_address(packet.get(f"{family}_{end}", 0)) for end in ("src", "dst"))
    addresses = (int(source) ^ int(destination)).to_bytes(len(source.packed))
    words = [word for (word,) in struct.iter_unpack("=I", addresses)]
    words.append(int(packet.get("ip_proto", 0)))
    for protocol in ("tcp", "udp"):
        if f"{protocol}_src" in packet:
            words.append(htons(int(packet[f"{protocol}_src"]) ^ int(packet[f"{protocol}_dst"])))
    return words


def _mix(state: int, *words: int) -> int:
    for word in words:
        state ^= _rotate(word * 0xCC9E2D51 & _MASK, 15) * 0x1B873593 & _MASK
        state = (_rotate(state, 13) * 5 + 0xE6546B64) & _MASK
    return state


def _finish(state: int) -> int:
    state = (state ^ state >> 16) * 0x85EBCA6B & _MASK
    state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK
    return state ^ state >> 16


def _rotate(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & _MASK
