"""A model of one switch's forwarding: given its entries, where does a packet come out?"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address

from switch_models.entries import (
    ANY,
    IN_PORT,
    Action,
    Bucket,
    ClearInPort,
    Entry,
    Group,
    Output,
    PopTag,
    PushTag,
    Resubmit,
    Rule,
    SetField,
    Spread,
    ToGroup,
    Value,
)
from switch_models.hashing import choose_port
from switch_models.pipeline import TAG_PRESENT

# Header fields by their OpenFlow names. The model knows one VLAN tag, its meters pass everything, and it makes no
# truncated copies.
Packet = dict[str, int | str]
_MAX_LOOKUPS = 64


@dataclass
class Outcome:
    rules: list[Rule] = field(default_factory=list)
    outputs: list[tuple[int, Packet]] = field(default_factory=list)


class Datapath:
    def __init__(self, entries: Iterable[Entry], is_live: Callable[[int], bool]) -> None:
        self._is_live = is_live
        self._groups: dict[int, Group] = {}
        self._tables: dict[int, list[Rule]] = defaultdict(list)
        for entry in entries:
            if isinstance(entry, Group):
                self._groups[entry.id] = entry
            elif isinstance(entry, Rule):
                self._tables[entry.table].append(entry)
        for rules in self._tables.values():
            rules.sort(key=lambda rule: -rule.priority)

    def process(self, in_port: int, packet: Packet) -> Outcome:
        outcome = Outcome()
        self._look_up(0, packet | {"in_port": in_port}, outcome)
        return outcome

    def _look_up(self, table: int, packet: Packet, outcome: Outcome) -> None:
        matching = (r for r in self._tables[table] if all(_matches(packet.get(f), v) for f, v in r.match))
        rule = next(matching, None)
        if rule is None or len(outcome.rules) == _MAX_LOOKUPS:
            return
        outcome.rules.append(rule)
        self._apply(rule.actions, packet, outcome)
        if rule.goto is not None:
            self._look_up(rule.goto, packet, outcome)

    def _apply(self, actions: Iterable[Action], packet: Packet, outcome: Outcome) -> None:
        for action in actions:
            match action:
                case Output(port):
                    self._output(port, packet, outcome)
                case Spread() if chosen := choose_port(action, packet, self._is_live):
                    self._output(chosen, packet, outcome)
                case ToGroup(group):
                    for bucket in self._buckets_run(group):
                        self._apply(bucket.actions, dict(packet), outcome)
                case Resubmit(table):
                    self._look_up(table, packet, outcome)
                case SetField(name, value):
                    packet[name] = value
                case PushTag():
                    packet.update(vlan_vid=TAG_PRESENT, vlan_pcp=0)
                case PopTag():
                    packet.pop("vlan_vid", None)
                    packet.pop("vlan_pcp", None)
                case ClearInPort():
                    packet["in_port"] = 0

    def _buckets_run(self, group: int) -> Iterable[Bucket]:
        if group in self._groups and self._groups[group].type == "all":
            return self._groups[group].buckets
        return filter(None, [self._live_bucket(group)])

    def _live_bucket(self, group: int, depth: int = 0) -> Bucket | None:
        for bucket in self._groups[group].buckets if group in self._groups and depth < _MAX_LOOKUPS else ():
            _, port, watched = bucket
            if port == watched == ANY or self._is_live(port) or self._live_bucket(watched, depth + 1):
                return bucket
        return None

    def _output(self, port: int, packet: Packet, outcome: Outcome) -> None:
        if port != packet["in_port"]:
            outcome.outputs.append((int(packet["in_port"]) if port == IN_PORT else port, dict(packet)))


def _matches(actual: int | str | None, wanted: Value) -> bool:
    if not isinstance(wanted, tuple):
        return (actual or 0) == wanted
    value, mask = wanted
    return _as_number(actual or 0) & _as_number(mask) == _as_number(value)


def _as_number(value: int | str) -> int:
    if isinstance(value, int):
        return value
    is_mac = len(value) == 17 and value[2::3] == ":::::"
    return int(value.replace(":", ""), 16) if is_mac else int(ip_address(value))
