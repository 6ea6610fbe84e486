"""The agent's port on a bridge. The kernel puts copies in a ring, where they are read with no system call each."""

import mmap
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from switch_models.agent.messages import COPY_BYTES
from switch_models.flows.packets import ETHERNET, FRAME, parse
from switch_models.flows.records import SECOND, Records
from switch_models.pipeline import AGENT_ETH_TYPE

# From <linux/if_packet.h>.
_SOL_PACKET, _RX_RING, _STATISTICS, _VERSION, _IGNORE_OUTGOING = 263, 5, 6, 10, 23
_TPACKET_V2, _EVERY_PROTOCOL = 1, 3
_IS_FILLED, _HAD_VLAN_TAG = 1, 16
_CELL = np.dtype(
    {
        "names": ["status", "length", "captured", "offset", "seconds", "nanoseconds"],
        "formats": ["u4", "u4", "u4", "u2", "u4", "u4"],
        "offsets": [0, 4, 8, 12, 16, 20],
        "itemsize": 256,
    }
)
_CELLS = 2**14
_BATCH = 2**10
_BLOCK_BYTES = 2**16
_TAG_BYTES = 4
_MAC_BYTES = np.arange(6)


class Arrivals(NamedTuple):
    packets: Records
    macs: Records  # Of each packet's destination.
    messages: list[bytes]


class AgentPort:
    def __init__(self, interface: str) -> None:
        self.mtu = int(Path(f"/sys/class/net/{interface}/mtu").read_text())
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
        size = _CELLS * _CELL.itemsize
        self.socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V2)
        self.socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        self.socket.setsockopt(
            _SOL_PACKET, _RX_RING, struct.pack("4I", _BLOCK_BYTES, size // _BLOCK_BYTES, _CELL.itemsize, _CELLS)
        )
        self._bytes = np.frombuffer(mmap.mmap(self.socket.fileno(), size), np.uint8)
        self._cells = self._bytes.view(_CELL)
        self._next, self._lost = 0, 0
        self.is_behind = False  # The last batch was full.
        self.socket.bind((interface, _EVERY_PROTOCOL))

    def receive(self) -> Arrivals:
        """A batch of what has come. Raises if the port is gone or down."""
        cells = self._cells[self._next : self._next + _BATCH]
        is_filled = cells["status"] & _IS_FILLED
        cells = cells if is_filled.all() else cells[: is_filled.argmin()]
        self.is_behind = len(cells) == _BATCH
        if not len(cells) and (error := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
            raise OSError(error, "its agent port went down")
        frames = np.zeros(len(cells), FRAME)
        frames["offset"] = starts = (self._next + np.arange(len(cells))) * _CELL.itemsize + cells["offset"]
        frames["time"] = cells["seconds"] * np.int64(SECOND) + cells["nanoseconds"]
        frames["captured"], frames["link"] = cells["captured"], ETHERNET
        # A copy that was not cut has its own length. The kernel datapath does not check the IP header's.
        frames["length"] = np.where(cells["length"] < COPY_BYTES - _TAG_BYTES, cells["length"], 0)
        packets = parse(self._bytes.data, frames)
        copied = packets["frame"]
        # The kernel has taken a host's own tag out of the frame.
        packets["size"] += (cells["status"][copied] & _HAD_VLAN_TAG) // _HAD_VLAN_TAG * _TAG_BYTES
        macs = self._bytes[starts[copied, None] + _MAC_BYTES].view("V6")[:, 0]
        messages = self._messages(np.delete(frames, copied)) if len(packets) < len(frames) else []
        cells["status"] = 0
        self._next = (self._next + len(cells)) % _CELLS
        return Arrivals(packets, macs, messages)

    def send(self, frame: bytes) -> None:
        with suppress(BlockingIOError):  # The controller sees the gap.
            self.socket.send(frame)

    def count_lost(self) -> int:
        """How many frames have found the ring full."""
        self._lost += int(struct.unpack("2I", self.socket.getsockopt(_SOL_PACKET, _STATISTICS, 8))[1])
        return self._lost

    def _messages(self, frames: Records) -> list[bytes]:
        """No host can send one: the switch copies only IP."""
        contents = (self._bytes[at : at + size].tobytes() for at, size in frames[["offset", "captured"]].tolist())
        return [content for content in contents if content[12:14] == AGENT_ETH_TYPE.to_bytes(2)]
