"""The network as steering sees it: the paths between two switches, and what they carry besides elephants.

Each thing is looked up when a flow needs it, so a large network costs no more than the part that elephants use.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache, partial

from controller_apps.elephants import rules
from controller_apps.elephants.placement import Path, candidate_paths
from controller_apps.elephants.state import FlowId
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.journey import follow
from controller_apps.fabric.network import Link, PortId, Role

_BUSY = 0.5  # Of a link's capacity.
_REVIEWS_THAT_THE_LEDGER_LAGS = 5
_PAIRS_REMEMBERED = 2**10


class Roads:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        # The most that steered flows sent on each link, in each of the latest reviews.
        self._explained = deque([defaultdict[PortId, float](float)], maxlen=_REVIEWS_THAT_THE_LEDGER_LAGS)
        self._known_exits: dict[int, dict[int, int]] = {}
        self.refresh(())

    def refresh(self, touched: Iterable[int]) -> None:
        """Follows a change of these switches."""
        for dpid in touched:
            self._known_exits.pop(dpid, None)
        self.capacity, self.narrowest = cache(self._capacity), cache(self._narrowest)
        self._between = lru_cache(_PAIRS_REMEMBERED)(partial(candidate_paths, self._exits))

    def start_review(self) -> None:
        self._explained.append(defaultdict(float))

    def explain(self, steered: Mapping[PortId, float]) -> None:
        """Takes the rate of steered flows on each link. The rest of its load is background."""
        latest = self._explained[-1]
        for link, rate in steered.items():
            latest[link] = max(latest[link], rate)

    def background(self, link: PortId) -> float:
        """The ledger's load is older than the flows' rates, so it may still hold some that have since left."""
        load = self._fabric.ledger.load(link)
        return load and max(load - max(rates.get(link, 0) for rates in self._explained), 0)

    def is_busy(self, link: PortId) -> bool:
        return self._fabric.ledger.load(link) >= _BUSY * self.capacity(link)

    def end_of(self, flow: FlowId) -> int | None:
        host = self._fabric.hosts.by_mac.get(flow.mac)
        return host.port.dpid if host else None

    def choices(self, flow: FlowId) -> list[Path]:
        """None for a flow that stays on its switch, or whose destination is unknown."""
        end = self.end_of(flow)
        if end is None or not self._fabric.reconciler.is_responsive(end):
            return []
        return [*filter(self.takes_rules, self._between(flow.dpid, end))]

    def takes_rules(self, path: Path) -> bool:
        return all(self._fabric.reconciler.is_responsive(link.dpid) for link in path)

    def serves(self, path: Path, flow: FlowId) -> bool:
        """Whether the path is whole, and still leads to the flow's destination."""
        arrivals = [
            port.peer.dpid for port in map(self._fabric.network.port, path) if port and port.alive and port.peer
        ]
        return arrivals == [*(link.dpid for link in path[1:]), self.end_of(flow)]

    def width(self, path: Path) -> float:
        return min(map(self.capacity, path))

    def taken_by(self, flow: FlowId) -> Path:
        """By the declared entries, whether it is steered or hashed."""
        network = self._fabric.network
        ports = network.switches[flow.dpid].numbers(Role.HOST) if flow.dpid in network.switches else ()
        if not ports or self.end_of(flow) in (None, flow.dpid):
            return ()
        start = PortId(flow.dpid, ports[0])
        return tuple(follow(network, self._fabric.reconciler.wanted, start, rules.header_fields(flow)).crossings)

    def _capacity(self, link: PortId) -> float:
        """No flow matters to a link that has just come or gone, until the fabric has caught up."""
        port = self._fabric.network.port(link)
        figures = port and port.peer and self._fabric.ledger.figures.get(Link.between(link, port.peer))
        return figures.capacity if figures else math.inf

    def _narrowest(self) -> int:
        return min((figures.capacity for figures in self._fabric.ledger.figures.values()), default=0)

    def _exits(self, dpid: int) -> dict[int, int]:
        if dpid not in self._known_exits and dpid in self._fabric.network.switches:
            self._known_exits[dpid] = dict(self._fabric.network.neighbours(dpid))
        return self._known_exits.get(dpid, {})
