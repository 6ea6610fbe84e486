"""Carries connections to Unix sockets in the guest over its one serial line, since it has no network device."""

import asyncio
import os
import struct
from collections import deque
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from flowhelm.core.sockets import unix_address

# The guest stops reading its line for good once 4 KB wait there, so each frame is confirmed before the next is sent.
_CHUNK_BYTES = 3072
_HEADER = struct.Struct("!BII")
_OPEN, _DATA, _ACK, _RECEIPT = range(4)


def write_frame(writer: asyncio.StreamWriter, kind: int, number: int, payload: bytes = b"") -> None:
    writer.write(_HEADER.pack(kind, number, len(payload)) + payload)


async def read_frame(reader: asyncio.StreamReader) -> tuple[int, int, bytes] | None:
    """None once the other end has gone."""
    with suppress(asyncio.IncompleteReadError, OSError):
        kind, number, length = _HEADER.unpack(await reader.readexactly(_HEADER.size))
        return kind, number, await reader.readexactly(length)
    return None


class Tunnel:
    """Either end of the line. A connection has one chunk under way, so that a slow reader holds up no other."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._unconfirmed: deque[tuple[int, int, bytes]] = deque()  # Only the first of these is on the line.
        self._numbers = count()
        self._inboxes: dict[int, dict[int, asyncio.Queue[bytes]]] = {}

    async def forward(self, here: Path, there: Path) -> None:
        """From now on, a connection to the socket `here` reaches the other end's socket `there`."""

        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            number = next(self._numbers)
            self._expect(number)
            self._send(_OPEN, number, bytes(there))
            await self._carry(number, reader, writer)

        with unix_address(here) as address:
            await asyncio.start_unix_server(accept, address)

    async def run(self) -> None:
        """Returns when the line closes."""
        connections = set()  # The loop keeps only weak references to its tasks.
        while frame := await read_frame(self._reader):
            kind, number, payload = frame
            if kind == _RECEIPT:
                self._unconfirmed.popleft()
                if self._unconfirmed:
                    write_frame(self._writer, *self._unconfirmed[0])
                continue
            write_frame(self._writer, _RECEIPT, 0)
            if kind == _OPEN:
                self._expect(number)
                connections.add(task := asyncio.create_task(self._connect(number, Path(os.fsdecode(payload)))))
                task.add_done_callback(connections.discard)
            else:
                self._inboxes[number][kind].put_nowait(payload)

    def _send(self, kind: int, number: int, payload: bytes = b"") -> None:
        self._unconfirmed.append((kind, number, payload))
        if len(self._unconfirmed) == 1:
            write_frame(self._writer, kind, number, payload)

    def _expect(self, number: int) -> None:
        self._inboxes[number] = {_DATA: asyncio.Queue(), _ACK: asyncio.Queue()}

    async def _connect(self, number: int, path: Path) -> None:
        try:
            with unix_address(path) as address:
                streams = await asyncio.open_unix_connection(address)
        except OSError:
            self._send(_DATA, number)
            while await self._inboxes[number][_DATA].get():
                self._send(_ACK, number)
            del self._inboxes[number]
        else:
            await self._carry(number, *streams)

    async def _carry(self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """An empty chunk ends one direction."""
        inbox = self._inboxes[number]

        async def outward() -> None:
            with suppress(OSError):
                while chunk := await reader.read(_CHUNK_BYTES):
                    self._send(_DATA, number, chunk)
                    await inbox[_ACK].get()
            self._send(_DATA, number)

        async def inward() -> None:
            while chunk := await inbox[_DATA].get():
                with suppress(OSError):
                    if not writer.is_closing():
                        writer.write(chunk)
                        await writer.drain()
                self._send(_ACK, number)
            with suppress(OSError):
                writer.write_eof()

        with closing(writer):
            await asyncio.gather(outward(), inward())
        del self._inboxes[number]
