"""Rules that a user's own app declares. They see what hosts send, before the rest of the pipeline does."""

import zlib
from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import NamedTuple

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import Role, Switch
from switch_models.entries import Action, Key, Match, Rule, Value
from switch_models.openflow import as_read_back
from switch_models.pipeline import Kind, Owner, Table

PRIORITIES = range(80)
_ABOVE_HOST_PORTS = 220  # And below the rules for links, UPF hosts and probes.


class Filter(NamedTuple):
    priority: int
    match: Match
    actions: tuple[Action, ...]
    goes_on: bool
    switch: str | None


def drop(*actions: Action, priority: int = 0, switch: str | None = None, **match: Value) -> Filter:
    """Runs the actions, and forwards no further. The fields are OpenFlow 1.3's, as `OFPMatch` takes them."""
    if priority not in PRIORITIES:
        raise ValueError(f"a filter's priority must be from 0 to {PRIORITIES[-1]}")
    return Filter(priority, as_read_back(match), actions, False, switch)


def allow(*actions: Action, priority: int = 0, switch: str | None = None, **match: Value) -> Filter:
    """Runs the actions, and then the fabric forwards the packet."""
    return drop(*actions, priority=priority, switch=switch, **match)._replace(goes_on=True)


class Filters:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._sets: dict[Owner, tuple[str, list[Filter]]] = {}
        fabric.owner_names[Kind.USER] = lambda owner: self._sets[owner][0] if owner in self._sets else "a former app"

    def replace(self, name: str, filters: Iterable[Filter]) -> None:
        self._sets[Owner(Kind.USER, zlib.crc32(name.encode()))] = name, list(filters)
        for owner in self._sets:
            for dpid in self._fabric.network.switches:
                self._fabric.reconciler.declare(owner, (), part=dpid)  # A rule may pass to another owner.
            self._fabric.equip(owner, partial(self._rules, owner))

    def _rules(self, asking: Owner, switch: Switch) -> list[Rule]:
        """If two sets have a filter with the same priority and match, the set that came first keeps it."""
        taken: dict[Key, Rule] = {}
        names = None, *self._fabric.network.accepted_names(switch.dpid)
        for owner, (_, filters) in self._sets.items():
            for port, wanted in product(switch.numbers(Role.HOST), filters):
                if wanted.switch in names and (rule := _rule(owner, wanted, port)):
                    taken.setdefault(rule.key, rule)
        return [rule for rule in taken.values() if Owner.of(rule.cookie) == asking]


def _rule(owner: Owner, wanted: Filter, port: int) -> Rule | None:
    match = {"in_port": port, **dict(wanted.match)}
    goto = Table.SOURCE if wanted.goes_on else None
    rule = owner.rule(Table.PORT, _ABOVE_HOST_PORTS + wanted.priority, *wanted.actions, goto=goto)
    return rule._replace(match=tuple(sorted(match.items()))) if match["in_port"] == port else None
