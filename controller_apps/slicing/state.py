"""An admitted slice, as it is stored."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from controller_apps.fabric.network import Link, PortId
from controller_apps.slicing.request import Terms
from switch_models.pipeline import MAX_LABEL, Kind, Owner

# A slice tags the way to its UPF with an odd label, and the way on from there with the next one.
LABELS = range(1, MAX_LABEL, 2)
MAX_SLICES = 2000

Path = tuple[Link, ...]


@dataclass(frozen=True)
class Embedding:
    """A placement by dpids and ports, which outlast a change of the network as the substrate's numbers do not."""

    nodes: dict[str, int]  # For each function.
    legs: tuple[Path, Path]  # From the first endpoint to the UPF, and from there to the second.
    paths: tuple[Path, ...]  # For each virtual link.

    def cpu(self, terms: Terms) -> dict[int, float]:
        demand: dict[int, float] = defaultdict(float)
        for name, node in self.nodes.items():
            demand[node] += terms.graph.functions[name].cpu
        return demand

    def bandwidth(self, terms: Terms) -> Counter[Link]:
        rates = [terms.bandwidth, terms.bandwidth, *(link.bandwidth for link in terms.graph.links)]
        demand: Counter[Link] = Counter()
        for path, rate in zip(self.legs + self.paths, rates, strict=True):
            demand.update(dict.fromkeys(path, rate))
        return demand


class Endpoint(NamedTuple):
    """A host on a port. The same MAC address on another port is outside the slice."""

    name: str
    mac: str
    port: PortId
    port_mac: str


@dataclass(frozen=True)
class Slice:
    id: int
    name: str
    terms: Terms
    endpoints: tuple[Endpoint, Endpoint]
    expires: float  # In Unix seconds, by the wall clock.
    embedding: Embedding | None  # With none it holds nothing, and its traffic is best effort.
    label: int
    has_backups: bool = True  # After a failure it goes without them, if they no longer fit.
    failure: str = ""  # What degraded it.
    shortage: str = ""  # Why it cannot be embedded whole again.

    @property
    def running(self) -> Terms:
        """The terms that the embedding is for."""
        return self.terms if self.has_backups else self.terms.without_backups()

    @property
    def reason(self) -> str:
        state = "it runs without backups" if self.failure and self.embedding else ""
        return "; ".join(filter(None, (self.failure, self.shortage, state)))

    @property
    def switches(self) -> frozenset[int]:
        """Of its endpoints, its functions and all its paths."""
        nodes, paths = (
            (self.embedding.nodes, self.embedding.legs + self.embedding.paths) if self.embedding else ({}, ())
        )
        ends = [
            *(endpoint.port for endpoint in self.endpoints),
            *(end for path in paths for link in path for end in link),
        ]
        return frozenset([*nodes.values(), *(end.dpid for end in ends)])

    @property
    def owner(self) -> Owner:
        return Owner(Kind.SLICE, self.id)
