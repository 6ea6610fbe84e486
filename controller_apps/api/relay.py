"""Joins a TCP port to the API's Unix socket. A testbed's loopback is its own, which no browser can reach."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing, suppress


def relay(listener: socket.socket, connect: Callable[[], socket.socket]) -> None:
    async def join(from_browser: asyncio.StreamReader, to_browser: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError), closing(to_browser):
            from_api, to_api = await asyncio.open_unix_connection(sock=connect())
            with closing(to_api):
                await asyncio.gather(_copy(from_browser, to_api), _copy(from_api, to_browser))

    async def serve() -> None:
        await (await asyncio.start_server(join, sock=listener)).serve_forever()

    asyncio.run(serve())


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while data := await source.read(2**16):
        sink.write(data)
        await sink.drain()
    sink.write_eof()
