"""Paces ordinary TCP sockets with a policy, from one background thread.

with socket.create_connection(address) as connection, pace(connection):
    connection.sendall(data)
"""

import atexit
import errno
import heapq
import itertools
import os
import socket
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Self

from controller_apps.rate_control.crowds import Crowd
from controller_apps.rate_control.messages import REPORT_SECONDS, Ports, Status
from controller_apps.rate_control.monitor import LONGEST_DECISION, SHORTEST_INTERVAL, Interval, Policy, first_pace
from controller_apps.rate_control.policies import NO_ANSWER, POLICIES, Kernel, MakePolicy, follows_hints
from controller_apps.rate_control.transport.control import Control, log
from controller_apps.rate_control.transport.hints import Address, Reporter
from controller_apps.rate_control.transport.tcp import CLOSE_WAIT, CONTROLS_BENEATH, ESTABLISHED, Throttle
from flowhelm.core.errors import InputError, SetupError

_SECONDS_PER_BUSY_FLOW = 0.0004  # With many flows the intervals stretch, so that the thread takes a fifth of a core.
_DORMANT_SECONDS = 0.05
_LOOKS_AT_A_POLICY = 8  # Looks are counted, not seconds, since the whole process may have been stopped for a while.


def pace(
    connection: socket.socket,
    policy: str | MakePolicy = "default",
    use_hints: bool = True,
    on_interval: Callable[[Interval], object] | None = None,
    beneath: str | None = None,
) -> "Pacing":
    """Paces a connected socket until it is closed or the result is stopped.

    `on_interval` runs on the shim's thread. `beneath` names the kernel's congestion control that runs under the cap.
    By default that is the best one that this user may have.
    """
    if connection.family not in (socket.AF_INET, socket.AF_INET6) or connection.type != socket.SOCK_STREAM:
        raise InputError("only a TCP socket can be paced")
    try:
        ends = connection.getsockname(), connection.getpeername()
    except OSError:
        raise InputError("the socket is not connected") from None
    make_policy = POLICIES.find(policy) if isinstance(policy, str) else policy
    return _pacer(os.getpid()).add(connection, ends, make_policy, use_hints, on_interval, beneath)


def control_beneath(policy: Policy | Kernel) -> str:
    """The kernel's congestion control that `pace` would run for this policy. Raises if this user may not have it."""
    with socket.socket() as trial:
        throttle = Throttle(trial)
        _put_beneath(throttle, policy.name if isinstance(policy, Kernel) else None)
        throttle.lift()
        return throttle.beneath


class Pacing:
    def __init__(
        self, pacer: "_Pacer", connection: socket.socket, on_interval: Callable[[Interval], object] | None
    ) -> None:
        self._pacer, self._on_interval = pacer, on_interval
        # A socket that its owner drops must still close. asyncio's stand-in takes no weak reference, nor needs one.
        self._connection = weakref.ref(connection) if isinstance(connection, socket.socket) else lambda: connection
        self.throttle, self.measured_at = Throttle(connection), time.monotonic()
        self.control: Control | None = None
        self.kind: type | None = None  # Of its policy.
        self.crowd: Crowd | None = None
        self.route: tuple[str, str] | None = None
        self.last: Interval | None = None

    @property
    def failure(self) -> str | None:
        """Why the policy gave way to the kernel's own control, if it did."""
        return self.control.failure if self.control else None

    @property
    def beneath(self) -> str:
        """The kernel's congestion control that runs under the cap, such as "bbr" or "cubic"."""
        return self.throttle.beneath

    @property
    def is_active(self) -> bool:
        return self in self._pacer.flows

    def sendall(self, data: bytes) -> None:
        """As the socket's own, but in pieces that keep the kernel's bursts small on a path of under 2 ms."""
        connection = self._connection()
        if connection is None:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        for piece in self.throttle.pieces(data):
            connection.sendall(piece, socket.MSG_EOR)

    def stop(self) -> None:
        """Lifts the cap, and gives the socket back its own congestion control."""
        self._pacer.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def step(self, now: float) -> float | None:
        """Ends an interval and begins the next. Returns its length, or None when there is to be none."""
        interval, self.measured_at = self.throttle.measure(now - self.measured_at), now
        connection = self._connection()
        can_send = self.throttle.info.state in (ESTABLISHED, CLOSE_WAIT) or interval.in_flight or not interval.is_idle
        if connection is None or connection.fileno() < 0 or not can_send:
            return None
        seconds = max(interval.rtt / 2, SHORTEST_INTERVAL)
        if self.control:
            interval = self.control.with_hint(interval, self.throttle.packet_bits, now)
            if self.crowd and not interval.share:
                interval = self.crowd.with_hint(id(self), interval, now)
            with self._pacer.watching(self):
                answer = self.control.decide(interval, "the kernel's control")
            if answer is None or not self.is_active:
                return None
            self.throttle.set_rate(answer.rate, interval)
            seconds = answer.seconds
        self.last = interval
        if self._on_interval:
            self._on_interval(interval)
        is_dormant = interval.is_idle and not interval.sent
        return min(max(seconds, is_dormant * _DORMANT_SECONDS), REPORT_SECONDS * 2)


class _Pacer:
    def __init__(self) -> None:
        self.flows: dict[Pacing, tuple[Address, Address]] = {}
        self._busy: set[Pacing] = set()
        self._reporters: dict[tuple[str, str], Reporter] = {}
        self._crowds = weakref.WeakValueDictionary[tuple[str, str], Crowd]()
        self._users = Counter[tuple[str, str]]()
        self._due: list[tuple[float, int, Pacing]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._question: tuple[Pacing] | None = None  # A new one each time that a flow's policy is asked.
        self._start_thread()
        threading.Thread(target=self._watch, name="flowhelm-watchdog", daemon=True).start()
        atexit.register(self._lift_all, os.getpid())

    def add(
        self,
        connection: socket.socket,
        ends: tuple[Address, Address],
        make_policy: MakePolicy,
        use_hints: bool,
        on_interval: Callable[[Interval], object] | None,
        beneath: str | None,
    ) -> Pacing:
        policy, (local, peer) = make_policy(), ends
        with self._changed:
            if ends in self.flows.values():
                raise InputError("the socket is paced already")
            flow = Pacing(self, connection, on_interval)
            first = first_pace(flow.throttle.info.rtt_us / 1e6)
            _put_beneath(flow.throttle, policy.name if isinstance(policy, Kernel) else beneath)
            if not isinstance(policy, Kernel):
                reporter = self._reporter(flow, local, peer) if use_hints else None
                flow.control = Control(policy, reporter, Ports(socket.IPPROTO_TCP, local[1], peer[1]))
                flow.kind = type(policy)
                flow.crowd = self._crowds.setdefault((local[0], peer[0]), Crowd()) if follows_hints(policy) else None
                flow.throttle.set_rate(first.rate)
            self.flows[flow] = ends
            self._schedule(flow, first.seconds)
            self._changed.notify_all()
        return flow

    def remove(self, flow: Pacing) -> None:
        with self._changed:
            if self.flows.pop(flow, None) is None:
                return
            self._busy.discard(flow)
            flow.throttle.lift()
            if flow.control:
                flow.control.end()
            if flow.route:
                self._users[flow.route] -= 1
                if not self._users[flow.route]:
                    del self._users[flow.route]
                    self._reporters.pop(flow.route).close()

    @contextmanager
    def watching(self, flow: Pacing) -> Iterator[None]:
        """Lets go of the lock while a policy thinks, so that one that hangs holds up nothing but this thread."""
        self._question = question = (flow,)
        self._changed.release()
        try:
            yield
        finally:
            self._changed.acquire()
            if self._question is question:
                self._question = None

    def _watch(self) -> None:
        looks, seen = 0, None
        while True:
            time.sleep(LONGEST_DECISION / _LOOKS_AT_A_POLICY)
            with self._changed:
                self._changed.wait_for(lambda: self.flows)
                looks, seen = looks + 1 if self._question is seen else 0, self._question
                if seen and looks >= _LOOKS_AT_A_POLICY:
                    self._abandon(seen[0].kind)

    def _abandon(self, kind: type | None) -> None:
        """All flows of a policy that hangs, since each might hold up the others for as long again."""
        log.warning("the rate policy failed, so the kernel's control takes over: %s", NO_ANSWER)
        for flow in list(self.flows):
            if flow.control and flow.kind is kind:
                flow.control.failure = NO_ANSWER
                flow.control.end(Status.FELL_BACK)
                self.remove(flow)
        self._question = None
        self._start_thread()

    def _start_thread(self) -> None:
        self._thread = threading.Thread(target=self._run, name="flowhelm-pacer", daemon=True)
        self._thread.start()

    def _reporter(self, flow: Pacing, local: Address, peer: Address) -> Reporter:
        """Flows between the same two addresses share one."""
        flow.route = local[0], peer[0]
        if flow.route not in self._reporters:
            self._reporters[flow.route] = Reporter(local, peer)
        self._users[flow.route] += 1
        return self._reporters[flow.route]

    def _schedule(self, flow: Pacing, seconds: float) -> None:
        seconds = max(seconds, len(self._busy) * _SECONDS_PER_BUSY_FLOW)
        heapq.heappush(self._due, (flow.measured_at + seconds, next(self._order), flow))

    def _run(self) -> None:
        while threading.current_thread() is self._thread:
            with self._changed:
                now = time.monotonic()
                if not self._due or self._due[0][0] > now:
                    self._changed.wait(self._due[0][0] - now if self._due else None)
                elif (flow := heapq.heappop(self._due)[2]).is_active:
                    self._step(flow, now)

    def _step(self, flow: Pacing, now: float) -> None:
        try:
            seconds = flow.step(now)
        except Exception:  # The other flows must go on.
            log.exception("pacing failed, so the kernel's control takes over")
            seconds = None
        if seconds is None or not flow.is_active:
            self.remove(flow)
        else:
            (self._busy.discard if flow.last and flow.last.is_idle else self._busy.add)(flow)
            self._schedule(flow, seconds)

    def _lift_all(self, pid: int) -> None:
        if pid != os.getpid():
            return
        for flow in list(self.flows):
            self.remove(flow)
        # Python ends a thread where it stands, and one that is inside onnxruntime then aborts the process.
        deadline = time.monotonic() + LONGEST_DECISION
        while self._question and time.monotonic() < deadline:
            time.sleep(0.001)


@cache
def _pacer(_pid: int) -> _Pacer:
    """One for each process, since a fork copies no thread."""
    return _Pacer()


def _put_beneath(throttle: Throttle, name: str | None) -> None:
    if name is None:
        _put_best_beneath(throttle)
        return
    try:
        throttle.put_beneath(name)
    except OSError as error:
        throttle.lift()
        cause = "the kernel has not loaded it" if error.errno == errno.ENOENT else error.strerror
        raise SetupError(f"cannot use {name}: {cause}. {_remedy(name)}") from None


def _put_best_beneath(throttle: Throttle) -> None:
    """If none of those that suit a cap is allowed, the socket's own stays."""
    for name in CONTROLS_BENEATH:
        with suppress(OSError):
            throttle.put_beneath(name)
            break
    if throttle.beneath != "bbr":
        _warn_once(throttle.beneath)


@cache
def _warn_once(beneath: str) -> None:
    log.warning("pacing on %s, which random loss slows, because bbr is not allowed. %s", beneath, _remedy("bbr"))


def _remedy(name: str) -> str:
    return f"Run `sudo modprobe tcp_{name}`, and see that net.ipv4.tcp_allowed_congestion_control has it"
