"""Both ends of the UDP transfer, on a socket that plays a script and sends nothing anywhere."""

import hashlib
import io
import struct
import time
from types import SimpleNamespace
from unittest import mock

from controller_apps.rate_control.transport import datagrams

HELLO, DATA, ACK, BYE, TRAILER = range(0xE0, 0xE5)
TRANSFER = b"7 bytes"
TRAILER_OF_BOTH = (6).to_bytes(8) + hashlib.sha256(b"onetwo").digest()


def script(*messages):
    """Each datagram follows a byte with its length."""
    packed = [
        struct.pack("!B7sQQ", kind, TRANSFER, number, chunk) + payload for kind, number, chunk, payload in messages
    ]
    return b"".join(bytes([len(datagram)]) + datagram for datagram in packed)


TO_RECEIVER = script(
    (HELLO, 0, 0, b""), (DATA, 0, 1, b"two"), (DATA, 1, 0, b"one"), (TRAILER, 2, 2, TRAILER_OF_BOTH), (BYE, 0, 0, b"")
)
TO_SENDER = script((ACK, 1, 0, b""), (HELLO, 0, 0, b""), (ACK, 5, 0, b""), (ACK, 8, 2, b""), (ACK, 9, 4, b""))


def channel_with(content, silence):
    stream = io.BytesIO(content)

    def recv(*_):
        if not (length := stream.read(1)):
            raise silence
        return stream.read(length[0])

    def ignore(*_):
        pass

    quiet = dict.fromkeys(["setsockopt", "connect", "settimeout", "send"], ignore)
    return SimpleNamespace(recv=recv, recvfrom=lambda _: (recv(), ("192.0.2.1", 9)), **quiet)


def receive(path):
    content, calls = path.read_bytes(), []
    try:
        datagrams.receive_udp(channel_with(content, TimeoutError), calls.append, lambda: calls.append(None))
    except TimeoutError:  # No sender came, for which a real socket would go on waiting.
        assert not calls
        return None
    assert calls.index(None) == len(calls) - 1 and all(payload in content for payload in calls[:-1])
    return calls


def send(path):
    """Whatever the ACKs say, the sender still holds each chunk that they have not covered."""
    source = SimpleNamespace(read=lambda most, timeout: b"chunk")
    with mock.patch.object(datagrams._Sender, "_greet", lambda _: 0.01):
        sender = datagrams._Sender(channel_with(path.read_bytes(), BlockingIOError), source)
    sender._id = TRANSFER
    for _ in range(12):
        sender._send_next(time.monotonic())
    try:
        sender._take_acks()
    except ConnectionAbortedError:
        return None
    sender._check_for_silence(sender._heard_at)
    assert all(sender._send_next(0) for _ in range(12)) and sender._measure(1, 100).rtt >= 0
    assert list(sender._chunks) == list(range(sender._first_missing, sender._next_chunk))
    return sender._first_missing or None
