"""Joins members to streams: gathers what events have changed, and declares and stores it before each round."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Set
from concurrent.futures import Future

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import PortId, Role
from controller_apps.multicast import rules
from controller_apps.multicast.improving import Improver, Submit
from controller_apps.multicast.losses import LossDetector
from controller_apps.multicast.membership import UNKNOWN_HOSTS, Membership
from controller_apps.multicast.messages import read_stream
from controller_apps.multicast.querier import Querier
from controller_apps.multicast.routers import Routers
from controller_apps.multicast.settings import Settings
from controller_apps.multicast.state import Audience, LearnedGroup, Member, StaticGroup, Stream
from controller_apps.multicast.statics import Statics
from controller_apps.multicast.streams import Streams
from flowhelm.core.store import Records
from flowhelm.learning.decisions import Decisions
from switch_models.entries import Counted, Key
from switch_models.pipeline import Kind, Owner, Table

log = logging.getLogger("multicast")

_WEIGHING_SECONDS = 1.0  # Slices reserve capacity without notice.
_LONGEST_TICK_SECONDS = 1.0
_ENTRANCES = [rule.key for rule in rules.ENTRANCES]


class Groups:
    def __init__(self, fabric: Fabric, submit: Submit, clock: Callable[[], float] = time.monotonic) -> None:
        self._fabric, self._clock = fabric, clock
        self._now, self._last_tick, self._next_weighing = 1.0, clock(), 0.0
        self.settings, self.decisions = Settings(), Decisions()
        self.membership = Membership(fabric.network, self.settings)
        self._querier = Querier(self.membership, fabric.emit)
        self._losses = LossDetector()
        self.routers = Routers(fabric, self.membership)
        self.statics = Statics(fabric)
        self.streams = Streams(fabric, self.settings, lambda: self._now)
        self.improver = Improver(self.streams, submit, self.decisions)
        self._host_ports: dict[PortId, Key] = {}  # With the rule that brings each one's reports.
        self._changed: set[str] = set()  # Groups to update, besides those that the parts above have marked.
        self._responsive: set[int] = set()
        self._audible: set[PortId] = set()
        self._addresses: dict[Owner, str] = {}
        self._familiar = set(fabric.network.switches)
        self._inherited: dict[PortId, set[str]] = defaultdict(set)  # What unfamiliar switches were delivering.

        self._records = Records(fabric.store, "learned groups", LearnedGroup)
        for group in self._records.load():
            for member in group.members:
                self.membership.restore(group.address, member)
            for stream in group.streams:
                self.streams.restore(stream)

        fabric.owner_names[Kind.MULTICAST] = lambda owner: "multicast"
        fabric.owner_names[Kind.GROUP] = lambda owner: f"group {self._addresses.get(owner, owner.number)}"
        fabric.on_packet_in[Table.SNOOP] = self._on_report
        fabric.on_packet_in[Table.NEW_STREAM] = self._on_new_stream
        fabric.on_network_change.append(self._follow_network)
        fabric.on_catch_up.append(self._catch_up)
        fabric.on_tick.append(self._tick)
        fabric.reconciler.on_audit.append(self._inherit)
        fabric.reconciler.on_audit.append(self._find_lost_reports)
        fabric.equip(rules.APP, lambda switch: rules.switch_entries(switch, self.settings, fabric.network))

    def configure(self, settings: Settings) -> None:
        old = self.settings
        self.settings = self.membership.settings = self.streams.settings = settings
        if any(getattr(old, key) != getattr(settings, key) for key in rules.SETTINGS_USED):
            self._fabric.network.touch_all()
        if (old.query_interval, old.robustness) != (settings.query_interval, settings.robustness):
            self._querier.start_over()
        if any(getattr(old, key) != getattr(settings, key) for key in ("solver_snapshot", "time_limit", "min_saving")):
            self._review_all()

    def addresses(self) -> set[str]:
        return set().union(*self._known())

    def has(self, address: str) -> bool:
        return any(address in known for known in self._known())

    def members(self, address: str) -> list[Member]:
        static = [member for member in self.statics.members(address) if member.port in self._host_ports]
        return self.membership.members(address) + static + (self.routers.members() if self.has(address) else [])

    def put_static(self, groups: list[StaticGroup]) -> Future[None]:
        """Done when the switches have answered, as is `remove_static`."""
        self._fabric.catch_up()
        self.statics.put(groups, self.streams.graph)
        return self._when_installed()

    def remove_static(self, address: str) -> Future[None]:
        self.statics.remove(address)
        return self._when_installed()

    def _known(self) -> tuple[Collection[str], ...]:
        return self.membership.groups(), self.statics.by_address, self.streams.by_group

    def _when_installed(self) -> Future[None]:
        result: Future[None] = Future()
        self._fabric.reconciler.when_installed(lambda: result.set_result(None))
        return result

    def _on_report(self, port: PortId, frame: bytes) -> None:
        if port in self._host_ports:
            before = self.membership.changes
            self._querier.receive(port, frame, self._now)
            self._losses.count_report(port)
            self._losses.count_events(port.dpid, self.membership.changes - before)
            self.routers.relay(port, frame)

    def _on_new_stream(self, port: PortId, frame: bytes) -> None:
        if port in self._host_ports and (addresses := read_stream(frame)):
            before = len(self.streams.by_port[port])
            self.streams.notice(port, *addresses)
            self._losses.count_events(port.dpid, len(self.streams.by_port[port]) - before)

    def _find_lost_reports(self, dpid: int, found: list[Counted]) -> None:
        ports = ((PortId(dpid, number), matched) for number, matched in rules.reports_matched(found))
        for port in self._losses.ports_with_losses(ports):
            if self._querier.requery(port, self._now):
                log.warning("reports from %s were lost: querying it again", self._fabric.network.port_name(port))

    def _inherit(self, dpid: int, found: list[Counted]) -> None:
        """After a restart without stored state, members keep their streams while they are being asked."""
        if dpid not in self._familiar:
            self._familiar.add(dpid)
            for number, group in rules.deliveries(counted.entry for counted in found):
                self._inherited[PortId(dpid, number)].add(group)

    def _tick(self) -> None:
        # Time in which the controller stood still does not count against members, whom it did not ask.
        self._now += min(self._clock() - self._last_tick, _LONGEST_TICK_SECONDS)
        self._last_tick = self._clock()
        responsive = set(filter(self._fabric.reconciler.is_responsive, self._fabric.channels))
        if responsive - self._responsive:
            self.streams.retry_flooded()
            self._review_all()
        self._responsive = responsive
        # A switch's ports share its queues, so a burst on one may cost another its report.
        for dpid in self._losses.switches_with_bursts(self._now) & responsive:
            for number in self._fabric.network.switches[dpid].numbers(Role.HOST):
                self._querier.requery(PortId(dpid, number), self._now)
        self._querier.tick(self._audible_ports(), self._now)
        self.streams.tick()
        self.statics.follow_hosts()
        if not self._fabric.network.changed:
            if self._now >= self._next_weighing:
                self._weigh_links()
            self.improver.tick()

    def _audible_ports(self) -> set[PortId]:
        """Those whose reports would reach the controller now."""
        reconciler = self._fabric.reconciler
        sure = () if reconciler.refusals() else self._audible  # Else what is declared stays installed.
        self._audible = {
            port
            for port, key in self._host_ports.items()
            if port.dpid in self._responsive
            and (port in sure or {key, *_ENTRANCES} <= reconciler.installed(port.dpid).keys())
        }
        return self._audible

    def _follow_network(self) -> None:
        switches, touched = self._fabric.network.switches, self._fabric.touched
        old_ports, old_routers = self._host_ports, self.routers.ports
        ports = self._host_ports = {port: key for port, key in old_ports.items() if port.dpid not in touched}
        self._audible = self._audible & ports.keys()
        for dpid in touched & switches.keys():
            ports |= {
                PortId(dpid, number): rules.snoop_rule(number).key for number in switches[dpid].numbers(Role.HOST)
            }
        self.routers.find(self.settings.router_ports, ports)
        if ports != old_ports:
            self._changed.update(self.statics.by_address)
        if self.routers.ports != old_routers:
            self._changed.update(self.addresses())
        for port in self._inherited.keys() & ports:
            for group in self._inherited.pop(port):
                self.membership.restore(group, Member(port, UNKNOWN_HOSTS, True, frozenset()))
        self.membership.keep_only(ports)
        self.streams.keep_only(ports.keys())
        self._losses.keep_only(ports.keys())
        self._weigh_links(touched)
        self._update_groups()  # At once, so that the solver is never shown a tree with a dead link.

    def _weigh_links(self, touched: Set[int] = frozenset()) -> None:
        self._next_weighing = self._now + _WEIGHING_SECONDS
        graph = self.streams.graph.reweighed(self._fabric.network, self._fabric.ledger, touched)
        if graph is not self.streams.graph:
            self.streams.use(graph)
            self._review_all()

    def _review_all(self) -> None:
        for stream in self.streams:
            self.improver.review(stream)

    def _catch_up(self) -> None:
        if not self._fabric.reconciler.in_round:
            self.streams.confirm()
        self._update_groups()

    def _update_groups(self) -> None:
        records = {}
        changes = self._changed, self.membership.changed, self.statics.changed, self.streams.changed
        for address in sorted(set().union(*changes)):
            self._update(address)
            members, streams = self.membership.members(address), self.streams.by_group.get(address, [])
            records[address] = LearnedGroup(address, members, streams) if members or streams else None
        for changed in changes:
            changed.clear()
        self._records.save_soon(records)

    def _update(self, address: str) -> None:
        members, owner, static = self.members(address), rules.group_owner(address), self.statics.by_address.get(address)
        self._fabric.reconciler.declare(owner, rules.member_rules(address, members))
        self._addresses[owner] = address
        if not members:
            del self._addresses[owner]
        sources = [source for source in static.sources if source.port in self._host_ports] if static else []
        standing = {self.streams.notice(source.port, source.address, address) for source in sources}
        for stream in list(self.streams.by_group.get(address, ())):
            was_static, stream.is_static = stream.is_static, stream in standing
            switches = frozenset(member.port.dpid for member in members if member.takes(stream.source))
            if was_static and not (stream.is_static or switches):
                self.streams.forget(stream)  # If its source is sending, it is noticed again.
            else:
                self._serve(stream, Audience(switches, static.max_delay if static else None))

    def _serve(self, stream: Stream, audience: Audience) -> None:
        before, stream.audience = (stream.tree, stream.audience), audience
        self.streams.shape(stream)
        if (stream.tree, audience) != before:
            self.improver.review(stream)
