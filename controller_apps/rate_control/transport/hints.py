"""A host's side of the talk with the controller: it reports its flows to one peer, and keeps their hints."""

import math
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

from controller_apps.rate_control import messages
from controller_apps.rate_control.messages import Hint, Hints, Ports, Report, Status

_NO_HINT = Hint(False, 0)
_REPORTS_UNTIL_ALONE = 10
_SECONDS_BETWEEN_LONE_REPORTS = 2.0
_SHORTEST_GAP = 0.02

Address = tuple[Any, ...]  # As sockets give them.


@dataclass
class _Entry:
    status: Status
    bits: int
    hint: Hint = _NO_HINT
    expires: float = -math.inf


class Reporter:
    """It never blocks or raises: with no controller there are just no hints."""

    def __init__(self, local: Address, peer: Address) -> None:
        self._entries: dict[Ports, _Entry] = {}
        self._nonce = secrets.token_bytes(8)
        self._reported_at, self._unanswered, self._has_news = -math.inf, 0, False
        self._socket = _open(local, peer)

    def update(self, flow: Ports, status: Status, bits: float) -> None:
        if entry := self._entries.get(flow):
            self._has_news |= status >= Status.ENDED
            # A flow that was busy at any time since the last report wants more.
            entry.status, entry.bits = max(entry.status, status) if entry.status < Status.ENDED else status, round(bits)
        elif status < Status.ENDED:
            self._entries[flow], self._has_news = _Entry(status, round(bits)), True

    def hint(self, flow: Ports, now: float) -> Hint:
        entry = self._entries.get(flow)
        return entry.hint if entry and now < entry.expires else _NO_HINT

    def exchange(self, now: float) -> None:
        """Takes in the hints that have come, and reports if that is due."""
        with suppress(OSError):
            while self._socket:
                self._take(Hints.decode(self._socket.recv(2048)), now)
        gap = _SHORTEST_GAP if self._has_news else messages.REPORT_SECONDS
        if now - self._reported_at >= (
            _SECONDS_BETWEEN_LONE_REPORTS if self._unanswered > _REPORTS_UNTIL_ALONE else gap
        ):
            self._reported_at = now
            self._report()

    def close(self) -> None:
        self._report()
        if self._socket:
            self._socket.close()

    def _take(self, hints: Hints | None, now: float) -> None:
        if hints and secrets.compare_digest(hints.nonce, self._nonce):
            self._unanswered = 0
            for flow, hint in hints.flows.items():
                if entry := self._entries.get(flow):
                    entry.hint, entry.expires = hint, now + messages.HINT_SECONDS

    def _report(self) -> None:
        rows = [(flow, (entry.status, entry.bits)) for flow, entry in self._entries.items()]
        for first in range(0, len(rows) if self._socket else 0, messages.MOST_FLOWS):
            with suppress(OSError):
                assert self._socket
                self._socket.send(Report(self._nonce, dict(rows[first : first + messages.MOST_FLOWS])).encode())
        self._entries = {flow: entry for flow, entry in self._entries.items() if entry.status < Status.ENDED}
        for entry in self._entries.values():
            entry.status = Status.IDLE
        self._unanswered, self._has_news = self._unanswered + bool(rows), False


def is_loopback(address: Address) -> bool:
    return ip_address(_unmapped(address)[0]).is_loopback


def _open(local: Address, peer: Address) -> socket.socket | None:
    if is_loopback(peer):
        return None
    local, peer, opened = _unmapped(local), _unmapped(peer), None
    try:
        opened = socket.socket(socket.AF_INET6 if ":" in peer[0] else socket.AF_INET, socket.SOCK_DGRAM)
        opened.setblocking(False)
        # Where no switch takes the report, it must not leave the local network.
        if opened.family == socket.AF_INET:
            opened.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)
        else:
            opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, 1)
        opened.bind((local[0], 0, *local[2:]))
        opened.connect((peer[0], messages.PORT, *peer[2:]))
    except OSError:
        if opened:
            opened.close()
        return None
    return opened


def _unmapped(address: Address) -> Address:
    """An IPv6 socket shows its IPv4 peers as ::ffff:10.0.0.1."""
    mapped = getattr(ip_address(address[0]), "ipv4_mapped", None)
    return (str(mapped), address[1]) if mapped else address
