"""The fabric's state as the API shows it: in users' names, with rates in bit/s and times in seconds."""

from collections.abc import Iterable

from pydantic import BaseModel, Field

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.hosts import Host
from controller_apps.fabric.journey import Journey
from controller_apps.fabric.network import PortId, Role
from switch_models.entries import Counted, Rule
from switch_models.notation import format_actions, format_entry, format_match, table_name
from switch_models.pipeline import Owner


class SwitchView(BaseModel):
    name: str
    dpid: str
    connected: bool
    ports: dict[int, str] = Field(description="What is behind each port: host, link, upf, agent, probing or down.")


class LinkView(BaseModel):
    ends: tuple[str, str]
    up: bool
    capacity: int
    delay: float
    has_queues: bool
    reserved: int
    load: tuple[float, float] = Field(description="Sent from each end.")


class HostView(BaseModel):
    name: str
    mac: str
    addresses: list[str]
    port: str


class NetworkView(BaseModel):
    settled: bool = Field(description="Every port is sorted out, and the switches have confirmed every change.")
    switches: list[SwitchView]
    links: list[LinkView]
    hosts: list[HostView]
    problems: list[str] = Field(description="What switches have refused to install, and for whom.")


class RuleView(BaseModel):
    table: str
    priority: int
    owner: str
    match: str
    actions: str
    packets: int
    bytes: int


class OtherEntryView(BaseModel):
    owner: str
    entry: str


class TablesView(BaseModel):
    switch: str
    answered: bool
    rules: list[RuleView]
    groups_and_meters: list[OtherEntryView]


class HopView(BaseModel):
    switch: str
    in_port: int
    came_from: str
    rules: list[RuleView]
    out_ports: list[int]


class TraceView(BaseModel):
    packet: str
    hops: list[HopView]
    links: list[tuple[str, str]] = Field(description="The links crossed, each from sender to receiver.")
    delivered: bool
    verdict: str


def network_view(fabric: Fabric) -> NetworkView:
    network, ledger = fabric.network, fabric.ledger
    is_probing = any(p.up and p.role is Role.PROBING for end, p in network.ports() if end.dpid in fabric.channels)
    is_changing = is_probing or network.changed or fabric.hosts.changed or fabric.host_probes.awaited
    return NetworkView(
        settled=fabric.reconciler.is_idle and not is_changing,
        switches=[
            SwitchView(
                name=switch.name,
                dpid=f"{dpid:016x}",
                connected=dpid in fabric.channels,
                ports={
                    n: p.role if p.up and (p.alive or p.role not in (Role.LINK, Role.UPF)) else "down"
                    for n, p in switch.ports.items()
                },
            )
            for dpid, switch in sorted(network.switches.items())
        ],
        links=[
            LinkView(
                ends=(network.port_name(link.a), network.port_name(link.b)),
                up=network.is_live(link),
                reserved=ledger.reserved(link),
                load=(ledger.load(link.a), ledger.load(link.b)),
                **figures._asdict(),
            )
            for link, figures in sorted(ledger.figures.items())
        ],
        hosts=[
            HostView(
                name=fabric.hosts.name(host.mac),
                mac=host.mac,
                addresses=[str(address) for address in host.addresses],
                port=network.port_name(host.port),
            )
            for host in sorted(fabric.hosts.by_mac.values(), key=lambda host: host.port)
        ],
        problems=[fabric.describe_refusal(refusal) for refusal in fabric.reconciler.refusals()],
    )


def tables_view(fabric: Fabric, dpid: int, found: list[Counted] | None) -> TablesView:
    rules = [(c.entry, c.packets, c.bytes) for c in found or () if isinstance(c.entry, Rule)]
    rules.sort(key=lambda item: (item[0].table, -item[0].priority, item[0].cookie, format_match(item[0].match)))
    others = sorted((c.entry for c in found or () if not isinstance(c.entry, Rule)), key=lambda entry: entry.key)
    return TablesView(
        switch=fabric.network.switch_name(dpid),
        answered=found is not None,
        rules=[_rule_view(fabric, *item) for item in rules],
        groups_and_meters=[
            OtherEntryView(owner=fabric.owner_name(fabric.reconciler.owner_of(dpid, entry)), entry=format_entry(entry))
            for entry in others
        ],
    )


def trace_view(
    fabric: Fabric, journey: Journey, packet: str, destination: Host | None, tables: dict[int, list[Counted]]
) -> TraceView:
    """A packet for a multicast group has no one destination."""
    network = fabric.network
    hops = []
    for arrival, rules, out_ports in journey.visits:
        counts = {counted.entry: counted[1:] for counted in tables.get(arrival.dpid, ())}
        hops.append(
            HopView(
                switch=network.switch_name(arrival.dpid),
                in_port=arrival.number,
                came_from=_behind(fabric, arrival),
                rules=[_rule_view(fabric, rule, *counts.get(rule, (0, 0))) for rule in rules],
                out_ports=out_ports,
            )
        )
    delivered = destination.port in (*journey.exits, journey.visits[0].arrival) if destination else bool(journey.exits)
    if journey.loops:
        verdict = "loops"
    elif delivered and destination:
        verdict = f"delivered to {fabric.hosts.name(destination.mac)} on {network.port_name(destination.port)}"
    elif delivered:
        verdict = f"delivered to {', '.join(map(network.port_name, sorted(journey.exits)))}"
    elif journey.exits:
        verdict = f"not delivered: it leaves by {_listed(map(network.port_name, journey.exits))}"
    else:
        verdict = f"dropped at {hops[-1].switch}"
    links = [(network.port_name(end), _behind(fabric, end)) for end in journey.crossings]
    return TraceView(packet=packet, hops=hops, links=links, delivered=delivered, verdict=verdict)


def _rule_view(fabric: Fabric, rule: Rule, packets: int, size: int) -> RuleView:
    return RuleView(
        table=table_name(rule.table),
        priority=rule.priority,
        owner=fabric.owner_name(Owner.of(rule.cookie)),
        match=format_match(rule.match),
        actions=format_actions(rule),
        packets=packets,
        bytes=size,
    )


def _behind(fabric: Fabric, port_id: PortId) -> str:
    port = fabric.network[port_id]
    if port.peer:
        return fabric.network.port_name(port.peer)
    return "the UPF host" if port.role is Role.UPF else "the source"


def _listed(names: Iterable[str]) -> str:
    first, *others = names
    return f"{first} and {len(others)} more ports" if others else first
