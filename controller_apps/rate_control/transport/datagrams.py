"""A reliable transfer over UDP, where the policy alone sets the rate.

Each datagram has a number of its own, also when it repeats a chunk, so each ACK gives one clear RTT. The last
chunk is the trailer, with the length and digest. There is no encryption, and only the random id of the transfer keeps
strangers out.
"""

import math
import secrets
import select
import socket
import struct
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import closing, suppress
from enum import IntEnum

from controller_apps.rate_control.messages import REPORT_SECONDS, Ports
from controller_apps.rate_control.monitor import Interval, Policy, first_pace
from controller_apps.rate_control.transport.addresses import SILENCE_SECONDS, Endpoint, cause
from controller_apps.rate_control.transport.control import Control
from controller_apps.rate_control.transport.framing import LONGEST_ANSWER, Digest, quote
from controller_apps.rate_control.transport.hints import Reporter
from controller_apps.rate_control.transport.streams import Source
from controller_apps.rate_control.transport.summary import Summary
from controller_apps.rate_control.vivace import Vivace
from flowhelm.core.errors import FlowhelmError, RefusedError

_HEADER = struct.Struct("!B7sQQ")  # The kind, the transfer's id, the datagram's number, and the chunk's.
_CHUNK_BYTES = 1452 - _HEADER.size  # Fills an IPv6 packet of 1,500 bytes.
_PACKET_BITS = {socket.AF_INET: 8 * 1498, socket.AF_INET6: 8 * 1518}
_WINDOW_CHUNKS = 2**15  # Bounds the memory at both ends.
_REORDERING = 3
_BURST_SECONDS = 0.002
_HELLO_SECONDS = 0.25
_SECONDS_TO_ANSWER = _SECONDS_TO_LINGER = 3.0
_BUFFER_BYTES = 2**22


class _Kind(IntEnum):
    """The high half of each is the format's version, so that ends which differ in it never start."""

    HELLO = 0xE0  # Answered in kind. It measures the first RTT, and keeps a quiet transfer alive.
    DATA = 0xE1
    ACK = 0xE2  # Its chunk is the first that is still missing.
    BYE = 0xE3  # From either end. Before the last ACK, it gives up, and the receiver's says why.
    TRAILER = 0xE4


def send_udp(receiver: Endpoint, source: Source, policy: Policy, use_hints: bool = True) -> Summary:
    family, address = min(receiver.resolve())
    with socket.socket(family, socket.SOCK_DGRAM) as channel:
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        try:
            channel.connect(address)
            sender = _Sender(channel, source)
        except OSError as error:
            raise receiver.unreachable(error) from None
        local, peer = channel.getsockname(), channel.getpeername()
        with closing(Reporter(local, peer)) as reporter:
            control = Control(policy, reporter if use_hints else None, Ports(socket.IPPROTO_UDP, local[1], peer[1]))
            try:
                return sender.run(control)
            except (ConnectionError, TimeoutError) as error:
                raise RefusedError(f"the transfer to {receiver} broke off: {error.strerror or error}") from None
            finally:
                control.end()
                sender.emit(_Kind.BYE)


class _Sender:
    def __init__(self, channel: socket.socket, source: Source) -> None:
        self._channel, self._source, self._id = channel, source, secrets.token_bytes(7)
        self._rtt = self._greet()
        self._heard_at = self._spoke_at = time.monotonic()
        self._chunks: dict[int, bytes] = {}  # From the first that is missing at the receiver.
        self._first_missing = self._next_chunk = self._next_number = 0
        self._in_flight: OrderedDict[int, tuple[int, float]] = OrderedDict()  # By number: the chunk, and when it left.
        self._to_repeat: deque[int] = deque()
        self._digest, self._has_read_all = Digest(), False
        self._sent = self._lost = self._stalls = 0
        self._rtts: list[float] = []

    def run(self, control: Control) -> Summary:
        summary, pace = Summary(), first_pace(self._rtt)
        began = next_send = time.monotonic()
        while self._chunks or not self._has_read_all:
            self._take_acks()
            now = time.monotonic()
            if now - began >= min(pace.seconds, max(2 * REPORT_SECONDS, self._rtt)):
                interval = self._measure(now - began, pace.rate)
                summary.add(interval := control.with_hint(interval, _PACKET_BITS[self._channel.family], now))
                if (answer := control.decide(interval, "vivace")) is None:  # No kernel runs beneath UDP.
                    summary.failure, control = control.failure, Control(Vivace(), None, Ports(0, 0, 0))
                    answer = first_pace(self._rtt)
                began, next_send, pace = now, now + max(next_send - now, 0) * pace.rate / answer.rate, answer
                self._check_for_silence(now)
            if now < next_send:
                select.select([self._channel], [], [], max(min(next_send, began + pace.seconds) - now, 0))
            elif self._send_next(now):
                next_send = max(next_send, now - _BURST_SECONDS) + 1 / pace.rate
            else:
                self._stalls += 1
                select.select([self._channel], [], [], _BURST_SECONDS)
        return summary

    def emit(self, kind: _Kind, number: int = 0, chunk: int = 0, payload: bytes = b"") -> None:
        with suppress(OSError):  # It counts as lost.
            self._channel.send(_HEADER.pack(kind, self._id, number, chunk) + payload)

    def _greet(self) -> float:
        failure: OSError = TimeoutError("no answer")
        times: list[float] = []
        while len(times) < _SECONDS_TO_ANSWER / _HELLO_SECONDS:
            times.append(time.monotonic())
            self._channel.send(_HEADER.pack(_Kind.HELLO, self._id, len(times) - 1, 0))
            if select.select([self._channel], [], [], _HELLO_SECONDS)[0]:
                try:
                    kind, number, _ = _parse(self._channel.recv(2048), self._id)
                    if kind == _Kind.HELLO and number < len(times):
                        return time.monotonic() - times[number]
                except ConnectionRefusedError as error:  # The receiver may still be starting.
                    failure = error
                    time.sleep(_HELLO_SECONDS)
        raise failure

    def _send_next(self, now: float) -> bool:
        while self._to_repeat and self._to_repeat[0] not in self._chunks:
            self._to_repeat.popleft()
        if self._to_repeat:
            chunk = self._to_repeat.popleft()
        elif (payload := self._read()) is None:
            return False
        else:
            chunk, self._next_chunk = self._next_chunk, self._next_chunk + 1
            self._chunks[chunk], self._has_read_all = payload or self._digest.trailer(), not payload
            self._digest.update(payload)
        is_last = self._has_read_all and chunk == self._next_chunk - 1
        self.emit(_Kind.TRAILER if is_last else _Kind.DATA, self._next_number, chunk, self._chunks[chunk])
        self._in_flight[self._next_number], self._spoke_at = (chunk, now), now
        self._next_number += 1
        self._sent += 1
        return True

    def _read(self) -> bytes | None:
        has_room = not self._has_read_all and len(self._chunks) < _WINDOW_CHUNKS
        return self._source.read(_CHUNK_BYTES, timeout=0) if has_room else None

    def _take_acks(self) -> None:
        refusal = None
        while self._chunks or not self._has_read_all:
            try:
                datagram = self._channel.recv(2048, socket.MSG_DONTWAIT)
            except ConnectionRefusedError as error:  # It overtakes what has come before it, such as the reason.
                refusal = error
                continue
            except OSError:  # Nothing yet, or word of a route that is down for now.
                if refusal:
                    raise refusal from None
                return
            kind, number, first_missing = _parse(datagram, self._id)
            if kind == _Kind.BYE:
                raise ConnectionAbortedError(quote(datagram[_HEADER.size :]) or "the receiver gave up")
            if kind:
                self._heard_at = time.monotonic()
            if kind == _Kind.ACK:
                while self._first_missing < min(first_missing, self._next_chunk):
                    del self._chunks[self._first_missing]
                    self._first_missing += 1
                if packet := self._in_flight.pop(number, None):
                    self._rtts.append(self._heard_at - packet[1])
                while self._in_flight and next(iter(self._in_flight)) <= number - _REORDERING:
                    self._give_up_oldest()

    def _give_up_oldest(self) -> None:
        _, (chunk, _) = self._in_flight.popitem(last=False)
        if chunk in self._chunks:  # Or only its ACK was lost.
            self._to_repeat.append(chunk)
            self._lost += 1

    def _check_for_silence(self, now: float) -> None:
        if now - self._heard_at > SILENCE_SECONDS:
            raise TimeoutError(f"no answer for {SILENCE_SECONDS:g} s")
        # With nothing new to send, no later ACK will show that the last datagrams were lost.
        if self._in_flight and now - self._spoke_at > 2 * self._rtt + 0.05:
            for _ in range(min(len(self._in_flight), _REORDERING + 1)):
                self._give_up_oldest()
        elif now - self._spoke_at > 1:
            self._spoke_at = now
            self.emit(_Kind.HELLO)

    def _measure(self, seconds: float, rate: float) -> Interval:
        rtts, half = self._rtts, len(self._rtts) // 2
        self._rtt = math.fsum(rtts) / len(rtts) if rtts else self._rtt
        rise = math.fsum(rtts[half:]) / (len(rtts) - half) - math.fsum(rtts[:half]) / half if half else 0.0
        counts = self._sent, len(rtts), self._lost, len(self._in_flight)
        interval = Interval(time.time(), seconds, rate, *counts, self._rtt, rise, is_idle=self._stalls > 0)
        self._rtts, self._sent, self._lost, self._stalls = [], 0, 0, 0
        return interval


def receive_udp(channel: socket.socket, write: Callable[[bytes], object], finish: Callable[[], object]) -> None:
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    while True:
        hello, sender = channel.recvfrom(2048)
        if len(hello) == _HEADER.size and hello[0] == _Kind.HELLO:
            break
    channel.connect(sender)
    transfer, is_whole = _HEADER.unpack(hello)[1], False
    early: dict[int, tuple[int, bytes]] = {}  # By chunk: the kind, and the payload.
    first_missing, datagram, digest, reason = 0, hello, Digest(), b""
    try:
        channel.settimeout(SILENCE_SECONDS)
        while True:
            kind, number, chunk = _parse(datagram, transfer)
            if kind == _Kind.BYE:
                raise ConnectionAbortedError("the sender gave up")
            is_chunk = kind in (_Kind.DATA, _Kind.TRAILER)
            if is_chunk and first_missing <= chunk < first_missing + _WINDOW_CHUNKS and not is_whole:
                early[chunk] = kind, datagram[_HEADER.size :]
            while first_missing in early and not is_whole:
                next_kind, payload = early.pop(first_missing)
                first_missing += 1
                if next_kind == _Kind.DATA:
                    digest.update(payload)
                    write(payload)
                else:
                    digest.verify(payload)
                    finish()
                    is_whole = True
                    channel.settimeout(_SECONDS_TO_LINGER)  # The last ACK may get lost, so it stays to answer.
            if is_chunk or kind == _Kind.HELLO:
                with suppress(OSError):
                    channel.send(_HEADER.pack(_Kind.ACK if is_chunk else kind, transfer, number, first_missing))
            datagram = channel.recv(2048)
    except OSError as error:
        if not is_whole:
            why = f"it was silent for {SILENCE_SECONDS} s" if isinstance(error, TimeoutError) else cause(error)
            raise RefusedError(f"the transfer from {sender[0].removeprefix('::ffff:')} broke off: {why}") from None
    except FlowhelmError as error:
        reason = str(error).encode(errors="replace")[:LONGEST_ANSWER]
        raise
    finally:
        if not is_whole:
            with suppress(OSError):
                channel.send(_HEADER.pack(_Kind.BYE, transfer, 0, 0) + reason)


def _parse(datagram: bytes, transfer: bytes) -> tuple[int, int, int]:
    """The kind is 0 for what is no part of the transfer."""
    if len(datagram) < _HEADER.size:
        return 0, 0, 0
    kind, given, number, chunk = _HEADER.unpack_from(datagram)
    return (kind, number, chunk) if given == transfer else (0, 0, 0)
