"""Members, streams and trees. All of this is stored, except the fields marked as passing."""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field

from controller_apps.fabric.network import PortId
from switch_models.pipeline import MAX_LABEL, Kind, Owner

# For each switch of a tree but its root, the port of another switch that feeds it.
Feeds = dict[int, PortId]
_PASSING = Field(exclude=True)


class Member(NamedTuple):
    port: PortId
    host: str
    excludes: bool  # It takes all sources but these, and else only these.
    sources: frozenset[str]

    def takes(self, source: str) -> bool:
        return (source in self.sources) != self.excludes


class Audience(NamedTuple):
    """Whom a tree has to reach, and how fast."""

    switches: frozenset[int] = frozenset()
    max_delay: float | None = None


@dataclass(frozen=True)
class Tree:
    """While it has its number, no switch changes its feed. So whichever of its changes are in, none is fed twice."""

    number: int
    feeds: Feeds
    served: dict[int, int]  # The switches with members, and their labels.

    @property
    def owner(self) -> Owner:
        return Owner(Kind.TREE, self.number)


def tree_label(number: int) -> int:
    return (number - 1) % MAX_LABEL + 1


@dataclass(eq=False)
class Stream:
    """What one source sends to one group. Without a tree, it is flooded to all switches."""

    group: str
    source: str
    port: PortId
    tree: Tree | None = None
    retired: list[Tree] = field(default_factory=list)  # These may still carry packets.
    is_confirmed: bool = True  # The switches have taken up its tree, or the lack of one.

    audience: Annotated[Audience, _PASSING] = field(default_factory=Audience)
    all_feeds: Annotated[Feeds, _PASSING] = field(default_factory=dict)  # Also those pruned from this tree.
    is_static: Annotated[bool, _PASSING] = False
    packets: Annotated[int, _PASSING] = 0
    last_active: Annotated[float, _PASSING] = 0.0

    @property
    def name(self) -> str:
        return f"{self.group} from {self.source}"

    @property
    def root(self) -> int:
        return self.port.dpid

    @property
    def trees(self) -> list[Tree]:
        return [*self.retired, self.tree] if self.tree else self.retired


@dataclass(frozen=True)
class LearnedGroup:
    address: str
    members: list[Member]
    streams: list[Stream]


class Endpoint(NamedTuple):
    """A static member or source. It follows its host, if it has one, and stays where that was last seen."""

    name: str
    port: PortId
    mac: str | None = None
    address: str = ""  # That of a source.


@dataclass(frozen=True)
class StaticGroup:
    address: str
    members: tuple[Endpoint, ...]
    sources: tuple[Endpoint, ...]
    max_delay: float | None
