"""The live network as slices see it: each node's tier, CPU and UPF host, and what the ledger has free."""

import math
from collections import defaultdict
from collections.abc import Mapping

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import Role
from controller_apps.slicing.embedding import Embedding, Node, Span, Substrate
from controller_apps.slicing.request import Terms
from switch_models.pipeline import Owner
from topologies.model import DEFAULT_CPU, Tier, roles_by_degree


class Resources:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._cpu_held: dict[int, dict[Owner, float]] = defaultdict(dict)
        self.tiers: Mapping[int, Tier] = {}
        self.upf_ports: Mapping[int, int] = {}
        self._has_upf_hosts = False
        self.refresh()

    def refresh(self) -> None:
        """Follows a change of the network."""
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

    def cpu(self, dpid: int) -> float:
        stated = self._fabric.topology.switch(dpid).cpu if self._fabric.topology else None
        return DEFAULT_CPU[self.tiers[dpid]] if stated is None else stated

    def free_cpu(self, dpid: int) -> float:
        return round(self.cpu(dpid) - math.fsum(self._cpu_held[dpid].values()), 9)

    def can_run_upf(self, dpid: int) -> bool:
        """In a network with no UPF host at all, a switch stands in for the UPF."""
        return dpid in self.upf_ports or not self._has_upf_hosts

    def substrate(self) -> Substrate:
        """Only switches that take new rules now."""
        network, ledger = self._fabric.network, self._fabric.ledger
        nodes = {
            dpid: Node(switch.name, self.tiers[dpid], self.free_cpu(dpid), self.can_run_upf(dpid))
            for dpid, switch in network.switches.items()
            if self._fabric.reconciler.is_responsive(dpid)
        }
        links = (link for link in network.live_links() if link.a.dpid in nodes and link.b.dpid in nodes)
        return Substrate(nodes, {link: Span(ledger.free(link), ledger.figures[link].delay) for link in links})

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
        for dpid, demand in embedding.cpu(terms).items():
            self._cpu_held[dpid][owner] = demand

    def release(self, owner: Owner) -> None:
        self._fabric.ledger.release(owner)
        for held in self._cpu_held.values():
            held.pop(owner, None)
