"""Traffic between Mininet hosts, sent and measured at ordinary sockets. Each sender stops by itself."""

import itertools
import select
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

from mininet_scripts.emulation import SO_RCVBUFFORCE, ipv6_address
from mininet_scripts.sandbox import in_network_namespace
from mininet_scripts.system import wait_until

FULL_PAYLOAD = 1448
FULL_FRAME = 1518
_LONGEST_SECONDS = 300
_SECONDS_TO_ARRIVE = 0.5
_SO_TIMESTAMPNS = 35
_STAMP = struct.Struct("!Qd")
_ports = itertools.count(20_000)


def new_port() -> int:
    return next(_ports)


def family_of(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def open_socket(host: Any, family: int = socket.AF_INET, kind: int = socket.SOCK_DGRAM, port: int = 0) -> socket.socket:
    opened = in_network_namespace(f"/proc/{host.pid}/ns/net", lambda: socket.socket(family, kind))
    if kind != socket.SOCK_STREAM:
        make_roomy(opened)
    if port:
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        opened.bind(("", port))
    return opened


def make_roomy(receiver: socket.socket) -> None:
    """So that a loss is the network's, and never that of a reader that fell behind."""
    receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 2**26)


def unreached(
    pairs: Iterable[tuple[Any, Any]],
    family: int = socket.AF_INET,
    seconds: float = 3,
    retry: float | None = None,
    spacing: float = 0,
) -> set[tuple[str, str]]:
    """Sends one datagram for each pair of hosts, or one every `retry` seconds, and names the pairs that got none."""
    port, deadline = new_port(), time.monotonic() + seconds
    missing = {(source.name, destination.name): (source, destination) for source, destination in pairs}
    with ExitStack() as stack:
        hosts = {host for pair in missing.values() for host in pair}
        sockets = {host: stack.enter_context(open_socket(host, family, port=port)) for host in hosts}
        owners = {opened.fileno(): host for host, opened in sockets.items()}
        poller, next_send = select.poll(), 0.0
        for descriptor in owners:
            poller.register(descriptor, select.POLLIN)
        while missing and (now := time.monotonic()) < deadline:
            if now >= next_send:
                for source, destination in missing.values():
                    address = destination.IP() if family == socket.AF_INET else ipv6_address(destination)
                    with suppress(BlockingIOError):
                        sockets[source].sendto(source.name.encode(), socket.MSG_DONTWAIT, (address, port))
                    time.sleep(spacing)
                next_send = time.monotonic() + retry if retry else deadline
            for descriptor, _ in poller.poll(10):
                host = owners[descriptor]
                for name, _ in drain(sockets[host]):
                    missing.pop((name.decode(), host.name), None)
    return set(missing)


def broadcast_copies(sender: Any, hosts: Iterable[Any], seconds: float = 0.3) -> Counter[str]:
    """Sends one broadcast, and counts the copies that reach each of the other hosts."""
    port, copies = new_port(), Counter[str]()
    with ExitStack() as stack:
        receivers = {
            host.name: stack.enter_context(open_socket(host, port=port)) for host in hosts if host is not sender
        }
        source = stack.enter_context(open_socket(sender))
        source.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        source.sendto(b"anyone", ("255.255.255.255", port))
        time.sleep(seconds)
        for name, receiver in receivers.items():
            copies[name] = len(drain(receiver))
    return copies


def drain(receiver: socket.socket) -> list[tuple[bytes, Any]]:
    """All that has arrived, with the senders' addresses."""
    received = []
    with suppress(BlockingIOError):
        while True:
            received.append(receiver.recvfrom(256, socket.MSG_DONTWAIT))
    return received


class Arrival(NamedTuple):
    number: int
    sent: float
    received: float
    size: int


def stamp_arrivals(receiver: socket.socket) -> None:
    receiver.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


def drain_stamped(receiver: socket.socket) -> Iterator[tuple[bytes, Any, float]]:
    """Like `drain`, with the time that the kernel gave each packet."""
    with suppress(BlockingIOError):
        while True:
            data, ((_, _, stamp),), _, sender = receiver.recvmsg(2048, 64, socket.MSG_DONTWAIT)
            seconds, nanoseconds = struct.unpack("ll", stamp)
            yield data, sender, seconds + nanoseconds / 1e9


def read_arrivals(receiver: socket.socket) -> list[Arrival]:
    arrivals = []
    for data, _, received in drain_stamped(receiver):
        number, sent = _STAMP.unpack_from(data)
        arrivals.append(Arrival(number, sent, received, len(data)))
    return arrivals


class _Traffic:
    """Runs inside a `with` block. Times are those of `time.time`."""

    def __init__(self, port: int | None) -> None:
        self.port = port or new_port()
        self.arrivals: list[Arrival] = []
        self._stop_sending, self._stop_receiving = threading.Event(), threading.Event()
        self._sockets = ExitStack()

    def __enter__(self) -> Self:
        self._deadline = time.time() + _LONGEST_SECONDS
        self._sender, self._receiver = _start(self._send), _start(self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_sending.set()
        self._sender.join()
        self._await_stragglers()
        self._stop_receiving.set()
        self._receiver.join()
        self._sockets.close()

    def goodput(self, start: float, end: float) -> float:
        """Bits of payload a second, as the receiver got them between two times."""
        return 8 * sum(arrival.size for arrival in self.arrivals if start <= arrival.received < end) / (end - start)

    def _await_stragglers(self) -> None:
        """What is still on its way is not lost."""
        time.sleep(0.2)

    def _is_sending(self) -> bool:
        return not self._stop_sending.is_set() and time.time() < self._deadline

    def _send(self) -> None:
        raise NotImplementedError

    def _receive(self) -> None:
        raise NotImplementedError


class Numbered(_Traffic):
    """Sends numbered UDP packets at a steady rate."""

    def __init__(self, source: Any, address: str, per_second: float, size: int, port: int | None) -> None:
        super().__init__(port)
        self.sent = 0
        self._per_second, self._size, self._address = per_second, size, (address, self.port)
        self._out = self._sockets.enter_context(open_socket(source, family_of(address), port=self.port))

    def _send(self) -> None:
        # After a pause it catches up in small bursts, because Open vSwitch queues only about 90 frames on a port.
        start, burst = time.time(), max(round(self._per_second / 200), 4)
        while self._is_sending():
            for _ in range(min(int((time.time() - start) * self._per_second) + 1 - self.sent, burst)):
                with suppress(OSError):  # It counts as sent, and so as lost.
                    self._out.sendto(
                        _STAMP.pack(self.sent, time.time()).ljust(self._size), socket.MSG_DONTWAIT, self._address
                    )
                self.sent += 1
            time.sleep(max(start + self.sent / self._per_second - time.time(), 0.0005))


class Stream(Numbered):
    """Numbered UDP packets, with the same port at both ends."""

    def __init__(
        self,
        source: Any,
        destination: Any,
        per_second: float = 1000,
        size: int = 64,
        port: int | None = None,
        dscp: int = 0,
    ) -> None:
        super().__init__(source, destination.IP(), per_second, size, port)
        self._out.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2)
        self._in = self._sockets.enter_context(open_socket(destination, port=self.port))
        stamp_arrivals(self._in)

    @classmethod
    def at_rate(
        cls, source: Any, destination: Any, bits_per_second: float, port: int | None = None, dscp: int = 0
    ) -> Self:
        return cls(source, destination, bits_per_second / 8 / FULL_PAYLOAD, FULL_PAYLOAD, port, dscp)

    @property
    def lost(self) -> int:
        return self.sent - len({arrival.number for arrival in self.arrivals})

    def lost_ms(self, numbers: range | None = None) -> float:
        """The time that it took to send those of these packets, or of all, that did not arrive."""
        missing = {*(numbers or range(self.sent))} - {arrival.number for arrival in self.arrivals}
        return len(missing) * 1000 / self._per_second

    def has_delivered(self, number: int) -> bool:
        """Waits a while for this packet, or for one that was sent after it."""
        return wait_until(lambda: self.arrivals and self.arrivals[-1].number >= number, _SECONDS_TO_ARRIVE)

    def delays(self, start: float, end: float) -> list[float]:
        return [arrival.received - arrival.sent for arrival in self.arrivals if start <= arrival.sent < end]

    @staticmethod
    def number_in(payload: bytes) -> int:
        return int(_STAMP.unpack_from(payload)[0])

    def _await_stragglers(self) -> None:
        self.has_delivered(self.sent - 1)

    def _receive(self) -> None:
        """The kernel stamps each arrival, so reading can wait, and take little from the network's CPU."""
        while not self._stop_receiving.wait(0.05):
            self.arrivals += read_arrivals(self._in)
        self.arrivals += read_arrivals(self._in)


class Transfer(_Traffic):
    """A TCP connection that sends as fast as it can. Its two ports sway its path."""

    def __init__(
        self,
        source: Any,
        destination: Any,
        port: int | None = None,
        congestion_control: str | None = None,
        source_port: int = 0,
    ) -> None:
        super().__init__(port)
        with open_socket(destination, kind=socket.SOCK_STREAM, port=self.port) as listener:
            listener.listen()
            self._out = self._sockets.enter_context(open_socket(source, kind=socket.SOCK_STREAM, port=source_port))
            # Closing resets the connection, so that nothing goes on being sent afterwards.
            self._out.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if congestion_control:
                self._out.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion_control.encode())
            for opened in (listener, self._out):
                opened.settimeout(5)
            self._out.connect((destination.IP(), self.port))
            self._in = self._sockets.enter_context(listener.accept()[0])
        for opened in (self._in, self._out):
            opened.settimeout(0.1)

    def _send(self) -> None:
        while self._is_sending():
            with suppress(TimeoutError):
                self._out.send(bytes(2**16))

    def _receive(self) -> None:
        while not self._stop_receiving.is_set():
            with suppress(TimeoutError):
                size = len(self._in.recv(2**18))
                self.arrivals.append(Arrival(len(self.arrivals), 0.0, time.time(), size))


def _start(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    return thread
