"""The controller's state, and what each event does to it. Everything here runs on one thread."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import ExitStack
from functools import partial

from controller_apps.fabric import rules
from controller_apps.fabric.channel import Channel, PortCounters, PortStatus
from controller_apps.fabric.discovery import Discovery
from controller_apps.fabric.forwarding import Forwarding
from controller_apps.fabric.host_probes import HostProbes
from controller_apps.fabric.hosts import Host, Hosts
from controller_apps.fabric.ledger import Ledger
from controller_apps.fabric.network import Network, PortId, Role, Switch
from controller_apps.fabric.probes import is_probe
from controller_apps.fabric.reconciler import Reconciler, Refusal
from flowhelm.core.store import Records, Store
from switch_models.entries import Entry, Rule
from switch_models.notation import format_entry
from switch_models.pipeline import AGENT_PORT_SUFFIX, Kind, Owner, Table
from switch_models.queues import UPF_PORT_SUFFIX, parse_queues
from topologies.model import Topology

log = logging.getLogger("fabric")

TICK_SECONDS = 0.15
_TICKS_PER_POLL = 7
_PORTS_PER_TICK = 500
_MOST_TICKS_PER_PROBE = 40
_TICKS_THAT_YIELD = 3
_SUSPECTS_PER_TICK = 8
_SECONDS_UNTIL_ABSENT = 20  # Longer than Open vSwitch waits between attempts to connect.
_SECONDS_UNTIL_FORGOTTEN = 300


class Fabric:
    def __init__(
        self, store: Store, topology: Topology | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.store, self.topology, self._clock = store, topology, clock
        self._stored_switches = Records(store, "switches", Switch)
        self._stored_hosts = Records(store, "hosts", Host)
        self.network = Network(self._stored_switches.load(), topology)
        self.hosts = Hosts(
            self.network, self._stored_hosts.load(), topology.addresses if topology and topology.hosts else {}
        )
        self.ledger = Ledger(self.network, topology)
        self.reconciler = Reconciler(self.describe_refusal, self._first_read)
        self.channels: dict[int, Channel] = {}
        self._discovery = Discovery(self.network, self.emit, self._can_probe)
        self.host_probes = HostProbes(self.network, self.hosts, topology, self.emit)
        self._forwarding = Forwarding(self.network, self.hosts, self.reconciler)

        # Other apps hook in here.
        self.on_network_change: list[Callable[[], None]] = []
        self.touched: Set[int] = set()  # The switches that this change has reached, some of which may be gone.
        self.on_host_change: list[Callable[[], None]] = []  # After hosts have come, moved or gone.
        self.on_catch_up: list[Callable[[], None]] = []  # Before each round: declare here what events have changed.
        self.on_tick: list[Callable[[], None]] = []
        self.on_packet_in: dict[int, Callable[[PortId, bytes], None]] = {  # By the table that sent it.
            Table.REPORT: lambda port_id, frame: self.hosts.learn_from(port_id, frame, clock())
        }
        self.owner_names: dict[int, Callable[[Owner], str]] = {
            Kind.SWITCH: lambda owner: "fabric",
            Kind.ROUTE: lambda owner: f"route to {self._label_names.get(owner.number, owner.number)}",
            Kind.HOST: lambda owner: f"host {self.hosts.name(rules.host_mac(owner))}",
        }

        self._lost = dict.fromkeys(self.network.switches, clock())
        self._ticks = self._ticks_in_round = 0
        self._polling: set[int] = set()
        self._label_names: dict[int, str] = {}
        self._equipment: dict[Owner, Callable[[Switch], Iterable[Entry]]] = {}
        self._strangers: set[int] = set()  # They hold our rules, but the stored state does not know them.
        self._strangers_deadline = 0.0

    def switch_connected(self, dpid: int, name: str, ports: Iterable[PortStatus], channel: Channel) -> None:
        switch = self.network.add_switch(dpid, name)
        log.info("switch %s connected (dpid %016x)", switch.name, dpid)
        self.channels[dpid] = channel
        self._polling.discard(dpid)
        self._lost.pop(dpid, None)
        self.network.absent.discard(dpid)
        statuses = {status.number: status for status in ports}
        for number in switch.ports.keys() - statuses.keys():
            self.port_removed(PortId(dpid, number))
        for status in statuses.values():
            self.port_changed(dpid, status)
        self.host_probes.switch_connected(dpid)
        channel.describe(partial(self._described, dpid))
        self.reconciler.connect(dpid, channel, self._clock())

    def switch_lost(self, dpid: int) -> None:
        """It goes on forwarding, so it stays in the network for as long as its links answer probes."""
        log.warning("switch %s disconnected", self.network.switch_name(dpid))
        del self.channels[dpid]
        self._lost[dpid] = self._clock()
        self.reconciler.disconnect(dpid)

    def port_changed(self, dpid: int, status: PortStatus) -> None:
        stated = self.topology and self.topology.switch(dpid).upf
        is_upf = stated in (status.name, str(status.number)) or status.name.endswith(UPF_PORT_SUFFIX)
        role = Role.UPF if is_upf else Role.AGENT if status.name.endswith(AGENT_PORT_SUFFIX) else None
        if self.network.update_port(dpid, status, role):
            self._discovery.forget(PortId(dpid, status.number))
            self._discovery.greet(PortId(dpid, status.number), self._clock())
            self.host_probes.port_changed(PortId(dpid, status.number), self._clock())
            if is_upf:  # Queues tend to come with it, and the switch does not announce those.
                self.channels[dpid].describe(partial(self._described, dpid))

    def port_removed(self, port_id: PortId) -> None:
        self.network.remove_port(port_id)
        self._discovery.forget(port_id)

    def packet_in(self, port_id: PortId, table: int, frame: bytes) -> None:
        if receive := self.on_packet_in.get(table):
            receive(port_id, frame)
        elif is_probe(frame):
            self._discovery.receive(port_id, frame, self._clock())

    def emit(self, port_id: PortId, frame: bytes) -> None:
        if channel := self.channels.get(port_id.dpid):
            channel.emit(port_id.number, frame)

    def equip(self, owner: Owner, entries_of: Callable[[Switch], Iterable[Entry]]) -> None:
        """Gives each switch these entries of an owner, and asks for them again whenever the switch changes."""
        self._equipment[owner] = entries_of
        self.network.touch_all()

    def tick(self) -> None:
        now = self._clock()
        # Switches take turns: for probes in a large network, and for polls in any, because one process may run
        # them all, and forwards nothing while it counts.
        ports = sum(len(switch.ports) for switch in self.network.switches.values())
        probing = min(ports // _PORTS_PER_TICK or 1, _MOST_TICKS_PER_PROBE)
        self._ticks_in_round = self._ticks_in_round + 1 if self.reconciler.in_round else 0
        if probing > 1 and 0 < self._ticks_in_round <= _TICKS_THAT_YIELD:
            return  # A large network's chores take long enough to hold up a change.
        self._ticks += 1
        polling = probing * math.ceil(_TICKS_PER_POLL / probing)
        dpids = list(self.channels)
        in_doubt = self._discovery.tick(now, dpids[self._ticks % probing :: probing], probing * TICK_SECONDS)
        due = dpids[self._ticks % polling :: polling]
        for dpid in due:
            if dpid not in self._polling:
                self.channels[dpid].describe(partial(self._described, dpid))
        sorting = {dpid for dpid in in_doubt if self.network.switches[dpid].numbers(Role.PROBING)}
        # When pings are late everywhere the switches are busy, and polling them all would keep them so.
        suspects = sorted(in_doubt - sorting - self._polling)[:_SUSPECTS_PER_TICK]
        for dpid in {*sorting, *suspects, *due} - self._polling:
            self._polling.add(dpid)
            self.channels[dpid].poll(partial(self._counted, dpid))
        if not self.reconciler.in_round:  # A new host port may not have its rules yet.
            self.host_probes.tick(now)
        self._age_lost_switches(now)
        self.reconciler.tick(now)
        self.store.retry()
        for callback in self.on_tick:
            callback()

    def settle(self) -> None:
        """Acts on all events so far. Changes that come during a round of installation share the next one."""
        if self.network.changed:
            self.hosts.forget_unplugged(self.network.changed)
        self.reconciler.advance()
        while not self.reconciler.in_round and not self._is_rediscovering(self._clock()):
            self.catch_up()
            if not self.reconciler.start_round():
                break

    def catch_up(self) -> None:
        """Brings the ledger, the declared entries and the stored state up to date with the network."""
        if touched := self.network.changed:
            self.hosts.forget_unplugged(touched)
            self.touched, self.network.changed = touched, set()
            self._follow_network(touched)
        if moved := self.hosts.changed:
            self.hosts.changed = set()
            self._forwarding.follow_hosts(moved)
            self._stored_hosts.save_soon({mac: self.hosts.by_mac.get(mac) for mac in moved})
        hooks = [*(self.on_network_change if touched else ()), *(self.on_host_change if moved else ())]
        # Each runs even if one before it fails, because no app is told of a change twice.
        with ExitStack() as stack:
            for hook in reversed(hooks + self.on_catch_up):
                stack.callback(hook)

    def owner_name(self, owner: Owner | None) -> str:
        if owner is None:
            return "foreign"
        return self.owner_names[owner.kind](owner) if owner.kind in self.owner_names else f"app {owner.kind:#x}"

    def describe_refusal(self, refusal: Refusal) -> str:
        return f"{self.owner_name(refusal.owner)}: {self.refusal_cause(refusal)}"

    def refusal_cause(self, refusal: Refusal) -> str:
        switch = self.network.switch_name(refusal.dpid)
        return f"switch {switch} answered {refusal.error} to {format_entry(refusal.entry)}"

    def _follow_network(self, touched: set[int]) -> None:
        switches = self.network.switches
        self._forwarding.follow_network(touched)
        self.ledger.follow(touched)
        self.host_probes.follow(touched, self._clock())
        for owner, entries_of in self._equipment.items():
            for dpid in touched:
                entries = entries_of(switches[dpid]) if dpid in switches else ()
                self.reconciler.declare(owner, ((dpid, entry) for entry in entries), part=dpid)
        self._stored_switches.save_soon({f"{dpid:016x}": switches.get(dpid) for dpid in touched})
        self._label_names = {switch.label: switch.name for switch in switches.values()}

    def _can_probe(self, dpid: int) -> bool:
        return rules.probe_rule(rules.switch_owner(self.network.switches[dpid])).key in self.reconciler.installed(dpid)

    def _first_read(self, dpid: int) -> None:
        switch = self.network.switches[dpid]
        self.network.changed.add(dpid)  # Apps may use it from now on.
        if self._can_probe(dpid) and not (switch.numbers(Role.LINK) or switch.numbers(Role.HOST)):
            self._strangers.add(dpid)
            self._strangers_deadline = self._clock() + _SECONDS_UNTIL_ABSENT

    def _is_rediscovering(self, now: float) -> bool:
        """After a restart without stored state, no table is touched until discovery has caught up with them."""
        self._strangers &= self.network.switches.keys()
        if not self._strangers:
            return False
        ports = (port for dpid in self._strangers for port in self.network.switches[dpid].ports.values())
        if now < self._strangers_deadline and any(port.up and port.role is Role.PROBING for port in ports):
            return True
        for dpid in self._strangers:
            for entry in self.reconciler.installed(dpid).values():
                if isinstance(entry, Rule) and entry.table == Table.SOURCE:
                    match dict(entry.match):
                        case {"in_port": int(number), "eth_src": str(mac)} if mac not in self.hosts.by_mac:
                            self.hosts.learn(PortId(dpid, number), mac, None, now)
        self._strangers.clear()
        return False

    def _counted(self, dpid: int, counters: Mapping[int, PortCounters]) -> None:
        now = self._clock()
        self._polling.discard(dpid)
        self._discovery.polled(dpid, counters, now)
        self.ledger.measure(dpid, counters, now)

    def _described(self, dpid: int, description: str) -> None:
        if (queues := parse_queues(description)) != self.network.switches[dpid].queues:
            self.network.switches[dpid].queues = queues
            self.network.changed.add(dpid)

    def _age_lost_switches(self, now: float) -> None:
        for dpid, since in list(self._lost.items()):
            if now - since > _SECONDS_UNTIL_ABSENT and dpid not in self.network.absent:
                self.network.absent.add(dpid)
                self.network.changed.add(dpid)
            if now - since > _SECONDS_UNTIL_FORGOTTEN:
                ports = self.network.switches[dpid].ports
                if not any(port.alive and port.peer and port.peer.dpid in self.channels for port in ports.values()):
                    for number in ports:
                        self._discovery.forget(PortId(dpid, number))
                    self.network.remove_switch(dpid)
                    del self._lost[dpid]
