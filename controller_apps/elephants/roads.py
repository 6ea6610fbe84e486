"""The network as steering sees it: the paths between two switches, and what they carry besides elephants."""

from collections import deque
from collections.abc import Mapping
from functools import lru_cache

from controller_apps.elephants import rules
from controller_apps.elephants.placement import Path, candidate_paths
from controller_apps.elephants.state import FlowId
from controller_apps.fabric import routing
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.journey import follow
from controller_apps.fabric.network import PortId, Role

_BUSY = 0.5  # Of a link's capacity.
_REVIEWS_THAT_THE_LEDGER_LAGS = 5
_PAIRS_REMEMBERED = 2**12


class Roads:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._explained: deque[Mapping[PortId, float]] = deque(maxlen=_REVIEWS_THAT_THE_LEDGER_LAGS)
        self.refresh()

    def refresh(self) -> None:
        """Follows a change of the network."""
        links = self._fabric.network.live_links()
        neighbours = routing.adjacency(links)
        hops_to = lru_cache(_PAIRS_REMEMBERED)(lambda end: routing.routes_to(end, neighbours).hops_left)
        self._between = lru_cache(_PAIRS_REMEMBERED)(
            lambda start, end: candidate_paths(start, neighbours, hops_to(end))
        )
        self.capacities = {end: self._fabric.ledger.figures[link].capacity for link in links for end in link}
        self.narrowest = min(self.capacities.values(), default=0)
        self.background: dict[PortId, float] = {}
        self.busy: set[PortId] = set()

    def measure(self, steered: Mapping[PortId, float]) -> None:
        """Takes the rate of steered flows on each link. The rest of its load is background.

        The ledger's figure is older, so it may still hold flows that have since left the link.
        """
        self._explained.append(steered)
        loads = {link: load for link in self.capacities if (load := self._fabric.ledger.load(link))}
        self.background = {
            link: max(load - max(rates.get(link, 0) for rates in self._explained), 0) for link, load in loads.items()
        }
        self.busy = {link for link, load in loads.items() if load >= _BUSY * self.capacities[link]}

    def end_of(self, flow: FlowId) -> int | None:
        host = self._fabric.hosts.by_mac.get(flow.mac)
        return host.port.dpid if host else None

    def choices(self, flow: FlowId) -> list[Path]:
        """None for a flow that stays on its switch, or whose destination is unknown."""
        end, is_responsive = self.end_of(flow), self._fabric.reconciler.is_responsive
        paths = self._between(flow.dpid, end) if end is not None and is_responsive(end) else ()
        return [path for path in paths if all(is_responsive(link.dpid) for link in path)]

    def serves(self, path: Path, flow: FlowId) -> bool:
        """Whether the path is whole, and still leads to the flow's destination."""
        ports = (self._fabric.network.port(link) for link in path if link in self.capacities)
        arrivals = [port.peer.dpid for port in ports if port and port.alive and port.peer]
        return arrivals == [*(link.dpid for link in path[1:]), self.end_of(flow)]

    def width(self, path: Path) -> int:
        return min(map(self.capacities.__getitem__, path))

    def taken_by(self, flow: FlowId) -> Path:
        """By the declared entries, whether it is steered or hashed."""
        network = self._fabric.network
        ports = network.switches[flow.dpid].numbers(Role.HOST) if flow.dpid in network.switches else ()
        if not ports or self.end_of(flow) in (None, flow.dpid):
            return ()
        start = PortId(flow.dpid, ports[0])
        return tuple(follow(network, self._fabric.reconciler.wanted, start, rules.header_fields(flow)).crossings)
