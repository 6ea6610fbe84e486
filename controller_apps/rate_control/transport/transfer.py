"""Sends a file, or zeros for a while, over paced TCP: framed, or raw so that the far end can be netcat."""

import os
import selectors
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from controller_apps.rate_control.policies import MakePolicy
from controller_apps.rate_control.shim import pace
from controller_apps.rate_control.transport import tcp
from controller_apps.rate_control.transport.addresses import PATIENCE_SECONDS, SILENCE_SECONDS, Endpoint, cause
from controller_apps.rate_control.transport.control import log
from controller_apps.rate_control.transport.framing import (
    END,
    GREETING,
    LARGEST_CHUNK,
    LONGEST_ANSWER,
    STORED,
    Digest,
    frame,
    quote,
    read_frames,
)
from controller_apps.rate_control.transport.streams import Source
from controller_apps.rate_control.transport.summary import Summary
from flowhelm.core.errors import FlowhelmError, RefusedError

T = TypeVar("T")

_SECONDS_FOR_RECEIVER_TO_START = 2
_KEEPALIVE_SECONDS = 1.0
_MOST_SILENT_CONNECTIONS = 64


def send_tcp(
    receiver: Endpoint, source: Source, policy: MakePolicy, use_hints: bool = True, is_raw: bool = False
) -> Summary:
    """Returns once the receiver says that it has stored everything or, if raw, once it has taken all and closed."""
    with _connect(receiver) as connection:
        tcp.reset_on_close(connection)
        tcp.keep_alive(connection, SILENCE_SECONDS)
        if not is_raw:
            _await_greeting(connection, receiver)
        connection.settimeout(_KEEPALIVE_SECONDS)
        summary = Summary()
        with pace(connection, policy, use_hints, summary.add) as pacing:
            try:
                for data in _chunks(source) if is_raw else _frames(source):
                    for piece in pacing.throttle.pieces(data):
                        while piece:
                            piece = piece[_while_alive(connection, partial(connection.send, piece, socket.MSG_EOR)) :]
                (_await_close if is_raw else _await_answer)(connection)
            except OSError as error:
                why = (not is_raw and _last_words(connection)) or cause(error)
                raise RefusedError(f"the transfer to {receiver} broke off: {why}") from None
        tcp.reset_on_close(connection, False)
        summary.failure, summary.beneath = pacing.failure, pacing.beneath
        return summary


def receive_tcp(
    listener: socket.socket, write: Callable[[bytes], object], finish: Callable[[], object], is_raw: bool = False
) -> None:
    """Takes one transfer, and calls `finish` only if it is whole. A raw one counts as whole when its sender closes."""
    connection, sender = _accept_transfer(listener, is_raw)
    with connection, connection.makefile("rb") as stream:
        listener.close()
        tcp.keep_alive(connection, SILENCE_SECONDS)
        connection.settimeout(None if is_raw else SILENCE_SECONDS)  # A raw sender has no way to say that it lives.
        chunks = iter(partial(connection.recv, 4 * LARGEST_CHUNK), b"") if is_raw else read_frames(stream)
        try:
            for chunk in chunks:
                write(chunk)
            finish()
        except OSError as error:
            why = f"it was silent for {SILENCE_SECONDS} s" if isinstance(error, TimeoutError) else cause(error)
            raise RefusedError(f"the transfer from {sender} broke off: {why}") from None
        except FlowhelmError as error:
            if not is_raw:
                _answer(connection, str(error).encode(errors="replace"))
            raise
        if not is_raw:
            _answer(connection, STORED)
        tcp.reset_on_close(connection, False)


def _chunks(source: Source) -> Iterator[bytes]:
    """Yields an empty one whenever the source has been quiet for a while."""
    while (chunk := source.read(LARGEST_CHUNK, _KEEPALIVE_SECONDS)) != b"":
        yield chunk or b""


def _frames(source: Source) -> Iterator[bytes]:
    digest = Digest()
    yield GREETING
    for chunk in _chunks(source):
        digest.update(chunk)
        yield frame(chunk)
    yield END + digest.trailer()


def _connect(receiver: Endpoint) -> socket.socket:
    receiver.resolve()
    deadline = time.monotonic() + _SECONDS_FOR_RECEIVER_TO_START
    while True:
        try:
            return socket.create_connection(receiver, PATIENCE_SECONDS)
        except OSError as error:
            if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                raise receiver.unreachable(error) from None
            time.sleep(0.05)


def _await_greeting(connection: socket.socket, receiver: Endpoint) -> None:
    """The receiver speaks first, so that nothing framed is ever written to a program that would store it as it is."""
    with suppress(OSError), connection.makefile("rb") as stream:
        if stream.read(len(GREETING)) == GREETING:
            return
    raise RefusedError(f"{receiver} gave no greeting. If it is netcat or `flowhelm rate receive --raw`, add --raw")


def _while_alive(connection: socket.socket, call: Callable[[], T]) -> T:
    """Waits for a slow reader for as long as its host answers. `TCP_USER_TIMEOUT` would give up on both alike."""
    while True:
        try:
            return call()
        except TimeoutError as error:
            if error.errno:  # The kernel's, and not the socket's own timeout.
                raise
            _require_life(connection)


def _require_life(connection: socket.socket) -> None:
    if tcp.unanswered_seconds(connection) > SILENCE_SECONDS:
        raise ConnectionAbortedError(f"it was silent for {SILENCE_SECONDS} s")


def _await_answer(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # The trailer must not wait for an ACK.
    answer = b""
    while answer != STORED:
        more = _while_alive(connection, partial(connection.recv, LONGEST_ANSWER))
        if not STORED.startswith(answer := answer + more) or not more:
            raise ConnectionAbortedError(quote(answer) or "the receiver closed it without saying that it has all")


def _await_close(connection: socket.socket) -> None:
    connection.shutdown(socket.SHUT_WR)
    while _while_alive(connection, partial(connection.recv, LARGEST_CHUNK)):
        pass
    # A receiver may have closed its own direction long before it has all of ours.
    while tcp.read_info(connection).state != tcp.CLOSED:
        _require_life(connection)
        time.sleep(0.01)
    if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise OSError(code, os.strerror(code))


def _last_words(connection: socket.socket) -> str:
    """What the receiver sent before its reset, which can still be read."""
    connection.setblocking(False)
    with suppress(OSError):
        return quote(connection.recv(LONGEST_ANSWER))
    return ""


def _answer(connection: socket.socket, answer: bytes) -> None:
    with suppress(OSError):  # The sender then fails, for lack of it.
        connection.sendall(answer[:LONGEST_ANSWER])


def _accept_transfer(listener: socket.socket, is_raw: bool) -> tuple[socket.socket, str]:
    """The first connection that greets or, if raw, brings a byte. A port scan or a health check does neither."""
    waiting: dict[socket.socket, tuple[str, bytes]] = {}  # With the peer, and what it has sent of the greeting.

    def drop(connection: socket.socket) -> None:
        selector.unregister(connection)
        del waiting[connection]
        connection.close()

    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        try:
            while True:
                ready = {key.fileobj for key, _ in selector.select()}
                for connection in [connection for connection in waiting if connection in ready]:
                    peer, heard = waiting[connection]
                    try:
                        more = connection.recv(len(GREETING) - len(heard), socket.MSG_PEEK if is_raw else 0)
                    except OSError:
                        more = b""
                    if more and (is_raw or heard + more == GREETING):
                        del waiting[connection]
                        return connection, peer
                    if more and GREETING.startswith(heard + more):
                        waiting[connection] = peer, heard + more
                        continue
                    why = "gave no greeting. For netcat or `send --raw`, add --raw" if more else "sent nothing"
                    log.warning("still listening, after a connection from %s that %s", peer, why)
                    drop(connection)
                if listener in ready:
                    connection, address = listener.accept()
                    tcp.reset_on_close(connection)
                    waiting[connection] = address[0].removeprefix("::ffff:"), b""
                    selector.register(connection, selectors.EVENT_READ)
                    if not is_raw:
                        _answer(connection, GREETING)
                    if len(waiting) > _MOST_SILENT_CONNECTIONS:
                        drop(next(iter(waiting)))
        finally:
            for connection in waiting:
                connection.close()
