"""What a switch holds, as immutable values: rules, groups and meters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

IN_PORT = 0xFFFFFFF8
CONTROLLER = 0xFFFFFFFD
ANY = 0xFFFFFFFF

# Fields have their OpenFlow 1.3 names. Addresses are text, and a masked value is a pair.
Value = int | str | tuple[int, int] | tuple[str, str]
Match = tuple[tuple[str, Value], ...]
Key = tuple[object, ...]


@dataclass(frozen=True, slots=True)
class Output:
    port: int

    def __str__(self) -> str:
        return {IN_PORT: "in_port", CONTROLLER: "controller"}.get(self.port, f"output:{self.port}")


@dataclass(frozen=True, slots=True)
class Copy:
    """Outputs only the first bytes of the packet."""

    port: int
    length: int

    def __str__(self) -> str:
        return f"copy:{self.port}({self.length} bytes)"


@dataclass(frozen=True, slots=True)
class Spread:
    """Outputs to one of the live ports, chosen by a hash of the flow and the basis."""

    basis: int
    ports: tuple[int, ...]

    def __str__(self) -> str:
        return f"spread:{'|'.join(map(str, self.ports))}"


@dataclass(frozen=True, slots=True)
class ToGroup:
    group: int

    def __str__(self) -> str:
        return f"group:{self.group}"


@dataclass(frozen=True, slots=True)
class SetField:
    name: str
    value: int | str


@dataclass(frozen=True, slots=True)
class Resubmit:
    """Runs another table, and then goes on with the rule."""

    table: int


@dataclass(frozen=True, slots=True)
class PushTag:
    def __str__(self) -> str:
        return "push_vlan"


@dataclass(frozen=True, slots=True)
class PopTag:
    def __str__(self) -> str:
        return "pop_vlan"


@dataclass(frozen=True, slots=True)
class ClearInPort:
    """Lets the packet leave by any port, also the one that it came in on."""

    def __str__(self) -> str:
        return "clear_in_port"


@dataclass(frozen=True, slots=True)
class Foreign:
    """Something read from a switch that Flowhelm never installs."""

    text: str

    def __str__(self) -> str:
        return self.text


Action = Output | Copy | Spread | ToGroup | SetField | Resubmit | PushTag | PopTag | ClearInPort | Foreign


class Rule(NamedTuple):
    table: int
    priority: int
    match: Match
    actions: tuple[Action, ...]
    goto: int | None
    meter: int | None
    cookie: int

    @property
    def key(self) -> Key:
        return self[:3]


class Bucket(NamedTuple):
    """Live if the port or group that it watches is, or if it watches nothing."""

    actions: tuple[Action, ...] = ()
    watch_port: int = ANY
    watch_group: int = ANY


@dataclass(frozen=True, slots=True)
class Group:
    """A failover group runs its first bucket that is live. One of type `all` runs each, on a copy of the packet."""

    id: int
    buckets: tuple[Bucket, ...]
    type: str = "failover"

    @property
    def key(self) -> Key:
        return ("group", self.id)


@dataclass(frozen=True, slots=True)
class Meter:
    """Drops what exceeds a token bucket, counted in `kbit` or in `packets`."""

    id: int
    per_second: int
    burst: int
    unit: str

    @property
    def key(self) -> Key:
        return ("meter", self.id)


Entry = Rule | Group | Meter


def groups_used_by(entry: Entry) -> Iterator[Key]:
    for part in entry.buckets if isinstance(entry, Group) else [entry] if isinstance(entry, Rule) else ():
        yield from (Group(action.group, ()).key for action in part.actions if isinstance(action, ToGroup))


class Change(NamedTuple):
    """Adds where there is no old entry, deletes where there is no new one, and else modifies."""

    old: Entry | None
    new: Entry | None


class Counted(NamedTuple):
    """An entry as read from a switch. Only rules have counters."""

    entry: Entry
    packets: int = 0
    bytes: int = 0
