"""Declares the fabric's own entries: those of each switch, the tree for broadcasts, the routes and the hosts."""

from collections import defaultdict
from collections.abc import Iterable, Set
from typing import NamedTuple

from controller_apps.fabric import rules
from controller_apps.fabric.hosts import Hosts
from controller_apps.fabric.network import Link, Network, PortId, Role
from controller_apps.fabric.reconciler import Reconciler
from controller_apps.fabric.routing import Routing
from switch_models.pipeline import Owner


class _Reach(NamedTuple):
    """Where a host is, and which switches know of it."""

    port: PortId
    label: int
    switches: frozenset[int]


class Forwarding:
    def __init__(self, network: Network, hosts: Hosts, reconciler: Reconciler) -> None:
        self._network, self._hosts, self._reconciler = network, hosts, reconciler
        self._routing = Routing(network, reconciler)
        self._tree = {link for link in network.links() if network[link.a].in_tree}
        self._islands: dict[int, int] = {}  # For each switch, one that stands for all that it can reach.
        self._edge_switches: set[int] = set()
        self._fellows: dict[int, frozenset[int]] = {}  # For each edge switch, all those of its island.
        self._owners: dict[int, tuple[Owner, Owner]] = {}
        self._reaches: dict[str, _Reach] = {}

    def follow_network(self, touched: set[int]) -> None:
        """Adds the switches whose links join or leave the tree."""
        switches = self._network.switches
        has_regrown = self._mend_tree(touched)
        for dpid in touched:
            for owner in self._owners.pop(dpid, ()):
                if dpid not in switches or owner.number != switches[dpid].label:
                    self._reconciler.withdraw(owner)
        edges = self._edge_switches - touched
        for dpid in touched & switches.keys():
            switch = switches[dpid]
            own, route = self._owners[dpid] = rules.switch_owner(switch), rules.route_owner(switch.label)
            self._reconciler.declare(own, [(dpid, entry) for entry in rules.switch_entries(switch)])
            if switch.numbers(Role.HOST):
                edges.add(dpid)
            else:
                self._reconciler.withdraw(route)
        self._routing.follow(touched, edges)
        for dpid in touched & edges:
            label = switches[dpid].label
            self._reconciler.declare(rules.route_owner(label), [(dpid, rule) for rule in rules.arrival_rules(label)])
        if has_regrown or edges != self._edge_switches:
            self._edge_switches = edges
            self._group_edge_switches()

    def follow_hosts(self, macs: Iterable[str]) -> None:
        for mac in macs:
            old, new = self._reaches.pop(mac, None), None
            if host := self._hosts.by_mac.get(mac):
                dpid = host.port.dpid
                new = self._reaches[mac] = _Reach(host.port, self._network.switches[dpid].label, self._fellows[dpid])
            if old != new:
                self._move_host(mac, old, new)

    def _move_host(self, mac: str, old: _Reach | None, new: _Reach | None) -> None:
        """Only switches with host ports know of hosts."""
        self._reconciler.declare(rules.host_owner(mac), rules.host_entries(mac, new.port) if new else ())
        knew, know = (reach.switches if reach else frozenset() for reach in (old, new))
        remote = rules.remote_host_rule(mac, new.label if new else 0)
        self._reconciler.amend(remote.key, ((dpid, None) for dpid in knew - know))
        if new:
            to_tell = know - knew if old and old[:2] == new[:2] else know
            local = rules.local_host_rule(mac, new.port.number)
            self._reconciler.amend(remote.key, ((d, local if d == new.port.dpid else remote) for d in to_tell))

    def _group_edge_switches(self) -> None:
        by_island = defaultdict(list)
        for dpid in self._edge_switches:
            by_island[self._islands.get(dpid, dpid)].append(dpid)
        old, self._fellows = self._fellows, {}
        has_changed = False
        for members in map(frozenset, by_island.values()):
            before = old.get(next(iter(members)))
            has_changed |= before != members
            self._fellows |= dict.fromkeys(members, before if before and before == members else members)
        if has_changed:
            self.follow_hosts(list(self._reaches))

    def _mend_tree(self, touched: set[int]) -> bool:
        """True if the tree lost a link, or islands met."""
        network, islands = self._network, self._islands
        is_cut = not all(network.is_live(link) for link in self._tree if link.a.dpid in touched)
        has_regrown = is_cut or any(
            islands.get(dpid, dpid) != islands.get(far, far)
            for dpid in touched & network.switches.keys()
            for _, far in network.neighbours(dpid)
        )
        if has_regrown:
            tree, self._islands = spanning_forest(network.live_links(), self._tree)
            touched.update(end.dpid for link in tree ^ self._tree for end in link)
            self._tree = tree
        for dpid in touched & network.switches.keys():
            for number, port in network.switches[dpid].ports.items():
                port.in_tree = port.peer is not None and Link.between(PortId(dpid, number), port.peer) in self._tree
        return has_regrown


def spanning_forest(links: Iterable[Link], current: Set[Link]) -> tuple[set[Link], dict[int, int]]:
    """The links for broadcasts, and for each switch on a link, one switch that stands for its island.

    Every current link that still works is kept, so a change only ever joins trees, and cannot close a loop.
    """
    islands: dict[int, list[int]] = {}
    forest = set()
    for link in sorted(links, key=current.__contains__, reverse=True):
        one, other = islands.setdefault(link.a.dpid, [link.a.dpid]), islands.setdefault(link.b.dpid, [link.b.dpid])
        if one is not other:
            small, large = (one, other) if len(one) < len(other) else (other, one)
            large += small
            islands.update(dict.fromkeys(small, large))
            forest.add(link)
    return forest, {switch: island[0] for switch, island in islands.items()}
