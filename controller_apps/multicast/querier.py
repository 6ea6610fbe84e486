"""Asks each host port who its members are, and lets those that stop answering go."""

from collections.abc import Callable, Set
from typing import NamedTuple

from controller_apps.fabric.network import PortId
from controller_apps.multicast.membership import Membership
from controller_apps.multicast.messages import ip_version, query_frame, read_report

# A port's first queries come sooner than RFC 3376 has them, and want quicker answers: its members are waiting.
_STARTUP_SECONDS = 1.0


class _Series(NamedTuple):
    due: float
    sent: int


class Querier:
    def __init__(self, membership: Membership, emit: Callable[[PortId, bytes], None]) -> None:
        self._membership, self._emit = membership, emit
        self._general: dict[PortId, _Series] = {}
        self._specific: dict[tuple[PortId, str], _Series] = {}

    def start_over(self) -> None:
        self._general.clear()

    def receive(self, port: PortId, frame: bytes, now: float) -> None:
        if report := read_report(frame):
            for group in self._membership.hear(port, report, now):
                self._ask_for_group(port, group, 0, now)

    def tick(self, audible: Set[PortId], now: float) -> None:
        """Members run out of time only on ports whose reports would reach the controller."""
        for port in self._general.keys() - audible:
            del self._general[port]
        for port in audible:
            if port not in self._general:
                self._membership.renew(port, now)
            due, sent = self._general.get(port, (now, 0))
            if now >= due:
                self._ask_for_all(port, sent, now)
            self._membership.expire(port, now)
        for (port, group), (due, sent) in list(self._specific.items()):
            if now >= due:
                self._ask_for_group(port, group, sent, now)

    def _ask_for_all(self, port: PortId, sent: int, now: float) -> None:
        settings = self._membership.settings
        is_starting = sent < settings.robustness
        response_seconds = (
            min(_STARTUP_SECONDS, settings.response_seconds) if is_starting else settings.response_seconds
        )
        for version in (4, 6):
            self._send(port, version, None, response_seconds)
        pause = _STARTUP_SECONDS if sent + 1 < settings.robustness else settings.query_interval
        self._general[port] = _Series(now + pause, sent + 1)

    def _ask_for_group(self, port: PortId, group: str, sent: int, now: float) -> None:
        settings = self._membership.settings
        self._send(port, ip_version(group), group, settings.last_member_interval)
        self._specific[port, group] = _Series(now + settings.last_member_interval, sent + 1)
        if sent + 1 >= settings.robustness:
            del self._specific[port, group]

    def _send(self, port: PortId, version: int, group: str | None, response_seconds: float) -> None:
        settings = self._membership.settings
        self._emit(port, query_frame(version, group, response_seconds, settings.robustness, settings.query_interval))
