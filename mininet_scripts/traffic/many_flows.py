"""Many flows at once between Mininet hosts, with one thread for each kind, so that the switches keep the CPU."""

import asyncio
import random
import socket
import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

import numpy as np

from mininet_scripts.sandbox import in_network_namespace
from mininet_scripts.traffic.streams import FULL_PAYLOAD, new_port, open_socket
from switch_models.flows.records import HEAD_PACKETS

Pair = tuple[Any, Any]

# Bytes of payload, and the share of flows that are no larger. Made up, in the shape of a data centre's: most flows
# are tiny, and most bytes are in the few others. Four in five stay under 10,000 bytes with their headers.
SIZES = (100, 0), (200, 0.2), (1000, 0.45), (3000, 0.7), (9000, 0.8), (20_000, 0.92), (60_000, 1)
MICE_SHARE = 0.8

_SWEEP_SECONDS = 0.05
_BUFFER_BYTES = 2**17
_NUMBER = struct.Struct("!I")
_MOST_PACKETS_AHEAD = 100
_SECONDS_UNTIL_LOST = 0.2
_PATIENCE = 3


def draw_size(chance: random.Random, smallest_share: float = 1) -> int:
    sizes, shares = zip(*SIZES, strict=True)
    return int(np.interp(chance.random() * smallest_share, shares, sizes))


class LongFlows:
    """A TCP connection for each pair, from `port` + 1 to `port`, that sends as fast as it can during `run`."""

    def __init__(self, pairs: Sequence[Pair], port: int, congestion_control: str) -> None:
        self._senders: list[socket.socket] = []
        self._receivers: list[socket.socket] = []
        with ExitStack() as opened:
            for source, destination in pairs:
                with open_socket(destination, kind=socket.SOCK_STREAM, port=port) as listener:
                    sender = opened.enter_context(open_socket(source, kind=socket.SOCK_STREAM, port=port + 1))
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * _BUFFER_BYTES)
                    listener.listen()
                    sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
                    sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion_control.encode())
                    for end in (listener, sender):
                        # Closing resets the connection, so that the next run can have its ports at once.
                        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                        end.settimeout(5)
                    sender.connect((destination.IP(), port))
                    self._senders.append(sender)
                    self._receivers.append(opened.enter_context(listener.accept()[0]))
            for end in (*self._senders, *self._receivers):
                end.setblocking(False)
            self._sockets = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sockets.close()

    def run(self, seconds: float) -> list[float]:
        """Each flow's goodput meanwhile, in bits a second."""
        self._sweep()
        start, received = time.monotonic(), np.zeros(len(self._receivers))
        while time.monotonic() < start + seconds:
            time.sleep(_SWEEP_SECONDS)
            received += self._sweep()
        return list(8 * received / (time.monotonic() - start))

    def _sweep(self) -> list[int]:
        sizes = [0] * len(self._receivers)
        for index, receiver in enumerate(self._receivers):
            with suppress(BlockingIOError):
                sizes[index] = len(receiver.recv(8 * _BUFFER_BYTES))
        for sender in self._senders:
            with suppress(BlockingIOError):
                sender.send(bytes(_BUFFER_BYTES))
        return sizes


class ShortFlow(NamedTuple):
    source: Any
    destination: Any
    size: int
    start: float


def draw_short_flows(
    pairs: Sequence[Pair], per_second: float, seconds: float, chance: random.Random, smallest_share: float = 1
) -> list[ShortFlow]:
    return [
        ShortFlow(*chance.choice(pairs), draw_size(chance, smallest_share), chance.uniform(0, seconds))
        for _ in range(round(per_second * seconds))
    ]


class ShortFlows:
    """TCP connections to `port`, each of which sends its bytes and ends.

    With `half_close` the sender ends first, so that even a flow whose bytes fit one GSO packet has five packets.
    """

    def __init__(self, flows: Sequence[ShortFlow], port: int | None = None, half_close: bool = False) -> None:
        self._flows, self.port, self._half_close = flows, port or new_port(), half_close
        self._senders = [open_socket(flow.source, kind=socket.SOCK_STREAM) for flow in flows]
        destinations = {flow.destination for flow in flows}
        self._listeners = [open_socket(host, kind=socket.SOCK_STREAM, port=self.port) for host in destinations]
        self._started: dict[int, float] = {}
        self._took: dict[int, float] = {}

    def start(self, patience: float) -> Future[list[float]]:
        """The seconds from each one's SYN to its last byte's arrival, or to `patience` after the last has begun."""
        thread = ThreadPoolExecutor(1)
        result = thread.submit(asyncio.run, self._play(patience))
        thread.shutdown(wait=False)
        return result

    async def _play(self, patience: float) -> list[float]:
        servers = [await asyncio.start_server(self._receive, sock=listener) for listener in self._listeners]
        sending = [asyncio.create_task(self._send(number)) for number in range(len(self._flows))]
        await asyncio.wait(sending, timeout=max(flow.start for flow in self._flows) + patience)
        now = time.monotonic()
        for server in servers:
            server.close()
        return [self._took.get(number, now - started) for number, started in self._started.items()]

    async def _send(self, number: int) -> None:
        flow, loop = self._flows[number], asyncio.get_running_loop()
        with self._senders[number] as sender, suppress(ConnectionError):
            sender.setblocking(False)
            await asyncio.sleep(flow.start)
            self._started[number] = time.monotonic()
            await loop.sock_connect(sender, (flow.destination.IP(), self.port))
            await loop.sock_sendall(sender, _NUMBER.pack(number).ljust(flow.size))
            if self._half_close:
                sender.shutdown(socket.SHUT_WR)
            await loop.sock_recv(sender, 1)

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            (number,) = _NUMBER.unpack(await reader.readexactly(_NUMBER.size))
            await reader.readexactly(self._flows[number].size - _NUMBER.size)
            self._took[number] = time.monotonic() - self._started[number]
        writer.close()


class NewFlows(NamedTuple):
    sent: int  # Fewer than were asked for, if the switches took them in at less than a third of the rate.
    port: int
    start: float  # In Unix seconds, as is the next.
    end: float


def send_new_flows(pairs: Sequence[Pair], per_second: float, count: int, taken: Callable[[], int]) -> NewFlows:
    """Sends up to 60,000 UDP flows of five packets, one in five with full ones.

    `taken` counts the packets that the switches have taken in. The senders stay only a little ahead of that, since
    a software switch drops what it has no room to queue.
    """
    port, payloads = new_port(), [bytes(size) for size in (FULL_PAYLOAD, 20, 60, 120, 300)]
    with ExitStack() as opened:
        senders = []
        for source, destination in pairs:
            sink = opened.enter_context(open_socket(destination, port=port))
            sink.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
            senders.append(opened.enter_context(open_raw_socket(source, socket.IPPROTO_UDP)))
            senders[-1].connect((destination.IP(), 0))
            senders[-1].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
        start, before, sent, last_sent = time.monotonic(), taken(), 0, 0.0
        while sent < count and (elapsed := time.monotonic() - start) < _PATIENCE * count / per_second:
            if elapsed - last_sent > _SECONDS_UNTIL_LOST:
                before = taken() - sent * HEAD_PACKETS
            room = (taken() - before + _MOST_PACKETS_AHEAD * len(pairs)) // HEAD_PACKETS
            for number in range(sent, min(int(elapsed * per_second) + 1, room, count)):
                payload = payloads[number % len(payloads)]
                datagram = struct.pack("!4H", 1024 + number, port, 8 + len(payload), 0) + payload
                for _ in range(HEAD_PACKETS):
                    senders[number % len(senders)].send(datagram)
                sent, last_sent = number + 1, elapsed
            time.sleep(0.001)
        end = time.time()
        return NewFlows(sent, port, end - (time.monotonic() - start), end)


def open_raw_socket(host: Any, protocol: int, family: int = socket.AF_INET) -> socket.socket:
    return in_network_namespace(f"/proc/{host.pid}/ns/net", lambda: socket.socket(family, socket.SOCK_RAW, protocol))
