"""A TCP proxy that paces what it passes on, for programs that cannot be changed."""

import asyncio
import resource
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from controller_apps.rate_control.policies import MakePolicy
from controller_apps.rate_control.shim import Pacing, pace
from controller_apps.rate_control.transport import tcp
from controller_apps.rate_control.transport.addresses import PATIENCE_SECONDS, Endpoint, cause
from controller_apps.rate_control.transport.control import log
from controller_apps.rate_control.transport.hints import is_loopback
from flowhelm.core.errors import InputError

_CHUNK_BYTES = 2**17
_SECONDS_TO_FLUSH = 2
_SECONDS_UNTIL_DEAD = 300  # An idle session should outlast a short outage.


class Proxy:
    def __init__(self, target: Endpoint, policy: MakePolicy, use_hints: bool = True) -> None:
        self._target, self._addresses = target, target.resolve()
        self._policy, self._use_hints = policy, use_hints

    def refuse_loop(self, listener: socket.socket) -> None:
        host, port, *_ = listener.getsockname()
        for _, address in self._addresses:
            if address[1] == port and (address[0] == host or (host in ("0.0.0.0", "::") and is_loopback(address))):
                raise InputError(f"the proxy would pass connections on to itself, at {self._target}")

    async def serve(self, listener: socket.socket) -> None:
        """Until it is cancelled, which resets the connections that are open."""
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        listener.setblocking(False)
        async with asyncio.TaskGroup() as connections:
            while True:
                try:
                    client, address = await asyncio.get_running_loop().sock_accept(listener)
                except OSError as error:
                    log.warning("cannot accept a connection: %s", cause(error))
                    await asyncio.sleep(0.5)
                else:
                    connections.create_task(self._serve(client, is_loopback(address)))

    async def _serve(self, client: socket.socket, is_local: bool) -> None:
        with client, ExitStack() as stack:
            tcp.reset_on_close(client)
            try:
                server = stack.enter_context(await self._connect())
                tcp.reset_on_close(server)
                paced = {}
                for end in (server,) if is_local else (server, client):
                    try:
                        paced[end] = stack.enter_context(pace(end, self._policy, self._use_hints))
                    except Exception as error:  # Such as a policy that cannot be made, or a peer that has left.
                        log.warning("a connection goes on unpaced: %s", error)
                await _Relay((client, server), paced).run()
            except OSError as error:
                log.warning("%s", self._target.unreachable(error))

    async def _connect(self) -> socket.socket:
        for family, address in self._addresses:
            with ExitStack() as stack:
                server = stack.enter_context(socket.socket(family))
                server.setblocking(False)
                try:
                    await asyncio.wait_for(asyncio.get_running_loop().sock_connect(server, address), PATIENCE_SECONDS)
                except OSError as error:
                    failure = error
                else:
                    stack.pop_all()
                    return server
        raise failure


class _Relay:
    """Passes on the bytes of both directions, and then how each ended: with a half-close, or with a reset."""

    def __init__(self, ends: tuple[socket.socket, socket.socket], paced: Mapping[socket.socket, Pacing]) -> None:
        self._ends, self._paced = ends, paced
        self._half_closed: set[socket.socket] = set()
        self._is_broken = False

    async def run(self) -> None:
        for end in self._ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            tcp.keep_alive(end, _SECONDS_UNTIL_DEAD)
        try:
            async with asyncio.TaskGroup() as directions:
                directions.create_task(self._pass_on(*self._ends))
                directions.create_task(self._pass_on(*self._ends[::-1]))
        except* OSError:
            self._is_broken = True
        for end in self._ends:
            tcp.reset_on_close(end, self._is_broken)

    async def _pass_on(self, source: socket.socket, sink: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            while chunk := await loop.sock_recv(source, _CHUNK_BYTES):
                try:
                    await self._send(sink, chunk)
                except OSError:
                    self._is_broken = True
                    return  # The other direction still delivers what that end sent before it left.
                await asyncio.sleep(0)  # Neither call yields while its socket is ready.
            # A write may have taken the reset's error, and then the read ends as if all were well.
            if source not in self._half_closed and tcp.read_info(source).state == tcp.CLOSED:
                raise ConnectionResetError
        except OSError:
            await _flush(sink)
            raise
        self._half_closed.add(sink)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    async def _send(self, sink: socket.socket, chunk: bytes) -> None:
        for piece in self._paced[sink].throttle.pieces(chunk) if sink in self._paced else [memoryview(chunk)]:
            try:
                sent = sink.send(piece, socket.MSG_EOR)
            except BlockingIOError:
                sent = 0
            if sent < len(piece):  # asyncio takes no flags, so this piece may join the next.
                await asyncio.get_running_loop().sock_sendall(sink, piece[sent:])


async def _flush(end: socket.socket) -> None:
    """A reset would drop what is still in the socket, such as the answer that says why."""
    for _ in range(_SECONDS_TO_FLUSH * 100):
        info = tcp.read_info(end)
        if info.state == tcp.CLOSED or not (info.unsent_bytes or info.unacked):
            return
        await asyncio.sleep(0.01)
