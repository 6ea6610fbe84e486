"""Each link's capacity, reservations and measured load: how apps learn of each other's traffic."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from typing import NamedTuple

from controller_apps.fabric.channel import PortCounters
from controller_apps.fabric.network import Link, Network, PortId
from switch_models.pipeline import Owner
from topologies.model import Topology

# The rest is for headers and probes, and keeps ordinary traffic alive.
RESERVABLE_PERCENT = 90
_SPEED_IF_UNREPORTED = 10**9
FULL_FRAME_BITS = 1518 * 8
_SHORTEST_SAMPLE_SECONDS = 0.5


class Figures(NamedTuple):
    capacity: int  # Bits a second, each way.
    delay: float
    has_queues: bool


class Ledger:
    def __init__(self, network: Network, topology: Topology | None) -> None:
        self._network = network
        self._topology = topology
        self._reservations: dict[Owner, Mapping[Link, int]] = {}
        self._reserved: Counter[Link] = Counter()
        self._samples: dict[PortId, tuple[float, int]] = {}
        self._loads: dict[PortId, tuple[float, float]] = {}  # Each with the time of the poll before its last.
        self._links_of: dict[int, set[Link]] = {}
        self.figures: dict[Link, Figures] = {}
        self.follow(network.switches.keys())

    def follow(self, touched: Set[int]) -> None:
        """Follows a change of these switches."""
        switches = self._network.switches
        for dpid in touched:
            for link in self._links_of.pop(dpid, ()):
                self.figures.pop(link, None)
        for dpid in touched & switches.keys():
            cables = defaultdict(list)
            for link in sorted(self._links_of.setdefault(dpid, self._network.links_of(dpid))):
                cables[link.a.dpid, link.b.dpid].append(link)
            for parallel in cables.values():
                self.figures |= {link: self._figures(link, i, len(parallel)) for i, link in enumerate(parallel)}
        for gone in [port for port in self._samples if port.dpid in touched and not self._network.port(port)]:
            del self._samples[gone]
            self._loads.pop(gone, None)

    def reserved(self, link: Link) -> int:
        return self._reserved[link]

    def reservations(self) -> dict[Link, int]:
        return dict(self._reserved)

    def free(self, link: Link) -> int:
        return self.figures[link].capacity * RESERVABLE_PERCENT // 100 - self._reserved[link]

    def load(self, sender: PortId) -> float:
        """Bits a second that left this port, between the last two polls."""
        return self._loads[sender][0] if sender in self._loads else 0.0

    def load_span(self, sender: PortId) -> tuple[float, float] | None:
        """The times of those polls, so that an app can take its own traffic out of the load."""
        return (self._loads[sender][1], self._samples[sender][0]) if sender in self._loads else None

    def reserve(self, owner: Owner, bandwidth: Mapping[Link, int]) -> None:
        """Replaces the owner's reservations. Each holds in both directions."""
        for link, rate in self._reservations.pop(owner, {}).items():
            self._reserved[link] -= rate
            if not self._reserved[link]:
                del self._reserved[link]
        self._reserved.update(bandwidth)
        if bandwidth:
            self._reservations[owner] = bandwidth

    def release(self, owner: Owner) -> None:
        self.reserve(owner, {})

    def measure(self, dpid: int, counters: Mapping[int, PortCounters], now: float) -> None:
        for number, (_, sent_bytes) in counters.items():
            if number not in self._network.switches[dpid].ports:
                continue
            port = PortId(dpid, number)
            then, sent_before = self._samples.setdefault(port, (now, sent_bytes))
            if now - then >= _SHORTEST_SAMPLE_SECONDS:
                self._loads[port] = max(sent_bytes - sent_before, 0) * 8 / (now - then), then
                self._samples[port] = now, sent_bytes

    def _figures(self, link: Link, index: int, count: int) -> Figures:
        spec = self._topology and self._topology.link((link.a.dpid, link.b.dpid), index, count)
        shaped = [self._network.switches[end.dpid].queues.get(end.number) for end in link]
        stated = [rate for rate in (*shaped, spec and spec.capacity) if rate]
        capacity = min(stated or [self._network[end].speed or _SPEED_IF_UNREPORTED for end in link])
        delay = spec.delay if spec and spec.delay is not None else FULL_FRAME_BITS / capacity
        return Figures(capacity, delay, has_queues=all(shaped))
