"""Takes hosts' reports, finds the paths of their flows, and answers with each flow's fair share."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from heapq import nsmallest
from itertools import islice
from socket import IPPROTO_TCP, IPPROTO_UDP

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.hosts import Address
from controller_apps.fabric.journey import follow
from controller_apps.fabric.network import Link, PortId
from controller_apps.rate_control import rules
from controller_apps.rate_control.frames import Envelope
from controller_apps.rate_control.messages import HINT_SECONDS, MOST_FLOWS, Hint, Hints, Ports, Report, Status
from controller_apps.rate_control.settings import Settings
from controller_apps.rate_control.shares import Supply, allowances, fair_shares, supply
from controller_apps.rate_control.state import REMEMBERED_SECONDS, Flow, Limit
from flowhelm.core.units import format_rate
from flowhelm.learning.decisions import Decisions
from switch_models.entries import Meter
from switch_models.pipeline import Kind, Table

Key = tuple[Address, Address, Ports]

# Following a flow takes about a millisecond of the fabric's thread, so each tick has only so many.
_NEW_TRACES_PER_TICK, _ROUTINE_TRACES_PER_TICK = 40, 4
_SECONDS_BETWEEN_TRACES = 0.3
# Sharing takes about 25 microseconds for each flow, so this keeps it to a twentieth of the thread.
_SECONDS_BETWEEN_SHARING_PER_FLOW, _MOST_SECONDS_BETWEEN_SHARING = 0.0005, 2.0
_WORTH_TELLING, _WORTH_RECORDING = 0.02, 0.2
_LEAST_SHARE = 24_000


class Flows:
    def __init__(self, fabric: Fabric, clock: Callable[[], float] = time.monotonic) -> None:
        self._fabric, self._clock = fabric, clock
        self.decisions = Decisions()
        self.by_key: dict[Key, Flow] = {}
        self._ended: list[Flow] = []  # What they sent is still in the ledger's loads.
        self._per_port = Counter[PortId]()
        self._traces_left, self._shared_at = _NEW_TRACES_PER_TICK, -math.inf
        fabric.on_packet_in[Table.RATE] = self._on_report
        fabric.on_network_change.append(self._on_network_change)
        fabric.on_tick.append(self._tick)
        fabric.owner_names[Kind.RATE] = lambda owner: "rate control"
        self.configure(Settings())

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self._fabric.equip(rules.OWNER, lambda switch: rules.report_entries(switch, settings.reports_per_second))

    def _on_network_change(self) -> None:
        for flow in self.by_key.values():
            flow.traced_at = -math.inf

    def _on_report(self, port: PortId, frame: bytes) -> None:
        if not ((opened := Envelope.open(frame)) and (report := Report.decode(opened[1]))):
            return
        envelope, now = opened[0], self._clock()
        host = self._fabric.hosts.find(envelope.source)
        if not (host and host.port == port and host.mac == envelope.source_mac):
            return  # A host speaks only for flows from its own address.
        has_news, reported = False, []
        for ports, (status, bits) in report.flows.items():
            key = envelope.source, envelope.destination, ports
            flow = self.by_key.get(key)
            if flow and (status >= Status.ENDED or flow.port != port):
                self._end(key, status, bits, now)
                has_news = True
            elif flow:
                has_news |= status is Status.BUSY and not flow.is_busy
                flow.envelope, flow.nonce = envelope, report.nonce
                flow.note(status is Status.BUSY, bits, now)
                reported.append(flow)
            elif status < Status.ENDED and self._has_room(port, ports):
                self.by_key[key] = Flow(port, envelope, ports, report.nonce, now, now, [(now, bits)])
                self._per_port[port] += 1
                has_news = True
        if has_news:
            reported += self._share(now)
        self._tell(reported)

    def _has_room(self, port: PortId, ports: Ports) -> bool:
        return ports.protocol in (IPPROTO_TCP, IPPROTO_UDP) and self._per_port[port] < self.settings.max_flows_per_port

    def _end(self, key: Key, status: Status, bits: int, now: float) -> None:
        flow = self.by_key.pop(key)
        flow.has_ended = True
        flow.note(False, bits, now)
        self._per_port[flow.port] -= 1
        if flow.limits:
            self._ended.append(flow)
        if status is Status.FELL_BACK:
            self.decisions.fell_back("a host's rate policy", f"it failed on {flow.name}: see that host's log")

    def _tick(self) -> None:
        now, self._traces_left = self._clock(), _NEW_TRACES_PER_TICK
        for key, flow in list(self.by_key.items()):
            if now - flow.reported_at > HINT_SECONDS:
                self._end(key, Status.ENDED, 0, now)
        self._ended = [flow for flow in self._ended if now - flow.reported_at < REMEMBERED_SECONDS]
        # Another app may move a flow at any time, as when it becomes an elephant.
        due = (flow for flow in self.by_key.values() if -math.inf < flow.traced_at < now - _SECONDS_BETWEEN_TRACES)
        for flow in nsmallest(_ROUTINE_TRACES_PER_TICK, due, key=lambda flow: flow.traced_at):
            self._trace(flow, now)
        self._tell(self._share(now))

    def _trace(self, flow: Flow, now: float) -> None:
        flow.traced_at, flow.limits, flow.crossings = now, frozenset(), []
        network, wanted = self._fabric.network, self._fabric.reconciler.wanted
        if not (network.port(flow.port) and flow.envelope.next_hop_mac in self._fabric.hosts.by_mac):
            return  # It is flooded, and has no one path.
        journey = follow(network, wanted, flow.port, flow.envelope.packet(flow.ports))
        if len(journey.exits) != 1 or journey.loops:
            return
        flow.crossings = journey.crossings
        # A slice's flows share what it has reserved, and nothing else.
        meters = {
            Limit("meter", visit.arrival.dpid, rule.meter)
            for visit in journey.visits
            for rule in visit.rules
            if rule.meter and rule.table == Table.SLICE_PATH
        }
        links = {Limit("in", *flow.port), *(Limit("out", *end) for end in journey.crossings + journey.exits)}
        flow.limits = frozenset(meters or links)

    def _share(self, now: float) -> list[Flow]:
        """Gives every flow its hint, and returns those whose hosts should hear of it at once."""
        untraced = (flow for flow in self.by_key.values() if flow.traced_at == -math.inf)
        for flow in islice(untraced, self._traces_left):
            self._traces_left -= 1
            self._trace(flow, now)
        if now - self._shared_at < min(
            len(self.by_key) * _SECONDS_BETWEEN_SHARING_PER_FLOW, _MOST_SECONDS_BETWEEN_SHARING
        ):
            return []
        self._shared_at = now
        users = defaultdict(list)
        for flow in (*self.by_key.values(), *self._ended):
            for limit in flow.limits:
                users[limit].append(flow)
        supplies = {limit: self._supply(limit, flows) for limit, flows in users.items()}
        rates = {limit: (1 - self.settings.headroom) * found.rate for limit, found in supplies.items()}
        paths = {
            flow: known for flow in self.by_key.values() if (known := [x for x in flow.limits if rates[x] < math.inf])
        }
        allowed = allowances(paths, fair_shares(paths, {flow: flow.demand(now) for flow in paths}, rates), rates)
        changed, counts = [], Counter(limit for path in paths.values() for limit in path)
        for flow in self.by_key.values():
            share = max(round(allowed[flow]), _LEAST_SHARE) if flow in allowed else 0
            old, flow.hint = flow.hint, Hint(any(supplies[limit].is_contested for limit in flow.limits), share)
            if abs(share - old.share) > _WORTH_TELLING * share or flow.hint.is_contested != old.is_contested:
                changed.append(flow)
            if share and abs(share - old.share) > _WORTH_RECORDING * share:
                tightest = min(paths[flow], key=lambda limit: rates[limit] / counts[limit])
                self._record(flow, tightest, rates[tightest], counts[tightest])
        return changed

    def _supply(self, limit: Limit, flows: list[Flow]) -> Supply:
        """Without end for what is gone from the network, or has no known capacity."""
        ledger, end = self._fabric.ledger, PortId(limit.dpid, limit.number)
        if limit.kind == "meter":
            meter = self._fabric.reconciler.installed(limit.dpid).get(("meter", limit.number))
            return Supply(1000 * meter.per_second if isinstance(meter, Meter) else math.inf)
        port = self._fabric.network.port(end)
        if port and port.peer and (link := Link.between(end, port.peer)) in ledger.figures:
            capacity, reserved = ledger.figures[link].capacity, ledger.reserved(link)
        elif port and port.speed:
            capacity, reserved = port.speed, 0
        else:
            return Supply(math.inf)
        unpaced = 0.0
        if limit.kind == "out" and (span := ledger.load_span(end)):
            unpaced = ledger.load(end) - sum(flow.rate_between(*span) for flow in flows)
        return supply(capacity, reserved, unpaced, max(sum(flow.is_busy for flow in flows), 1))

    def _record(self, flow: Flow, limit: Limit, rate: float, count: int) -> None:
        port = self._fabric.network.port_name(PortId(limit.dpid, limit.number))
        place = "its slice" if limit.kind == "meter" else f"port {port}"
        reason = f"{place} has {format_rate(rate)} for {count} paced flow{'s' * (count != 1)}"
        reason += ", beside traffic that is not paced" * flow.hint.is_contested
        self.decisions.record("max-min", flow.name, format_rate(flow.hint.share), reason, sending=round(flow.rate))

    def _tell(self, flows: Iterable[Flow]) -> None:
        by_reporter: dict[tuple[PortId, Envelope, bytes], dict[Ports, Hint]] = defaultdict(dict)
        for flow in flows:
            by_reporter[flow.port, flow.envelope, flow.nonce][flow.ports] = flow.hint
        for (port, envelope, nonce), hints in by_reporter.items():
            rows = list(hints.items())
            for first in range(0, len(rows), MOST_FLOWS):
                self._fabric.emit(port, envelope.reply(Hints(nonce, dict(rows[first : first + MOST_FLOWS])).encode()))
