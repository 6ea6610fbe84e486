"""Writes what passes one interface to a pcap file, as tcpdump would."""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mininet_scripts.traffic.streams import make_roomy

_EVERY_PROTOCOL, _SO_TIMESTAMPNS = 3, 35
_SNAP_BYTES = 256
_NANOSECOND_ETHERNET_PCAP = struct.pack("=IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, _SNAP_BYTES, 1)


@contextmanager
def capturing(interface: str, path: Path) -> Iterator[None]:
    """The kernel stamps and holds the frames, some 50,000 of them, until the block ends."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK) as tap:
        make_roomy(tap)
        tap.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        tap.bind((interface, _EVERY_PROTOCOL))
        yield
        frame = bytearray(_SNAP_BYTES)
        with path.open("wb") as file, suppress(BlockingIOError):
            file.write(_NANOSECOND_ETHERNET_PCAP)
            while True:
                length, ((_, _, stamp),), _, _ = tap.recvmsg_into([frame], 64, socket.MSG_TRUNC)
                file.write(struct.pack("=4I", *struct.unpack("ll", stamp), min(length, _SNAP_BYTES), length))
                file.write(frame[:length])
