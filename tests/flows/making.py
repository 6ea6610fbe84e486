"""Frames and capture files made to order. `python -m tests.flows.making` writes the example capture."""

import gzip
import ipaddress
import random
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from switch_models.flows.packets import parse_frames
from switch_models.flows.records import ACK, FIN, PSH, SECOND, SYN, TCP

EXAMPLE = Path(__file__).parents[2] / "examples/traffic.pcap.gz"
EPOCH = 1_700_000_000


class Frame(NamedTuple):
    time: int
    content: bytes  # Only the headers.
    length: int


def frame(at=0.0, sport=40000, dport=80, payload=0, *, src="10.0.0.1", dst="10.0.0.2", proto=TCP, flags=ACK, **more):
    """`tags` are VLAN types, `extensions` pairs of a type and the bytes after its first, `fragment` IPv4's field."""
    transport = struct.pack("!HH", sport, dport)
    if proto == TCP:
        transport += struct.pack("!IIBBH4x", more.get("seq", 0), more.get("ack", 0), 5 << 4, flags, 8192)
    else:
        transport += struct.pack("!H2x", (8 + payload) % 2**16)
    addresses = ipaddress.ip_address(src).packed + ipaddress.ip_address(dst).packed
    if ":" in src:
        for kind, rest in reversed(more.get("extensions", [])):
            transport, proto = bytes([proto]) + rest + transport, kind
        ip = struct.pack("!HIHBB", 0x86DD, 6 << 28, more.get("ip_length", len(transport) + payload), proto, 64)
    else:
        options = more.get("options", b"")
        length = more.get("ip_length", 20 + len(options) + len(transport) + payload)
        ip = struct.pack("!HBxH2xHBB2x", 0x0800, 0x45 + len(options) // 4, length, more.get("fragment", 0), 64, proto)
        addresses += options
    tags = b"".join(struct.pack("!HH", kind, 7) for kind in more.get("tags", []))
    content = bytes(12) + tags + ip + addresses + transport
    return Frame(EPOCH * SECOND + round(at * 10**6) * 1000, content, len(content) + payload)


def packets_of(frames):
    times, contents, lengths = zip(*frames, strict=True)
    return parse_frames(contents, np.array(times), np.array(lengths))


def pcap(frames, order="<", nanoseconds=False, link=1):
    parts = [struct.pack(f"{order}IHH8xII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 262144, link)]
    for time, content, length in frames:
        fraction = time % SECOND // (1 if nanoseconds else 1000)
        parts += [struct.pack(f"{order}IIII", time // SECOND, fraction, len(content), length), content]
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    return struct.pack(f"{order}II{len(body)}sI", kind, len(body) + 12, body, len(body) + 12)


def pcapng(frames, order="<", resolution=6, offset=0, links=(1,), old_blocks=False):
    """The frames take turns among the links."""
    options = struct.pack(f"{order}HHB3xHHq4x", 9, 1, resolution, 14, 8, offset)
    parts = [block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)]
    parts += [block(1, struct.pack(f"{order}H6x", link) + options, order) for link in links]
    parts.append(block(4, b"names, to be skipped", order))
    per_second = 2 ** (resolution - 128) if resolution >= 128 else 10**resolution
    for number, (time, content, length) in enumerate(frames):
        ticks = -((offset * SECOND - time) * per_second // SECOND)
        layout = f"{order}{'H2x' if old_blocks else 'I'}IIII"
        header = struct.pack(layout, number % len(links), *divmod(ticks, 2**32), len(content), length)
        parts.append(block(2 if old_blocks else 6, header + content, order))
    return b"".join(parts)


def traffic(connections=90, seed=1):
    """Short web replies, and downloads from a second server that begin in just the same way."""
    chance, frames = random.Random(seed), []
    for number in range(connections):
        server, full_packets = ("10.0.0.3", chance.randint(8, 11)) if number % 3 == 0 else ("10.0.0.2", 3)
        port, client = (8080 if server == "10.0.0.3" else 80), f"10.0.1.{chance.randint(1, 4)}"
        steps = [(0, SYN | ACK), (0, ACK), *[(1460, ACK)] * full_packets, (chance.randint(1, 900), FIN | PSH | ACK)]
        for step, (payload, flags) in enumerate(steps):
            at = number / 2 + step / 8
            frames.append(frame(at, port, 40000 + number, payload, src=server, dst=client, flags=flags))
    return sorted(frames)


if __name__ == "__main__":
    EXAMPLE.write_bytes(gzip.compress(pcap(traffic()), mtime=0))
