"""The live network as slices see it: each node's tier, CPU and UPF host, and what the ledger has free."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import Link, Role
from controller_apps.slicing.demand import Blueprint, Demand, traffic_of
from controller_apps.slicing.embedding import embed
from controller_apps.slicing.kernel import FROM_UPF, TO_UPF
from controller_apps.slicing.request import Terms
from controller_apps.slicing.state import Embedding, Slice
from controller_apps.slicing.substrate import Node, Placement, Span, Substrate
from flowhelm.core.errors import RefusedError
from switch_models.pipeline import Owner
from topologies.model import DEFAULT_CPU, Tier, Topology, roles_by_degree


class _Numbering(NamedTuple):
    """The network as the embedder takes it, and what its nodes and links stand for."""

    substrate: Substrate
    dpids: list[int]
    numbers: dict[int, int]
    links: list[Link]

    def placement(self, kind: str, cpu: Mapping[int, float]) -> Placement:
        no_hops = np.empty(0, np.int64)  # The substrate learns of those from the ledger.
        nodes, amounts = np.array([self.numbers[dpid] for dpid in cpu]), np.array(list(cpu.values()))
        return Placement(kind, nodes, amounts, no_hops, no_hops, np.empty(0))


class Resources:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self.tiers: Mapping[int, Tier] = {}
        self.upf_ports: dict[int, int] = {}
        self._degrees: dict[int, int] = {}
        self._with_upf_hosts: set[int] = set()  # Whether they answer or not.
        self._held: dict[Owner, tuple[str, Mapping[int, float]]] = {}  # Each slice's type and CPU.
        self._used_cpu: dict[int, float] = defaultdict(float)
        self._numbering: _Numbering | None = None
        self.follow(fabric.network.switches.keys())

    def follow(self, touched: Set[int]) -> Set[int]:
        """Follows a change of these switches, and returns all whose slices may be the worse for it."""
        switches, had_upf_hosts = self._fabric.network.switches, bool(self._with_upf_hosts)
        self._numbering = None
        # Links that are down still count, so that a failure changes no node's tier.
        degrees = {d: sum(bool(port.peer) for port in switches[d].ports.values()) for d in touched & switches.keys()}
        old_tiers = self.tiers
        if any(self._degrees.get(dpid) != degrees.get(dpid) for dpid in touched):
            self._degrees = {
                dpid: degrees[dpid] if dpid in touched else self._degrees[dpid] for dpid in sorted(switches)
            }
            topology = self._fabric.topology
            self.tiers = self._stated_tiers(topology) if topology else roles_by_degree(self._degrees)
            touched = touched | {dpid for dpid, _ in self.tiers.items() - old_tiers.items()}
        for dpid in touched:
            self._with_upf_hosts.discard(dpid)
            self.upf_ports.pop(dpid, None)
            for number in switches[dpid].numbers(Role.UPF) if dpid in switches else ():
                self._with_upf_hosts.add(dpid)
                if switches[dpid].ports[number].alive:
                    self.upf_ports[dpid] = number
        return touched if had_upf_hosts == bool(self._with_upf_hosts) else touched | switches.keys()

    def cpu(self, dpid: int) -> float:
        stated = self._fabric.topology.switch(dpid).cpu if self._fabric.topology else None
        return DEFAULT_CPU[self.tiers[dpid]] if stated is None else stated

    def free_cpu(self, dpid: int) -> float:
        return round(self.cpu(dpid) - self._used_cpu.get(dpid, 0), 9)

    def can_run_upf(self, dpid: int) -> bool:
        """In a network with no UPF host at all, a switch stands in for the UPF."""
        return dpid in self.upf_ports or not self._with_upf_hosts

    def substrate(self) -> Substrate:
        """Only switches that take new rules now are usable. Other apps reserve bandwidth too, so the ledger says."""
        substrate, dpids, _, links = self._numbered()
        substrate.graph.usable[:] = list(map(self._fabric.reconciler.is_responsive, dpids))
        substrate.graph.free[:] = substrate.graph.capacity - list(map(self._fabric.ledger.reserved, links))
        return substrate

    def demand(self, slice_: Slice, markup: float | None = None) -> Demand:
        for endpoint in slice_.endpoints:
            if not self._fabric.reconciler.is_responsive(endpoint.port.dpid):
                raise RefusedError(f"the switch of {endpoint.name} is not connected")
        terms = slice_.running
        traffic = traffic_of(terms, *(self._numbered().numbers[endpoint.port.dpid] for endpoint in slice_.endpoints))
        return Demand(slice_.name, terms.type, Blueprint.of(terms), terms.duration, traffic, terms.price, markup)

    def embed(self, slice_: Slice, method: str, preferred: Mapping[str, Sequence[int]]) -> Embedding:
        """For a slice that was admitted before, and needs nobody's consent. `preferred` holds dpids."""
        numbers, demand = self._numbered().numbers, self.demand(slice_)
        wishes = {name: [numbers[dpid] for dpid in dpids if dpid in numbers] for name, dpids in preferred.items()}
        substrate = self.substrate()
        if wishes:
            # This way primaries choose first, and so get their backups' nodes, which a search would not ensure.
            with suppress(RefusedError):
                return self.embedding(slice_.running, demand, embed(demand, substrate, "ranked", wishes))
        return self.embedding(slice_.running, demand, embed(demand, substrate, method, wishes))

    def embedding(self, terms: Terms, demand: Demand, placement: Placement) -> Embedding:
        _, dpids, _, links = self._numbered()
        nodes = {part.name: dpids[n] for part, n in zip(demand.blueprint.parts, placement.nodes, strict=True)}
        paths = defaultdict(list)
        for link, carried in zip(placement.crossed.tolist(), placement.carried.tolist(), strict=True):
            paths[carried].append(links[link])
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
        self._held[owner] = terms.type, embedding.cpu(terms)
        self._account(*self._held[owner], sign=1)

    def release(self, owner: Owner) -> None:
        self._fabric.ledger.release(owner)
        if held := self._held.pop(owner, None):
            self._account(*held, sign=-1)

    def _account(self, kind: str, cpu: Mapping[int, float], sign: int) -> None:
        for dpid, amount in cpu.items():
            self._used_cpu[dpid] = round(self._used_cpu[dpid] + sign * amount, 9)
        if self._numbering:
            substrate = self._numbering.substrate
            (substrate.hold if sign > 0 else substrate.release)(self._numbering.placement(kind, cpu))

    def _stated_tiers(self, topology: Topology) -> dict[int, Tier]:
        return {dpid: topology.roles.get(topology.names.get(dpid, ""), "edge") for dpid in self._degrees}

    def _numbered(self) -> _Numbering:
        """Made only when a slice is to be embedded, which most changes of a large network do not call for."""
        if not self._numbering:
            network, ledger = self._fabric.network, self._fabric.ledger
            dpids, links = list(self.tiers), network.live_links()
            numbers = {dpid: number for number, dpid in enumerate(dpids)}
            nodes = [Node(network.switch_name(d), self.tiers[d], self.cpu(d), self.can_run_upf(d)) for d in dpids]
            spans = [
                Span(
                    network.link_name(link),
                    (numbers[link.a.dpid], numbers[link.b.dpid]),
                    ledger.free(link) + ledger.reserved(link),
                    ledger.figures[link].delay,
                )
                for link in links
            ]
            self._numbering = _Numbering(Substrate(nodes, spans), dpids, numbers, links)
            for held in self._held.values():
                self._numbering.substrate.hold(self._numbering.placement(*held))
        return self._numbering
