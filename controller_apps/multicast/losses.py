"""Tells which host ports may have lost a report on its way to the controller.

A host says twice that it has joined, and then nothing until it is queried. A report that has matched its port's rule
is counted there, whether a meter, a packet-in queue or the controller drops it later. One that a full socket drops
before the tables leaves no trace, so a burst is taken as a sign of that.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

from controller_apps.fabric.network import PortId

_BURST_EVENTS, _BURST_SECONDS = 20, 1.0


@dataclass
class _Account:
    received: int = 0  # By the controller.
    matched: int = 0  # By the switch, as of its last audit.
    missing: int = 0  # The most that these two have differed. The switch's counter lags, so they may differ by less.


class LossDetector:
    def __init__(self) -> None:
        self._accounts: dict[PortId, _Account] = defaultdict(_Account)
        self._events: Counter[int] = Counter()
        self._window_end = 0.0

    def count_report(self, port: PortId) -> None:
        self._accounts[port].received += 1

    def count_events(self, dpid: int, count: int) -> None:
        """Joins, leaves and new streams, each of which takes the switch's slow path and changes its tables."""
        self._events[dpid] += count

    def ports_with_losses(self, counters: Iterable[tuple[PortId, int]]) -> Iterator[PortId]:
        """Takes how many reports each port's rule has matched."""
        for port, matched in counters:
            account = self._accounts[port]
            # A counter that has started again may hide any number of losses.
            if matched - account.received > account.missing or matched < account.matched:
                account.missing = matched - account.received
                yield port
            account.matched = matched

    def switches_with_bursts(self, now: float) -> set[int]:
        found = {dpid for dpid, count in self._events.items() if count >= _BURST_EVENTS}
        if now >= self._window_end:
            self._window_end = now + _BURST_SECONDS
            self._events.clear()
        for dpid in found:
            del self._events[dpid]
        return found

    def keep_only(self, ports: Set[PortId]) -> None:
        for port in self._accounts.keys() - ports:
            del self._accounts[port]
