"""Finds out what is behind each port, and whether each link still carries packets.

No verdict rests on the clock alone. Silence counts only between two answers from the switch to a poll of its
counters, so a stalled switch or controller delays a verdict and never causes one.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cache

from controller_apps.fabric.channel import PortCounters
from controller_apps.fabric.network import Network, Port, PortId, Role
from controller_apps.fabric.probes import Probe, ProbeKind, Signer

log = logging.getLogger("fabric")

_HELLO_SECONDS = 1.0
# Open vSwitch caches a flow for 10 s after each hello, and goes through all such flows before a backup takes over.
_HELLO_SECONDS_IF_SURE = 60.0
_FRESH_SECONDS = 1.0
_MEMORY_SECONDS = 2.5
_POLLS_UNTIL_HOST_PORT = 3
_QUIET_POLLS_UNTIL_DEAD = 3
# Pings get lost on a link that is merely full, so one that still delivers packets is given much longer.
_BUSY_POLLS_UNTIL_DEAD = 20
_ONE_WAY_SECONDS_UNTIL_BLOCKED = 2.0


@dataclass
class _Watch:
    """What the probes have shown at one port."""

    hello_sent: float = -_HELLO_SECONDS
    heard: Probe | None = None
    heard_since: float = 0.0
    candidate: PortId | None = None  # Hellos passed both ways, and a ping is out.
    switch_seen: float = -_MEMORY_SECONDS
    unanswered: int = 0  # Ticks with a ping and no pong.
    polls: int = 0  # Polls answered meanwhile.
    quiet_polls: int = 0  # Of those, the latest run in which the port received nothing at all.
    received: int = -1
    is_pinger: bool = False
    is_sure: bool = False  # It has heard its peer's hello, and since then missed no ping and heard no stranger.


class Discovery:
    def __init__(
        self, network: Network, emit: Callable[[PortId, bytes], None], is_ready: Callable[[int], bool]
    ) -> None:
        self._network, self._emit, self._is_ready = network, emit, is_ready
        self._in_doubt: set[int] = set()
        self._memory = _MEMORY_SECONDS  # Of a hello, on a link that may be probed less often than a new port.
        self._signer = Signer()
        self._watches: dict[PortId, _Watch] = defaultdict(_Watch)

    def forget(self, port_id: PortId) -> None:
        self._watches.pop(port_id, None)
        self._in_doubt.add(port_id.dpid)

    def greet(self, port_id: PortId, now: float) -> None:
        """Takes a link that has come back into use without waiting for the next tick."""
        port = self._network[port_id]
        if port.peer and port.up and self._is_up(port.peer):
            self._send(ProbeKind.PING, port_id, now)

    def tick(self, now: float, due: Iterable[int], pace: float) -> Set[int]:
        """Probes the switches that are due, which each is every `pace` seconds, and those with a port in doubt.

        Returns the latter, to be polled for a verdict.
        """
        self._memory = _MEMORY_SECONDS * max(pace, 1)
        is_ready, switches = cache(self._is_ready), self._network.switches
        visited, self._in_doubt = self._in_doubt.union(due) & switches.keys(), set()
        for dpid in sorted(visited):
            if not is_ready(dpid):
                self._in_doubt.add(dpid)
                continue
            for number, port in switches[dpid].ports.items():
                if port.up and port.role is not Role.AGENT:
                    self._probe(PortId(dpid, number), port, is_ready, now)
        return set(filter(is_ready, self._in_doubt))

    def _probe(self, port_id: PortId, port: Port, is_ready: Callable[[int], bool], now: float) -> None:
        watch, is_probing = self._watches[port_id], port.role is Role.PROBING
        watch.is_sure &= port.alive and watch.unanswered == 0
        is_sure = watch.is_sure and port.peer and self._watches[port.peer].is_sure
        pause = _HELLO_SECONDS_IF_SURE if is_sure else _HELLO_SECONDS
        if is_probing or (port.role is not Role.UPF and now - watch.hello_sent >= pause):
            watch.hello_sent = now
            self._send(ProbeKind.HELLO, port_id, now)
        if port.role is Role.HOST:
            return
        watch.is_pinger = is_probing or not (port.peer and port.peer < port_id and is_ready(port.peer.dpid))
        if watch.is_pinger:
            # A UPF host returns frames as they are.
            self._send(ProbeKind.PONG if port.role is Role.UPF else ProbeKind.PING, port_id, now)
        watch.unanswered += 1
        if is_probing or _is_suspect(port, watch):
            self._in_doubt.add(port_id.dpid)

    def polled(self, dpid: int, counters: Mapping[int, PortCounters], now: float) -> None:
        for number, port in self._network.switches[dpid].ports.items():
            port_id = PortId(dpid, number)
            watch = self._watches[port_id]
            received = counters[number].received_packets if number in counters else -1
            if port.role is Role.PROBING and port.up and watch.unanswered:
                watch.polls += 1
                if watch.polls >= _POLLS_UNTIL_HOST_PORT and now - watch.switch_seen > _MEMORY_SECONDS:
                    self._reassign(port_id, Role.HOST)
            elif _is_suspect(port, watch):
                watch.polls += 1
                watch.quiet_polls = watch.quiet_polls + 1 if received == watch.received else 0
                if watch.is_pinger and self._is_dead(port, watch):
                    self._network.set_alive(port_id, False, "it answers no probe")
            watch.received = received

    def receive(self, port_id: PortId, frame: bytes, now: float) -> None:
        probe = self._signer.verify(frame)
        if probe is None or not self._is_up(port_id) or not self._is_up(probe.origin):
            return
        # An old probe may be a replay, or the controller may be behind. It counts for all but a new link.
        is_fresh = now - probe.sent <= _FRESH_SECONDS
        if probe.kind is ProbeKind.PONG and probe.origin == port_id:
            self._on_pong(port_id, is_fresh, now)
        elif probe.kind is ProbeKind.HELLO and probe.origin != port_id:
            self._watches[port_id].switch_seen = now
            if is_fresh:
                self._on_hello(port_id, probe, now)

    def _on_hello(self, port_id: PortId, hello: Probe, now: float) -> None:
        """A link needs fresh hellos both ways and then a pong, which no replay can supply."""
        port, watch = self._network[port_id], self._watches[port_id]
        if watch.is_sure and watch.heard and hello.origin != port.peer:
            watch.is_sure, watch.heard = False, watch.heard._replace(sent=now)  # Its peer gets time to speak up.
        last = watch.heard if watch.heard and now - watch.heard.sent < self._memory else None
        if port.role is Role.UPF or (last and last.origin == hello.origin and hello.sent <= last.sent):
            return
        if last and last.origin == port.peer != hello.origin:
            return  # A third switch on a shared segment must not take the link over.
        watch.heard, watch.heard_since = hello, watch.heard_since if last else now
        if hello.origin == port.peer:
            watch.is_sure = True
            return
        if port.role is Role.HOST and now - watch.heard_since >= _ONE_WAY_SECONDS_UNTIL_BLOCKED:
            log.warning("blocking %s: probes from another port keep arriving there", self._network.port_name(port_id))
            self._reassign(port_id, Role.PROBING)
        back = self._watches[hello.origin].heard
        if back and back.origin == port_id and now - back.sent <= _FRESH_SECONDS:
            watch.candidate = hello.origin
            self._send(ProbeKind.PING, port_id, now)
        else:
            self._send(ProbeKind.HELLO, port_id, now)

    def _on_pong(self, port_id: PortId, is_fresh: bool, now: float) -> None:
        port, watch = self._network[port_id], self._watches[port_id]
        candidate, watch.candidate = watch.candidate, None
        if is_fresh and candidate and candidate != port.peer and self._is_up(candidate):
            self._network.add_link(port_id, candidate)
        if port.role is Role.UPF or (port.peer and self._is_up(port.peer)):
            self._network.set_alive(port_id, True)
        else:
            watch.switch_seen = now  # One of our switches is there, which has not connected yet.
        for end in filter(None, (port_id, port.peer)):
            self._reset_counts(end)

    def _is_dead(self, port: Port, watch: _Watch) -> bool:
        quiet = max(watch.quiet_polls, self._watches[port.peer].quiet_polls if port.peer else 0)
        return watch.polls >= _BUSY_POLLS_UNTIL_DEAD or min(quiet, watch.polls - 1) >= _QUIET_POLLS_UNTIL_DEAD

    def _reassign(self, port_id: PortId, role: Role) -> None:
        for end in filter(None, (port_id, self._network[port_id].peer)):
            self._reset_counts(end)
        self._network.set_role(port_id, role)

    def _reset_counts(self, port_id: PortId) -> None:
        watch = self._watches[port_id]
        watch.unanswered = watch.polls = watch.quiet_polls = 0

    def _is_up(self, port_id: PortId) -> bool:
        port = self._network.port(port_id)
        return port is not None and port.up

    def _send(self, kind: ProbeKind, port_id: PortId, now: float) -> None:
        self._emit(port_id, self._signer.frame(Probe(kind, port_id, now)))


def _is_suspect(port: Port, watch: _Watch) -> bool:
    return port.alive and watch.unanswered > 1
