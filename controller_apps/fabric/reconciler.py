"""Makes the switches hold what the apps have declared, by sending only the difference.

Work goes in rounds. A round is a sequence of steps, and every switch confirms a step before any gets the next:
first additions and changes, stage by stage, and then deletions in reverse. So a packet is only ever led onto a
path that is already there.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from controller_apps.fabric.channel import Channel
from switch_models.entries import Change, Counted, Entry, Key, Rule
from switch_models.notation import format_entry
from switch_models.pipeline import Owner, Stage, is_ours, stage_of

log = logging.getLogger("fabric")

STALL_SECONDS = 2.0
AUDIT_SECONDS = 3.0
_AUDITED_ENTRIES_PER_SECOND = 1000


class Refusal(NamedTuple):
    owner: Owner | None
    dpid: int
    entry: Entry
    error: str


class _Wanted(NamedTuple):
    entry: Entry
    owner: Owner


@dataclass
class _Tables:
    """One connected switch."""

    channel: Channel
    installed: dict[Key, Entry] = field(default_factory=dict)  # As they will be when all that was sent is done.
    is_read: bool = False
    dirty: set[Key] = field(default_factory=set)
    refused: dict[Key, Refusal] = field(default_factory=dict)
    unconfirmed: bool = False
    audited: float = 0.0
    sent_during_audit: set[Key] | None = None


# For each switch, the entries to install, with None for a deletion.
_Step = dict[int, dict[Key, Entry | None]]


class Reconciler:
    def __init__(self, describe: Callable[[Refusal], str], first_read: Callable[[int], None]) -> None:
        self._describe = describe
        self._first_read = first_read
        self._declared: dict[Owner, dict[tuple[int, Key], Entry]] = {}
        self._waves: dict[Owner, Mapping[int, int]] = {}
        self._wanted: dict[int, dict[Key, _Wanted]] = defaultdict(dict)
        self._switches: dict[int, _Tables] = {}
        self._steps: deque[_Step] = deque()
        self._awaited: set[int] = set()
        self._step_sent = 0.0
        self._next_audit = 0.0
        self._after_this_round: list[Callable[[], None]] = []
        self._after_next_round: list[Callable[[], None]] = []
        self.on_audit: list[Callable[[int, list[Counted]], None]] = []  # Each gets a switch's entries and counters.

    def declare(
        self, owner: Owner, entries: Iterable[tuple[int, Entry]], waves: Mapping[int, int] | None = None
    ) -> None:
        """Replaces all that an owner has, as (dpid, entry) pairs. Its routes change wave by wave, lowest first."""
        new = {(dpid, entry.key): entry for dpid, entry in entries}
        old = self._declared.get(owner, {})
        changed = [(place, entry) for place, entry in new.items() if old.get(place) != entry]
        for (dpid, key), entry in changed:
            if key in self._wanted[dpid] and self._wanted[dpid][key].owner != owner:
                raise ValueError(f"{format_entry(entry)} already belongs to {self._wanted[dpid][key].owner}")
        for dpid, key in old.keys() - new.keys():
            del self._wanted[dpid][key]
            self._mark(dpid, key)
        for (dpid, key), entry in changed:
            self._wanted[dpid][key] = _Wanted(entry, owner)
            self._mark(dpid, key)
        self._declared[owner], self._waves[owner] = new, waves or {}
        if not new:
            del self._declared[owner], self._waves[owner]

    def withdraw(self, owner: Owner) -> None:
        self.declare(owner, ())

    def when_installed(self, callback: Callable[[], None]) -> None:
        """Calls back when the switches have answered for all that is declared by now."""
        self._after_next_round.append(callback)

    def owners(self) -> list[Owner]:
        return list(self._declared)

    def switches_of(self, owner: Owner) -> set[int]:
        return {dpid for dpid, _ in self._declared.get(owner, ())}

    def owner_of(self, dpid: int, entry: Entry) -> Owner | None:
        if isinstance(entry, Rule):
            return Owner.of(entry.cookie)
        wanted = self._wanted[dpid].get(entry.key)
        return wanted.owner if wanted else None

    def wanted(self, dpid: int) -> list[Entry]:
        return [wanted.entry for wanted in self._wanted[dpid].values()]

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
        return not self.in_round and all(t.is_read and not (t.dirty or t.unconfirmed) for t in self._switches.values())

    def connect(self, dpid: int, channel: Channel, now: float) -> None:
        self.disconnect(dpid)
        self._switches[dpid] = _Tables(channel)
        self._audit(dpid, now)

    def disconnect(self, dpid: int) -> None:
        self._switches.pop(dpid, None)
        self._awaited.discard(dpid)
        for step in self._steps:
            step.pop(dpid, None)

    def tick(self, now: float) -> None:
        """Stops waiting for stalled switches, and audits the others in turn, at a bounded cost."""
        if now - self._step_sent > STALL_SECONDS:
            for dpid in self._awaited:
                log.warning("switch %016x confirms no changes; going on without it", dpid)
            self._awaited.clear()
        for dpid, tables in sorted(self._switches.items(), key=lambda item: item[1].audited):
            if self._next_audit > now or now - tables.audited < AUDIT_SECONDS:
                break
            if tables.sent_during_audit is None:
                self._audit(dpid, now)
                cost = len(tables.installed) / _AUDITED_ENTRIES_PER_SECOND
                self._next_audit = max(self._next_audit, now - 0.2) + cost

    def advance(self, now: float) -> None:
        """Sends the next step of the current round, if the last is confirmed."""
        while self._steps and not self._awaited:
            self._step_sent = now
            for dpid, entries in self._steps.popleft().items():
                self._send(dpid, entries)
        while self._after_this_round and not self.in_round:
            self._after_this_round.pop(0)()

    def start_round(self, now: float) -> bool:
        """False if there is nothing to do."""
        steps: dict[tuple[int, int, int], _Step] = defaultdict(lambda: defaultdict(dict))
        for dpid, tables in self._switches.items():
            if not (tables.dirty and self.is_responsive(dpid)):
                continue
            for key in tables.dirty:
                wanted, installed = self._wanted[dpid].get(key), tables.installed.get(key)
                if wanted and wanted.entry != installed:
                    stage = stage_of(wanted.entry)
                    wave = self._waves[wanted.owner].get(dpid, 0) if stage is Stage.ROUTES else 0
                    steps[0, stage, wave][dpid][key] = wanted.entry
                elif installed and not wanted:
                    steps[1, -stage_of(installed), 0][dpid][key] = None
                else:
                    tables.refused.pop(key, None)
            tables.dirty.clear()
        self._steps.extend(steps[order] for order in sorted(steps))
        self._after_this_round, self._after_next_round = self._after_next_round, []
        has_work = bool(self._steps or self._after_this_round)
        self.advance(now)
        return has_work

    def _mark(self, dpid: int, key: Key) -> None:
        if dpid in self._switches:
            self._switches[dpid].dirty.add(key)

    def _send(self, dpid: int, entries: Mapping[Key, Entry | None]) -> None:
        tables = self._switches[dpid]
        if tables.unconfirmed:
            tables.dirty.update(entries)  # It has stalled, and catches up in a later round.
            return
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
        tables.unconfirmed = False
        self._awaited.discard(dpid)
        known = {tables.refused.pop(key) for key in tables.refused.keys() & keys}
        for change, error in errors.items():
            entry = change.new or change.old
            assert entry is not None
            _record(tables.installed, entry.key, change.old)
            refusal = tables.refused[entry.key] = Refusal(self.owner_of(dpid, entry), dpid, entry, error)
            if refusal not in known:
                log.error("%s", self._describe(refusal))

    def _audit(self, dpid: int, now: float) -> None:
        tables = self._switches[dpid]
        tables.audited, tables.sent_during_audit = now, set()
        tables.channel.read(partial(self._audited, dpid))

    def _audited(self, dpid: int, found: list[Counted]) -> None:
        """Every difference is sent again, which also retries what the switch refused."""
        tables = self._switches[dpid]
        actual = {counted.entry.key: counted.entry for counted in found if is_ours(counted.entry)}
        for key in tables.sent_during_audit or ():
            _record(actual, key, tables.installed.get(key))
        if tables.is_read and (drift := {entry.key for entry in set(actual.values()) ^ set(tables.installed.values())}):
            log.warning("switch %016x: repairing %d entries that something else changed", dpid, len(drift))
        wanted = self._wanted[dpid]
        tables.dirty.update(key for key, (entry, _) in wanted.items() if actual.get(key) != entry)
        tables.dirty.update(actual.keys() - wanted.keys(), tables.refused)
        tables.installed, tables.sent_during_audit = actual, None
        if not tables.is_read:
            tables.is_read = True
            self._first_read(dpid)
        for callback in self.on_audit:
            callback(dpid, found)


def _record(entries: dict[Key, Entry], key: Key, entry: Entry | None) -> None:
    if entry is None:
        entries.pop(key, None)
    else:
        entries[key] = entry
