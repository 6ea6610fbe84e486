"""Makes Linux's TCP send at a policy's rate: `TCP_INFO` to measure, and `SO_MAX_PACING_RATE` to act.

A cap can only slow the kernel, so beneath it runs BBR, which random loss does not slow. Reno takes over in a
queue that another sender has filled, where BBR's window would starve the flow. Whenever either one holds the flow
well below the cap, it is started afresh and so speeds up to the cap, unless loss says that the cap is too high.

Where BBR is not allowed, Cubic runs beneath, and no socket option keeps a loss from cutting its window. But started
afresh it grows by at least 5% in each RTT, where it would take seconds to regain the window (see `bictcp_update`).
"""

import os
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from controller_apps.rate_control.monitor import Interval

ESTABLISHED, CLOSED, CLOSE_WAIT = 1, 7, 8
SO_MAX_PACING_RATE = 47
CONTROLS_BENEATH = "bbr", "cubic"  # The better one first.

_TCP_INFO = struct.Struct("B15xI4xIIII28xI72xII24xQ8xI4xQQ")
_TCP_TIMERS = struct.Struct("2xBB52xI")  # Of the same: timeouts in a row, unanswered probes, and ms since an ACK.
_CAP = struct.Struct("L")
_HEADER_BYTES = {socket.AF_INET: 70, socket.AF_INET6: 90}  # Ethernet, the fabric's tag, IP, and TCP with timestamps.
_SLOWEST_CAP = 8.0
_HELD_BACK, _MOST_LOSS_TO_RESTART = 0.9, 0.05
_UNSENT_SECONDS, _LEAST_UNSENT_BYTES = 0.2, 2**17
_SINGLE_SEGMENTS_BELOW = 150_000  # Bytes a second, in BBR.
_LONGEST_ACK_DELAY = 0.04
_LARGEST_BURST_BYTES, _BURST_HALVES_EVERY_US, _BURSTS_PER_SECOND = 2**16, 512, 1024  # See `tcp_tso_autosize`.


class Info(NamedTuple):
    """Of `struct tcp_info`, as it is from Linux 4.19 on."""

    state: int
    mss: int
    unacked: int
    sacked: int
    lost: int
    resending: int
    rtt_us: int
    unsent_bytes: int
    least_rtt_us: int
    receiver_limited_us: int
    delivered: int
    sent_bytes: int
    resent_bytes: int


def read_info(connection: socket.socket) -> Info:
    return Info(*_TCP_INFO.unpack(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)))


def read_control(connection: socket.socket) -> str:
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0").decode()


def reset_on_close(connection: socket.socket, reset: bool = True) -> None:
    """So that the peer cannot take a transfer that broke off for a whole one."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


def keep_alive(connection: socket.socket, seconds: int) -> None:
    """Has the kernel end an idle connection whose peer has answered nothing for that long, and not for two hours."""
    gap = max(seconds // 6, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (socket.TCP_KEEPIDLE, gap), (socket.TCP_KEEPINTVL, gap), (socket.TCP_KEEPCNT, 5):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


def unanswered_seconds(connection: socket.socket) -> float:
    """The time since the last ACK if one is overdue, and else 0. A peer whose window is closed still answers probes."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_TIMERS.size)
    timeouts, probes, milliseconds = _TCP_TIMERS.unpack(info)
    return float(milliseconds / 1000) if max(timeouts, probes) > 1 else 0.0


class Throttle:
    """It has its own descriptor, so that it can lift its cap even after the owner has closed or detached theirs."""

    def __init__(self, connection: socket.socket) -> None:
        is_blocking = os.get_blocking(connection.fileno())
        self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        os.set_blocking(connection.fileno(), is_blocking)  # A default timeout would have changed it for both.
        self.info = read_info(self._socket)
        self._own_control = read_control(self._socket)
        (self._own_cap,) = _CAP.unpack(self._socket.getsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, _CAP.size))
        self._own_unsent = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT)
        self._running = self.beneath = self._own_control  # Reno may run for a while in place of what is beneath.
        self._bytes_in_pieces = 0
        self._rate = self._cap = self._usual_rate = 0.0
        self._round_seconds = self._allowed = self._sent = self._lost = 0.0

    @property
    def packet_bits(self) -> int:
        return 8 * (self.info.mss + _HEADER_BYTES[self._socket.family])

    def pieces(self, data: bytes) -> Iterator[memoryview]:
        """On a short path the kernel sends up to 64 KB at once, whatever the cap, but never past a `MSG_EOR`."""
        self._bytes_in_pieces += len(data)
        size = self.info.mss * max(round(self._usual_rate / _BURSTS_PER_SECOND), 2)
        size = size if self._cap and self._whole_burst() > 2 else len(data) or 1
        return (memoryview(data)[start : start + size] for start in range(0, len(data), size))

    def measure(self, seconds: float) -> Interval:
        before, now = self.info, read_info(self._socket)
        self.info, rtt = now, max(now.rtt_us, 1) / 1e6
        if self._running == "bbr" and 0 < self._cap * now.mss < _SINGLE_SEGMENTS_BELOW:
            # The ACK of a lone segment waits for the next. Taken for a queue, that would slow the flow ever more.
            rtt = max(rtt - min(1 / self._cap, _LONGEST_ACK_DELAY), min(now.least_rtt_us / 1e6, rtt), 1e-6)
        return Interval(
            time=time.time(),
            seconds=seconds,
            rate=self._rate,
            sent=(now.sent_bytes - before.sent_bytes) / now.mss,
            acked=(now.delivered - before.delivered) % 2**32,
            lost=(now.resent_bytes - before.resent_bytes) / now.mss,
            in_flight=max(now.unacked - now.sacked - now.lost + now.resending, 0),
            rtt=rtt,
            rtt_rise=(now.rtt_us - before.rtt_us) / 2e6,
            burst=1 if 2 * self._bytes_in_pieces > now.sent_bytes else max(self._whole_burst(), 1),
            is_idle=not now.unsent_bytes or now.receiver_limited_us - before.receiver_limited_us > seconds * 5e5,
        )

    def set_rate(self, rate: float, last: Interval | None = None) -> None:
        if last and self.beneath == "bbr":
            self._keep_bbr_up(last)
        elif last and self.beneath == "cubic":
            self._keep_cubic_up(last)
        # The kernel fixes a segment's time when it sends the one before, so a tiny cap would outlast its interval.
        self._rate, self._cap = rate, max(rate, self._usual_rate / 4, _SLOWEST_CAP)
        self._usual_rate += (rate - self._usual_rate) / 8
        cap = min(round(self._cap * self.info.mss), self._own_cap)
        # With little waiting in the socket, little is left to go out unpaced at the end.
        self._set(cap, min(max(round(cap * _UNSENT_SECONDS), _LEAST_UNSENT_BYTES), self._own_unsent or 2**30))

    def put_beneath(self, name: str) -> None:
        """Raises if this user may not have that congestion control."""
        self._switch_to(name)
        self.beneath = name

    def lift(self) -> None:
        """Leaves the socket as it was found."""
        with self._socket, suppress(OSError):
            self._set(self._own_cap, self._own_unsent)
            self._switch_to(self._own_control)

    def _whole_burst(self) -> int:
        return (_LARGEST_BURST_BYTES >> self.info.least_rtt_us // _BURST_HALVES_EVERY_US) // self.info.mss

    def _set(self, cap: int, unsent: int) -> None:
        self._socket.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, _CAP.pack(cap))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, unsent)

    def _switch_to(self, control: str) -> None:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, control.encode())
        self._running = control

    def _restart(self, control: str) -> None:
        """Only a change of control starts one afresh. BBR also clears the threshold that ends Reno's slow start."""
        with suppress(PermissionError):  # An administrator may have ruled out Reno.
            self._switch_to("bbr" if control == "reno" else "reno")
            self._switch_to(control)

    def _keep_cubic_up(self, last: Interval) -> None:
        """A restart also keeps HyStart from ending slow start. With no loss, it would only reset the growth curve."""
        if last.lost or not self.info.resent_bytes:
            self._restart("cubic")

    def _keep_bbr_up(self, last: Interval) -> None:
        if not last.is_idle:
            self._round_seconds += last.seconds
            self._allowed += min(self._rate, self._own_cap / self.info.mss) * last.seconds
            self._sent, self._lost = self._sent + last.sent, self._lost + last.lost
        if self._round_seconds < 1.5 * last.rtt or self._allowed < 20 + 8 * last.burst:
            return
        if self._sent < _HELD_BACK * self._allowed and self._lost <= _MOST_LOSS_TO_RESTART * self._sent > 0:
            is_crowded = self.info.rtt_us > 2 * self.info.least_rtt_us + 5000
            self._restart("reno" if is_crowded else "bbr")
        self._round_seconds = self._allowed = self._sent = self._lost = 0.0
