"""Finds the TCP and UDP packets in frames, which may be cut short and may lie about their lengths."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowhelm.learning.kernels import compiled
from switch_models.flows.records import PACKET, TCP, UDP, Records

Bytes = NDArray[np.uint8]

# Where a frame lies in a buffer. A `length` of 0 stands for the one that its IP header implies.
FRAME = np.dtype([("offset", "<i8"), ("captured", "<i8"), ("length", "<i8"), ("time", "<i8"), ("link", "<i8")])

# Link types, as tcpdump.org numbers them.
ETHERNET, _LINUX_SLL, _LINUX_SLL2 = 1, 113, 276
_LOOPBACKS = 0, 108
_RAW_IP = 12, 14, 101, 228, 229
LINK_TYPES = frozenset({ETHERNET, _LINUX_SLL, _LINUX_SLL2, *_LOOPBACKS, *_RAW_IP})

_IPV4, _IPV6 = 0x0800, 0x86DD
_VLAN_TAGS = 0x8100, 0x88A8, 0x9100
_OPTION_HEADERS = 0, 43, 60, 135  # Hop-by-hop, routing, destination and mobility, which share a layout.
_FRAGMENT, _AUTHENTICATION = 44, 51


def parse(content: bytes | bytearray | memoryview, frames: Records) -> Records:
    """The `PACKET`s among `FRAME`s. Later IP fragments have no ports, and are left out."""
    packets = np.empty(len(frames), PACKET)
    # A read-only view, or a bytearray would compile the kernel a second time.
    return packets[: _parse(np.frombuffer(memoryview(content).toreadonly(), np.uint8), frames, packets)]


def parse_frames(contents: Sequence[bytes], times: ArrayLike, lengths: ArrayLike = 0) -> Records:
    """The same for Ethernet frames from a socket. A truncated copy needs no length: its IP header gives it."""
    frames = np.empty(len(contents), FRAME)
    frames["captured"] = captured = np.fromiter(map(len, contents), np.int64, len(contents))
    frames["offset"] = captured.cumsum() - captured
    frames["length"], frames["time"], frames["link"] = lengths, times, ETHERNET
    return parse(b"".join(contents), frames)


@compiled()
def big_endian(data: Bytes, at: int, width: int) -> int:
    value = 0
    for offset in range(width):
        value = value << 8 | int(data[np.uint64(at + offset)])  # Unsigned, to spare the test for a negative index.
    return value


@compiled()
def _find_ip(data: Bytes, at: int, end: int, link: int) -> int:
    """Where the IP header starts, or `end` if the frame has none."""
    if link in _RAW_IP:
        return at
    if link in _LOOPBACKS:
        return at + 4
    if link == ETHERNET:
        type_at, at = at + 12, at + 14
    elif link == _LINUX_SLL:
        type_at, at = at + 14, at + 16
    elif link == _LINUX_SLL2:
        type_at, at = at, at + 20
    else:
        return end
    while at <= end:
        ether_type = big_endian(data, type_at, 2)
        if ether_type not in _VLAN_TAGS:
            return at if ether_type in (_IPV4, _IPV6) else end
        type_at, at = at + 2, at + 4
    return end


@compiled()
def _find_transport(data: Bytes, at: int, end: int, proto: int) -> tuple[int, int]:
    """Steps over extension headers, and returns the place and protocol of what follows."""
    while at + 8 <= end:
        if proto in _OPTION_HEADERS:
            length = 8 * (data[at + 1] + 1)
        elif proto == _AUTHENTICATION:
            length = 4 * (data[at + 1] + 2)
        elif proto == _FRAGMENT and big_endian(data, at + 2, 2) >> 3 == 0:
            length = 8
        else:
            break
        proto, at = data[at], at + length
    return at, proto


@compiled()
def _parse(data: Bytes, frames: Records, packets: Records) -> int:
    count = 0
    for index in range(len(frames)):
        frame, packet = frames[index], packets[count]
        start, key = frame["offset"], packet["key"]
        end = min(start + frame["captured"], len(data))
        ip = _find_ip(data, start, end, frame["link"]) if start >= 0 else end
        if ip + 20 > end:
            continue
        version = data[ip] >> 4
        if version == 4 and data[ip] & 15 >= 5 and big_endian(data, ip + 6, 2) & 0x1FFF == 0:
            at, proto = ip + 4 * (data[ip] & 15), int(data[ip + 9])
            ip_length, packet["ttl"] = big_endian(data, ip + 2, 2), data[ip + 8]
            key[0], key[1], key[2], key[3] = 0, big_endian(data, ip + 12, 4), 0, big_endian(data, ip + 16, 4)
        elif version == 6 and ip + 40 <= end:
            at, proto = _find_transport(data, ip + 40, end, int(data[ip + 6]))
            ip_length, packet["ttl"] = 40 + big_endian(data, ip + 4, 2), data[ip + 7]
            for word in range(4):
                key[word] = big_endian(data, ip + 8 + 8 * word, 8)
        else:
            continue
        if proto not in (TCP, UDP) or at + 4 > end:
            continue
        key[4] = version << 40 | proto << 32 | big_endian(data, at, 4)

        if proto == TCP and at + 16 <= end:
            packet["seq"], packet["ack"] = big_endian(data, at + 4, 4), big_endian(data, at + 8, 4)
            packet["flags"], packet["window"] = data[at + 13], big_endian(data, at + 14, 2)
            payload_at = at + 4 * (data[at + 12] >> 4)
        else:
            packet["seq"] = packet["ack"] = packet["flags"] = packet["window"] = 0
            payload_at = at + (8 if proto == UDP else 20)

        size = frame["length"] or max(ip + ip_length, end) - start
        # Segmentation offload leaves the IP length 0. The frame's length also wins over one that is too long.
        ip_end = min(ip + ip_length, start + size) if ip + ip_length > at else start + size
        packet["size"], packet["payload"] = size, max(ip_end - payload_at, 0)
        packet["time"], packet["frame"] = frame["time"], index
        count += 1
    return count
