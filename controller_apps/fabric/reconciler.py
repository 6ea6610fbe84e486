"""Makes the switches hold what the apps have declared, by sending only the difference.

Work goes in rounds. A round is a sequence of steps, and every switch confirms a step before any gets the next:
first additions and changes, stage by stage, and then deletions in reverse. So a packet is only ever led onto a
path that is already there.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from controller_apps.fabric.channel import Channel
from switch_models.entries import Change, Counted, Entry, Key, Rule, groups_used_by
from switch_models.notation import format_entry
from switch_models.pipeline import Owner, is_ours, is_shared, stage_of

log = logging.getLogger("fabric")

STALL_SECONDS = 2.0
AUDIT_SECONDS = 3.0
_AUDITED_ENTRIES_PER_SECOND = 5000
_LONGEST_TICK_SECONDS = 0.3
_FIRST_READS_AT_ONCE = 2


class Refusal(NamedTuple):
    owner: Owner | None
    dpid: int
    entry: Entry
    error: str


@dataclass
class _Tables:
    """One connected switch."""

    channel: Channel
    installed: dict[Key, Entry] = field(default_factory=dict)  # As they will be when all that was sent is done.
    is_read: bool = False
    refused: dict[Key, Refusal] = field(default_factory=dict)
    unconfirmed: bool = False
    audited: float = 0.0
    sent_during_audit: set[Key] | None = None


_Place = tuple[int, Key]
# For each switch, the entries to install, with None for a deletion.
_Step = dict[int, dict[Key, Entry | None]]


class Reconciler:
    def __init__(self, describe: Callable[[Refusal], str], first_read: Callable[[int], None]) -> None:
        self._describe = describe
        self._first_read = first_read
        self._wanted: dict[int, dict[Key, Entry]] = defaultdict(dict)
        self._places: dict[tuple[Owner, int | None], Set[_Place]] = {}  # What each call of `declare` replaces.
        self._owners: dict[_Place, Owner] = {}  # Of groups and meters, which have no cookie.
        self._switches: dict[int, _Tables] = {}
        self._dirty: dict[int, set[Key]] = defaultdict(set)
        self._steps: deque[_Step] = deque()
        self._awaited: set[int] = set()
        self._unread: deque[int] = deque()
        self._being_read: set[int] = set()
        self._seconds_waited = self._last_tick = self._next_audit = 0.0
        self._after_this_round: list[Callable[[], None]] = []
        self._after_next_round: list[Callable[[], None]] = []
        self.waves: dict[Key, Callable[[int], int]] = {}  # A route changes in each switch's wave, lowest first.
        self.on_audit: list[Callable[[int, list[Counted]], None]] = []  # Each gets a switch's entries and counters.

    def declare(self, owner: Owner, entries: Iterable[tuple[int, Entry]], part: int | None = None) -> None:
        """Replaces all that an owner has, or one numbered part of it, as (dpid, entry) pairs."""
        new = {(dpid, entry.key): entry for dpid, entry in entries}
        old = self._places.get((owner, part), frozenset())
        for dpid, key in new.keys() - old:
            if held := self._wanted[dpid].get(key):
                raise ValueError(f"{format_entry(held)} already belongs to {self.owner_of(dpid, held)}")
        for dpid, key in old - new.keys():
            self._owners.pop((dpid, key), None)
            self.amend(key, [(dpid, None)])
        for (dpid, key), entry in new.items():
            if self._wanted[dpid].get(key) != entry:
                self.amend(key, [(dpid, entry)])
                if not isinstance(entry, Rule):
                    self._owners[dpid, key] = owner
        self._places[owner, part] = set(new)
        if not new:
            del self._places[owner, part]

    def amend(self, key: Key, entries: Iterable[tuple[int, Entry | None]]) -> None:
        """Sets or deletes one rule on many switches, for a caller that keeps track of where it is."""
        for dpid, entry in entries:
            _record(self._wanted[dpid], key, entry)
            if dpid in self._switches:
                self._dirty[dpid].add(key)

    def withdraw(self, owner: Owner) -> None:
        self.declare(owner, ())

    def when_installed(self, callback: Callable[[], None]) -> None:
        """Calls back when the switches have answered for all that is declared by now."""
        self._after_next_round.append(callback)

    def owners(self) -> set[Owner]:
        return {owner for owner, _ in self._places}

    def switches_of(self, owner: Owner) -> set[int]:
        return {dpid for dpid, _ in self._places.get((owner, None), ())}

    def owner_of(self, dpid: int, entry: Entry) -> Owner | None:
        return Owner.of(entry.cookie) if isinstance(entry, Rule) else self._owners.get((dpid, entry.key))

    def wanted(self, dpid: int) -> list[Entry]:
        return list(self._wanted[dpid].values())

    def installed(self, dpid: int) -> Mapping[Key, Entry]:
        return self._switches[dpid].installed if dpid in self._switches else {}

    def refusals(self) -> list[Refusal]:
        return [refusal for tables in self._switches.values() for refusal in tables.refused.values()]

    def is_responsive(self, dpid: int) -> bool:
        tables = self._switches.get(dpid)
        return tables is not None and tables.is_read and (not tables.unconfirmed or dpid in self._awaited)

    @property
    def in_round(self) -> bool:
        return bool(self._steps or self._awaited)

    @property
    def is_idle(self) -> bool:
        return not (self.in_round or self._dirty) and all(
            t.is_read and not t.unconfirmed for t in self._switches.values()
        )

    def connect(self, dpid: int, channel: Channel, now: float) -> None:
        self.disconnect(dpid)
        self._switches[dpid] = _Tables(channel, audited=now)
        self._unread.append(dpid)
        self._read_next()

    def disconnect(self, dpid: int) -> None:
        self._switches.pop(dpid, None)
        self._dirty.pop(dpid, None)
        self._awaited.discard(dpid)
        for step in self._steps:
            step.pop(dpid, None)

    def tick(self, now: float) -> None:
        """Stops waiting for stalled switches, and audits the others in turn, at a bounded cost."""
        # Time in which the controller itself was busy does not count against a switch.
        self._seconds_waited += min(now - self._last_tick, _LONGEST_TICK_SECONDS)
        self._last_tick = now
        self._being_read.clear()  # A stalled switch holds its place for no longer than this.
        self._read_next()
        if self._seconds_waited > STALL_SECONDS:
            for dpid in self._awaited:
                log.warning("switch %016x confirms no changes; going on without it", dpid)
            self._awaited.clear()
        for dpid, tables in sorted(self._switches.items(), key=lambda item: item[1].audited):
            if self._next_audit > now or now - tables.audited < AUDIT_SECONDS:
                break
            if tables.is_read and tables.sent_during_audit is None:
                tables.audited = now
                self._audit(dpid)
                cost = len(tables.installed) / _AUDITED_ENTRIES_PER_SECOND
                self._next_audit = max(self._next_audit, now - 0.2) + cost

    def advance(self) -> None:
        """Sends the next step of the current round, if the last is confirmed."""
        while self._steps and not self._awaited:
            self._seconds_waited = 0.0
            for dpid, entries in self._steps.popleft().items():
                self._send(dpid, entries)
        while self._after_this_round and not self.in_round:
            self._after_this_round.pop(0)()

    def start_round(self) -> bool:
        """False if there is nothing to do."""
        steps: dict[tuple[int, int, int], _Step] = defaultdict(lambda: defaultdict(dict))
        for dpid in list(filter(self.is_responsive, self._dirty)):
            tables, wanted = self._switches[dpid], self._wanted[dpid]
            for key in self._dirty.pop(dpid):
                new, old = wanted.get(key), tables.installed.get(key)
                if new == old:
                    tables.refused.pop(key, None)
                elif new:
                    wave_of = self.waves.get(key)
                    steps[0, stage_of(new), wave_of(dpid) if wave_of else 0][dpid][key] = new
                elif old:
                    steps[1, -stage_of(old), 0][dpid][key] = None
        self._steps.extend(steps[order] for order in sorted(steps))
        self._after_this_round, self._after_next_round = self._after_next_round, []
        has_work = bool(self._steps or self._after_this_round)
        self.advance()
        return has_work

    def _send(self, dpid: int, entries: Mapping[Key, Entry | None]) -> None:
        tables = self._switches[dpid]
        if tables.unconfirmed:
            self._dirty[dpid].update(entries)  # It has stalled, and catches up in a later round.
            return
        if any(new is None and is_shared(tables.installed.get(key)) for key, new in entries.items()):
            # A switch would delete the rules that use a group along with it. So it waits for a later audit.
            used = {
                key for held in tables.installed.values() if held.key not in entries for key in groups_used_by(held)
            }
            entries = {key: new for key, new in entries.items() if key not in used}
        changes = [Change(old, new) for key, new in entries.items() if (old := tables.installed.get(key)) != new]
        for key, entry in entries.items():
            _record(tables.installed, key, entry)
        if tables.sent_during_audit is not None:
            tables.sent_during_audit.update(entries)
        tables.unconfirmed = True
        self._awaited.add(dpid)
        tables.channel.apply(changes, partial(self._confirmed, dpid, entries.keys()))

    def _confirmed(self, dpid: int, keys: Iterable[Key], errors: Mapping[Change, str]) -> None:
        tables = self._switches[dpid]
        tables.unconfirmed, self._seconds_waited = False, 0.0
        self._awaited.discard(dpid)
        known = {tables.refused.pop(key) for key in tables.refused.keys() & keys}
        for change, error in errors.items():
            entry = change.new or change.old
            assert entry is not None
            _record(tables.installed, entry.key, change.old)
            refusal = tables.refused[entry.key] = Refusal(self.owner_of(dpid, entry), dpid, entry, error)
            if refusal not in known:
                log.error("%s", self._describe(refusal))

    def _read_next(self) -> None:
        """A few at a time: one process may run all switches, and forwards nothing while it lists their entries."""
        while self._unread and len(self._being_read) < _FIRST_READS_AT_ONCE:
            tables = self._switches.get(dpid := self._unread.popleft())
            if tables and not tables.is_read and tables.sent_during_audit is None:
                self._being_read.add(dpid)
                self._audit(dpid)

    def _audit(self, dpid: int) -> None:
        tables = self._switches[dpid]
        tables.sent_during_audit = set()
        tables.channel.read(partial(self._audited, dpid))

    def _audited(self, dpid: int, found: list[Counted]) -> None:
        """Every difference is sent again, which also retries what the switch refused."""
        tables = self._switches[dpid]
        actual = {counted.entry.key: counted.entry for counted in found if is_ours(counted.entry)}
        for key in tables.sent_during_audit or ():
            _record(actual, key, tables.installed.get(key))
        if tables.is_read and (drift := _differences(actual, tables.installed)):
            one = format_entry(actual.get(key := next(iter(drift))) or tables.installed[key])
            log.warning("switch %016x: repairing %d entries that something else changed: %s", dpid, len(drift), one)
        wanted = self._wanted[dpid]
        if stale := _differences(actual, wanted):
            self._dirty[dpid] |= stale
        if tables.refused:
            self._dirty[dpid].update(tables.refused)
        # Where it can, it keeps the declared entries and lets those that it read go, which halves its memory.
        tables.installed, tables.sent_during_audit = wanted.copy(), None
        for key in stale:
            _record(tables.installed, key, actual.get(key))
        if not tables.is_read:
            tables.is_read = True
            self._being_read.discard(dpid)
            self._read_next()
            self._first_read(dpid)
        for callback in self.on_audit:
            callback(dpid, found)


def _differences(one: dict[Key, Entry], other: dict[Key, Entry]) -> set[Key]:
    if one == other:
        return set()
    return {key for key, entry in one.items() if other.get(key) != entry} | other.keys() - one.keys()


def _record(entries: dict[Key, Entry], key: Key, entry: Entry | None) -> None:
    if entry is None:
        entries.pop(key, None)
    else:
        entries[key] = entry
