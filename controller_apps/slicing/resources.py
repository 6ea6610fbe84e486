"""The live network as slices see it: each node's tier, CPU and UPF host, and what the ledger has free."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import Role
from controller_apps.slicing.demand import Blueprint, Demand, traffic_of
from controller_apps.slicing.embedding import embed
from controller_apps.slicing.kernel import FROM_UPF, TO_UPF
from controller_apps.slicing.request import Terms
from controller_apps.slicing.state import Embedding, Slice
from controller_apps.slicing.substrate import Node, Placement, Span, Substrate
from flowhelm.core.errors import RefusedError
from switch_models.pipeline import Owner
from topologies.model import DEFAULT_CPU, Tier, roles_by_degree


class Resources:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self.tiers: Mapping[int, Tier] = {}
        self.upf_ports: Mapping[int, int] = {}
        self._has_upf_hosts = False
        self.refresh()

    def refresh(self) -> None:
        """Follows a change of the network. No slice holds CPU after this, until it is held again."""
        topology, switches = self._fabric.topology, self._fabric.network.switches
        if topology:
            self.tiers = {dpid: topology.roles.get(topology.names.get(dpid, ""), "edge") for dpid in switches}
        else:
            # Links that are down still count, so that a failure changes no node's tier.
            degrees = {
                dpid: sum(bool(port.peer) for port in switches[dpid].ports.values()) for dpid in sorted(switches)
            }
            self.tiers = roles_by_degree(degrees)
        upfs = [(end, port) for end, port in self._fabric.network.ports() if port.role is Role.UPF]
        self.upf_ports = {end.dpid: end.number for end, port in upfs if port.alive}
        self._has_upf_hosts = bool(upfs)
        self._build_substrate()

    def cpu(self, dpid: int) -> float:
        stated = self._fabric.topology.switch(dpid).cpu if self._fabric.topology else None
        return DEFAULT_CPU[self.tiers[dpid]] if stated is None else stated

    def free_cpu(self, dpid: int) -> float:
        return self._substrate.graph.free_cpu.item(self._node_numbers[dpid])

    def can_run_upf(self, dpid: int) -> bool:
        """In a network with no UPF host at all, a switch stands in for the UPF."""
        return dpid in self.upf_ports or not self._has_upf_hosts

    def substrate(self) -> Substrate:
        """Only switches that take new rules now are usable. Other apps reserve bandwidth too, so the ledger says."""
        graph = self._substrate.graph
        graph.usable[:] = list(map(self._fabric.reconciler.is_responsive, self._dpids))
        graph.free[:] = list(map(self._fabric.ledger.free, self._links))
        return self._substrate

    def demand(self, slice_: Slice, markup: float | None = None) -> Demand:
        for endpoint in slice_.endpoints:
            if not self._fabric.reconciler.is_responsive(endpoint.port.dpid):
                raise RefusedError(f"the switch of {endpoint.name} is not connected")
        terms = slice_.running
        traffic = traffic_of(terms, *(self._node_numbers[endpoint.port.dpid] for endpoint in slice_.endpoints))
        return Demand(slice_.name, terms.type, Blueprint.of(terms), terms.duration, traffic, terms.price, markup)

    def embed(self, slice_: Slice, method: str, preferred: Mapping[str, Sequence[int]]) -> Embedding:
        """For a slice that was admitted before, and needs nobody's consent. `preferred` holds dpids."""
        numbers, demand = self._node_numbers, self.demand(slice_)
        wishes = {name: [numbers[dpid] for dpid in dpids if dpid in numbers] for name, dpids in preferred.items()}
        substrate = self.substrate()
        if wishes:
            # This way primaries choose first, and so get their backups' nodes, which a search would not ensure.
            with suppress(RefusedError):
                return self.embedding(slice_.running, demand, embed(demand, substrate, "ranked", wishes))
        return self.embedding(slice_.running, demand, embed(demand, substrate, method, wishes))

    def embedding(self, terms: Terms, demand: Demand, placement: Placement) -> Embedding:
        nodes = {part.name: self._dpids[n] for part, n in zip(demand.blueprint.parts, placement.nodes, strict=True)}
        paths = defaultdict(list)
        for link, carried in zip(placement.crossed.tolist(), placement.carried.tolist(), strict=True):
            paths[carried].append(self._links[link])
        return Embedding(
            {name: nodes[name] for name in terms.graph.functions},
            (tuple(paths[TO_UPF]), tuple(paths[FROM_UPF])),
            tuple(tuple(paths[number]) for number in range(len(terms.graph.links))),
        )

    def obstacle(self, terms: Terms, embedding: Embedding) -> str | None:
        """Why an embedding, which holds no resources at present, is no longer possible."""
        network, ledger = self._fabric.network, self._fabric.ledger
        for link, rate in embedding.bandwidth(terms).items():
            if not network.is_live(link):
                return f"link {network.link_name(link)} is down"
            if ledger.free(link) < rate:
                return f"link {network.link_name(link)} has less capacity than it had"
        for dpid, demand in embedding.cpu(terms).items():
            if dpid not in network.switches or self.free_cpu(dpid) < round(demand, 9):
                return f"node {network.switch_name(dpid)} has less CPU than it had"
        if not self.can_run_upf(upf := embedding.nodes[terms.graph.upf]):
            return f"the UPF host on {network.switch_name(upf)} is down"
        if not terms.allows_delay(self.delay(embedding)):
            return "its path is slower than it was"
        return None

    def delay(self, embedding: Embedding) -> float:
        return sum(self._fabric.ledger.figures[link].delay for leg in embedding.legs for link in leg)

    def hold(self, owner: Owner, terms: Terms, embedding: Embedding) -> None:
        self._fabric.ledger.reserve(owner, embedding.bandwidth(terms))
        cpu, no_hops = embedding.cpu(terms), np.empty(0, np.int64)  # The substrate learns of those from the ledger.
        nodes, amounts = np.array([self._node_numbers[dpid] for dpid in cpu]), np.array(list(cpu.values()))
        self._held[owner] = Placement(terms.type, nodes, amounts, no_hops, no_hops, np.empty(0))
        self._substrate.hold(self._held[owner])

    def release(self, owner: Owner) -> None:
        self._fabric.ledger.release(owner)
        if placement := self._held.pop(owner, None):
            self._substrate.release(placement)

    def _build_substrate(self) -> None:
        network, ledger = self._fabric.network, self._fabric.ledger
        self._dpids, self._links = sorted(network.switches), network.live_links()
        self._node_numbers = numbers = {dpid: number for number, dpid in enumerate(self._dpids)}
        nodes = [Node(network.switch_name(d), self.tiers[d], self.cpu(d), self.can_run_upf(d)) for d in self._dpids]
        spans = [
            Span(
                network.link_name(link),
                (numbers[link.a.dpid], numbers[link.b.dpid]),
                ledger.free(link) + ledger.reserved(link),
                ledger.figures[link].delay,
            )
            for link in self._links
        ]
        self._substrate = Substrate(nodes, spans)
        self._held: dict[Owner, Placement] = {}
