"""Who has joined which group, from which sources, and until when.

RFC 3376 keeps one state for each port, and asks who else is there before it ends a stream. Here each host has its
own, so a stream ends as soon as the last one has left. Only older hosts cannot be told apart, and must be asked.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from controller_apps.fabric.network import Network, PortId
from controller_apps.multicast.messages import OLDER_HOSTS, Record, RecordType, Report
from controller_apps.multicast.settings import Settings
from controller_apps.multicast.state import Member

log = logging.getLogger("multicast")

# Stands for whoever a switch was serving when the controller lost its state, until they have had time to answer.
UNKNOWN_HOSTS = "unknown hosts"
_UNKNOWN_HOSTS_SECONDS = 3.0


class _Join(NamedTuple):
    """One host's part in one group. While `until` is set, it takes every source that is not blocked."""

    until: float
    blocked: frozenset[str]
    wanted: dict[str, float]  # Each source has a time of its own, because a long list comes in several reports.

    @property
    def size(self) -> int:
        return bool(self.until or self.wanted) + len(self.blocked) + len(self.wanted)

    @property
    def filter(self) -> tuple[bool, frozenset[str]]:
        return (True, self.blocked) if self.until else (False, frozenset(self.wanted))

    @property
    def due(self) -> float:
        return min([self.until or math.inf, *self.wanted.values()])

    def after(self, record: Record, until: float) -> "_Join":
        sources = record.sources
        renewed = dict.fromkeys(sources, until)
        match record.type:
            case RecordType.IS_EXCLUDE | RecordType.TO_EXCLUDE:
                return _Join(until, sources, {})
            case RecordType.TO_INCLUDE if self.until or not sources:
                return _Join(0, frozenset(), renewed)
            case RecordType.BLOCK:
                wanted = {source: time for source, time in self.wanted.items() if source not in sources}
                return _Join(self.until, self.blocked | sources if self.until else self.blocked, wanted)
            case RecordType.ALLOW if self.until:
                return self._replace(blocked=self.blocked - sources)
        return _Join(self.until, self.blocked - sources, self.wanted | renewed)

    def at(self, now: float) -> "_Join":
        wanted = {source: time for source, time in self.wanted.items() if time > now}
        return self._replace(wanted=wanted) if self.until > now else _Join(0, frozenset(), wanted)


_LEFT = _Join(0, frozenset(), {})


class Membership:
    def __init__(self, network: Network, settings: Settings) -> None:
        self._network, self.settings = network, settings
        self._by_port: dict[PortId, dict[tuple[str, str], _Join]] = defaultdict(dict)  # By group and host.
        self._by_group: dict[str, dict[tuple[PortId, str], Member]] = {}
        self._due: dict[PortId, float] = {}  # Nothing on the port runs out earlier.
        self.used: Counter[PortId] = Counter()
        self.ignored: Counter[PortId] = Counter()
        self.changed: set[str] = set()
        self.changes = 0  # How often a member has come, gone or changed its filter.

    def groups(self) -> Collection[str]:
        return self._by_group.keys()

    def members(self, group: str) -> list[Member]:
        return list(self._by_group.get(group, {}).values())

    def restore(self, group: str, member: Member) -> None:
        """It has no time limit until its port is queried."""
        record = Record(RecordType.IS_EXCLUDE if member.excludes else RecordType.IS_INCLUDE, group, member.sources)
        self._set(member.port, group, member.host, _LEFT.after(record, math.inf))

    def hear(self, port: PortId, report: Report, now: float) -> Iterator[str]:
        """Yields each group of which the port now wants less, and whose other members there should speak up."""
        joins, host = self._by_port[port], report.speaks_for
        for record in report.records:
            group = record.group
            old = joins.get((group, host), _LEFT)
            new = old.after(record, now + self.settings.membership_seconds)
            is_leave = new.size < old.size if record.type is RecordType.BLOCK else bool(old.until and not new.until)
            if host == OLDER_HOSTS and is_leave:
                new = old._replace(until=min(old.until, now + self.settings.last_member_seconds))
            if host != report.mac:  # It may have joined in a newer version.
                self._set(port, group, report.mac, _LEFT)
            if self._has_room(port, new.size - old.size):
                self._set(port, group, host, new)
                if is_leave:
                    yield group

    def renew(self, port: PortId, now: float) -> None:
        """Gives the port's members their full time to answer, as after a spell in which nobody listened."""
        for (group, host), join in list(self._by_port[port].items()):
            until = now + (_UNKNOWN_HOSTS_SECONDS if host == UNKNOWN_HOSTS else self.settings.membership_seconds)
            self._set(port, group, host, _Join(join.until and until, join.blocked, dict.fromkeys(join.wanted, until)))

    def expire(self, port: PortId, now: float) -> None:
        if now >= self._due.get(port, math.inf):
            self._due.pop(port, None)
            for (group, host), join in list(self._by_port[port].items()):
                self._set(port, group, host, join.at(now))

    def keep_only(self, ports: Iterable[PortId]) -> None:
        for port in self._by_port.keys() - ports:
            self.expire(port, math.inf)
            del self._by_port[port], self.used[port], self.ignored[port]

    def _has_room(self, port: PortId, growth: int) -> bool:
        limit = self.settings.max_joins_per_port
        if growth <= 0 or self.used[port] + growth <= limit:
            return True
        if not self.ignored[port]:
            log.warning("%s is at its limit of %d joins: more are ignored", self._network.port_name(port), limit)
        self.ignored[port] += 1
        return False

    def _set(self, port: PortId, group: str, host: str, join: _Join) -> None:
        old = self._by_port[port].pop((group, host), _LEFT)
        self.used[port] += join.size - old.size
        if join.size:
            self._by_port[port][group, host] = join
            self._due[port] = min(self._due.get(port, math.inf), join.due)
        if join.filter == old.filter:
            return
        self.changed.add(group)
        self.changes += 1
        members = self._by_group.setdefault(group, {})
        members[port, host] = Member(port, host, *join.filter)
        if not join.size:
            del members[port, host]
        if not members:
            del self._by_group[group]
