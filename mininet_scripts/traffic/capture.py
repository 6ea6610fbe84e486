"""Shows which way packets really go, by listening on the wires."""

import ctypes
import socket
import struct
import threading
from typing import NamedTuple, Self

from mininet_scripts.equipment import upf_namespace
from mininet_scripts.sandbox import in_network_namespace
from mininet_scripts.traffic.streams import drain, make_roomy

_EVERY_PROTOCOL = 3
_SO_ATTACH_FILTER = 26
_TAKE_NOTHING = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # In BPF: return 0.
# For each Ethernet type, where in a frame the protocol number is, and where the TCP or UDP header starts.
_IP_LAYOUTS = {b"\x08\x00": (23, 34), b"\x86\xdd": (20, 54)}


class Seen(NamedTuple):
    interface: str
    source_port: int
    destination_port: int
    payload: bytes


class Capture:
    """Collects the TCP and UDP packets that arrive at the switches' ports, or at a bridge's UPF host."""

    def __init__(self, upf_of: str | None = None) -> None:
        def listen() -> socket.socket:
            return socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_EVERY_PROTOCOL))

        namespace = upf_of and f"/run/netns/{upf_namespace(upf_of)}"
        self._socket = in_network_namespace(namespace, listen) if namespace else listen()
        make_roomy(self._socket)
        self.seen: list[Seen] = []
        self._done = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        # It keeps what it holds, and takes no more. On a slow machine it would otherwise never run empty.
        self._socket.setsockopt(
            socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(_TAKE_NOTHING))
        )
        self._done.set()
        self._reader.join()
        self._collect()
        self._socket.close()

    def to_port(self, port: int) -> list[Seen]:
        return [seen for seen in self.seen if seen.destination_port == port]

    def _read(self) -> None:
        while not self._done.wait(0.5):
            self._collect()

    def _collect(self) -> None:
        for frame, (interface, _, direction, *_) in drain(self._socket):
            # On arrival the kernel has moved the fabric's tag out of the frame.
            if direction == socket.PACKET_OUTGOING or frame[12:14] not in _IP_LAYOUTS:
                continue
            protocol_at, header = _IP_LAYOUTS[frame[12:14]]
            if len(frame) >= header + 8 and frame[protocol_at] in (socket.IPPROTO_TCP, socket.IPPROTO_UDP):
                source, destination = struct.unpack_from("!HH", frame, header)
                self.seen.append(Seen(interface, source, destination, frame[header + 8 :]))
