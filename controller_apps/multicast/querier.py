"""Asks each host port who its members are, and lets those that stop answering go."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import NamedTuple

from controller_apps.fabric.network import PortId
from controller_apps.multicast.membership import Membership
from controller_apps.multicast.messages import ip_version, query_frame, read_report
from controller_apps.multicast.rules import seconds_to_report

# A port's first queries come sooner than RFC 3376 has them, and want quicker answers: its members are waiting.
_STARTUP_SECONDS = 1.0
_REPEAT_SECONDS = 1.0  # A host repeats a change within this time by itself (RFC 3376, 8.11).
_LONGEST_REQUERY_PAUSE = 8.0


class _Series(NamedTuple):
    due: float
    sent: int


@dataclass
class _Requery:
    """Extra general queries, on a port that may have lost reports. They slow down for as long as that goes on."""

    due: float
    left: int = 0
    pause: float = _STARTUP_SECONDS
    answers_until: float = 0.0


class Querier:
    def __init__(self, membership: Membership, emit: Callable[[PortId, bytes], None]) -> None:
        self._membership, self._emit = membership, emit
        self._general: dict[PortId, _Series] = {}
        self._specific: dict[tuple[PortId, str], _Series] = {}
        self._requeries: dict[PortId, _Requery] = {}

    def start_over(self) -> None:
        self._general.clear()

    def receive(self, port: PortId, frame: bytes, now: float) -> None:
        if not (report := read_report(frame)):
            return
        before = self._membership.changes
        for group in self._membership.hear(port, report, now):
            self._ask_for_group(port, group, 0, now)
        is_awaited = port in self._requeries and now <= self._requeries[port].answers_until
        if is_awaited and report.is_current_state and self._membership.changes > before:
            self.requery(port, now)  # An answer with news proves a loss, and may itself have come only in part.

    def requery(self, port: PortId, now: float) -> bool:
        """Asks a port again soon. True if that starts a new run of queries."""
        if port not in self._general:
            return False  # It gets its startup queries when it can be heard.
        is_new = port not in self._requeries
        requery = self._requeries.setdefault(port, _Requery(now + _REPEAT_SECONDS))
        requery.left = self._membership.settings.robustness
        return is_new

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
        for port, requery in list(self._requeries.items()):
            if port not in audible or (not requery.left and now >= requery.due + _LONGEST_REQUERY_PAUSE):
                del self._requeries[port]
            elif requery.left and now >= requery.due:
                self._ask_again(port, requery, now)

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

    def _ask_again(self, port: PortId, requery: _Requery, now: float) -> None:
        """Older hosts spread their reports over the time to answer, which must let them through the port's meter."""
        needed = max(_STARTUP_SECONDS, seconds_to_report(self._membership.used[port]))
        response_seconds = min(needed, self._membership.settings.response_seconds)
        for version in (4, 6):
            self._send(port, version, None, response_seconds)
        requery.left -= 1
        requery.answers_until = now + response_seconds + _REPEAT_SECONDS
        requery.due = now + max(requery.pause, response_seconds)
        requery.pause = min(2 * requery.pause, _LONGEST_REQUERY_PAUSE)

    def _ask_for_group(self, port: PortId, group: str, sent: int, now: float) -> None:
        settings = self._membership.settings
        self._send(port, ip_version(group), group, settings.last_member_interval)
        self._specific[port, group] = _Series(now + settings.last_member_interval, sent + 1)
        if sent + 1 >= settings.robustness:
            del self._specific[port, group]

    def _send(self, port: PortId, version: int, group: str | None, response_seconds: float) -> None:
        settings = self._membership.settings
        self._emit(port, query_frame(version, group, response_seconds, settings.robustness, settings.query_interval))
