"""Sends a file, or zeros for a while, over paced TCP. The stream has no framing, so the far end can be netcat."""

import os
import socket
import time
from collections import Counter
from collections.abc import Callable
from itertools import accumulate

from controller_apps.rate_control.monitor import Interval
from controller_apps.rate_control.policies import MakePolicy
from controller_apps.rate_control.shim import pace
from controller_apps.rate_control.transport import tcp
from controller_apps.rate_control.transport.addresses import PATIENCE_SECONDS, Endpoint, cause
from controller_apps.rate_control.transport.streams import Source
from flowhelm.core.errors import RefusedError

_CHUNK_BYTES = 2**16
_SECONDS_FOR_RECEIVER_TO_START = 2


class Summary:
    """Adds up a transfer's intervals."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.failure: str | None = None
        self._sent = self._lost = self._seconds = self._hinted = 0.0
        self._acks_by_rtt = Counter[float]()

    def add(self, interval: Interval) -> None:
        self._sent, self._lost = self._sent + interval.sent, self._lost + interval.lost
        self._seconds += interval.seconds
        self._hinted += interval.seconds * bool(interval.share)
        self._acks_by_rtt[float(f"{interval.rtt:.2e}")] += round(interval.acked)

    def figures(self, size: int) -> dict[str, float | str | None]:
        seconds, rtts = time.monotonic() - self.started, sorted(+self._acks_by_rtt)
        counts = zip(rtts, accumulate(self._acks_by_rtt[rtt] for rtt in rtts), strict=True)
        p95 = next((rtt - rtts[0] for rtt, acks in counts if acks >= 0.95 * self._acks_by_rtt.total()), 0.0)
        return {
            "bytes": size,
            "seconds": round(seconds, 6),
            "goodput": round(8 * size / seconds),
            "p95_queue_ms": round(1000 * p95, 3),
            "loss": round(min(self._lost / (self._sent or 1), 1), 6),
            "hinted": round(self._hinted / (self._seconds or 1), 4),
            "fallback": self.failure,
        }


def send_tcp(receiver: Endpoint, source: Source, policy: MakePolicy, use_hints: bool = True) -> Summary:
    """Returns once the receiver has closed, which ours does only when it has stored everything."""
    with _connect(receiver) as connection:
        summary = Summary()
        tcp.reset_on_close(connection)
        with pace(connection, policy, use_hints, summary.add) as pacing:
            try:
                while (chunk := source.read(_CHUNK_BYTES)) != b"":
                    pacing.sendall(chunk or b"")
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(_CHUNK_BYTES):
                    pass
                _wait_for_acks(connection)
            except OSError as error:
                raise RefusedError(f"the transfer to {receiver} broke off: {cause(error)}") from None
        tcp.reset_on_close(connection, False)
        summary.failure = pacing.failure
        return summary


def receive_tcp(listener: socket.socket, write: Callable[[bytes], object], finish: Callable[[], object]) -> None:
    connection, sender = listener.accept()
    with connection:
        listener.close()
        tcp.reset_on_close(connection)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        try:
            while chunk := connection.recv(4 * _CHUNK_BYTES):
                write(chunk)
        except OSError as error:
            raise RefusedError(
                f"the transfer from {sender[0].removeprefix('::ffff:')} broke off: {cause(error)}"
            ) from None
        finish()
        tcp.reset_on_close(connection, False)


def _connect(receiver: Endpoint) -> socket.socket:
    receiver.resolve()
    deadline = time.monotonic() + _SECONDS_FOR_RECEIVER_TO_START
    while True:
        try:
            connection = socket.create_connection(receiver, PATIENCE_SECONDS)
        except OSError as error:
            if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                raise receiver.unreachable(error) from None
            time.sleep(0.05)
        else:
            connection.settimeout(None)
            return connection


def _wait_for_acks(connection: socket.socket) -> None:
    """A receiver may have closed its own direction long before it has all of ours."""
    while tcp.read_info(connection).state != tcp.CLOSED:
        time.sleep(0.01)
    if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise OSError(code, os.strerror(code))
