"""The fabric's part of the REST API."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from controller_apps.fabric import views
from controller_apps.fabric.access import locate, read_tables, wait_until_installed
from controller_apps.fabric.calls import Call
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.hosts import Address, Host, group_mac
from controller_apps.fabric.journey import Journey, follow
from flowhelm.core.errors import InputError, RefusedError
from switch_models.datapath import Packet
from switch_models.entries import Counted, Entry

MOST_ENTRIES_SHOWN = 500_000

Protocol = Literal["icmp", "tcp", "udp"]
TransportPort = Annotated[int, Query(ge=0, le=65535)]


def build_router(fabric: Fabric, call: Call) -> APIRouter:
    router = APIRouter(tags=["fabric"])

    @router.get("/network")
    def network() -> views.NetworkView:
        """Switches, links with their ledger, hosts, and problems."""
        return call(lambda: views.network_view(fabric))

    @router.get("/flows")
    def flows(switch: str | None = None) -> list[views.TablesView]:
        """The rules, groups and meters that the switches hold now, with owners and counters."""
        dpids = call(lambda: [fabric.network.find_switch(switch).dpid] if switch else _all_switches(fabric))
        tables = read_tables(fabric, call, dpids)
        return [call(partial(views.tables_view, fabric, dpid, tables.get(dpid))) for dpid in dpids]

    @router.get("/trace")
    def trace(
        src: str, dst: str, proto: Protocol = "icmp", sport: TransportPort = 40000, dport: TransportPort = 5201
    ) -> views.TraceView:
        """The way that a packet takes, to a host or a group, by the rules that the switches hold now. None is sent."""
        target = fabric.hosts.identify(dst)
        group = target if not isinstance(target, str) and target.is_multicast else None
        source, *others = locate(fabric, call, src, *([] if group else [dst]))
        destination = Host(group_mac(group), source.port, [group]) if group else others[0]
        wait_until_installed(fabric, call)  # A host that was found just now has no rules yet.
        addresses = call(lambda: _addresses(fabric, {src: source, dst: destination}))
        packet = _packet(source, destination, addresses, proto, sport, dport)
        tables: dict[int, list[Counted]] = {}

        def entries_of(dpid: int) -> list[Entry]:
            return [c.entry for c in tables[dpid]] if dpid in tables else fabric.reconciler.wanted(dpid)

        def walk() -> Journey:
            return follow(fabric.network, entries_of, source.port, packet)

        # Only the switches on the way are read. What they hold may lead to others.
        asked: set[int] = set()
        while unread := {visit.arrival.dpid for visit in call(walk).visits} - asked:
            asked |= unread
            tables |= read_tables(fabric, call, unread)
        ports = ("", "") if proto == "icmp" else (f" port {sport}", f" port {dport}")
        summary = f"{proto} from {addresses[0]}{ports[0]} to {addresses[1]}{ports[1]}"
        return call(lambda: views.trace_view(fabric, walk(), summary, None if group else destination, tables))

    return router


def _all_switches(fabric: Fabric) -> list[int]:
    if (count := sum(len(fabric.reconciler.installed(dpid)) for dpid in fabric.channels)) > MOST_ENTRIES_SHOWN:
        raise RefusedError(f"the switches hold {count:,} entries, over the limit of {MOST_ENTRIES_SHOWN:,}: name one")
    return sorted(fabric.network.switches)


def _addresses(fabric: Fabric, hosts: dict[str, Host]) -> list[Address]:
    """The addresses that the user named or, for the rest, known ones of the same family."""
    if len({host.mac for host in hosts.values()}) == 1:
        raise InputError("the source and the destination are the same host")
    named = {name: found for name in hosts if not isinstance(found := fabric.hosts.identify(name), str)}
    version = max((address.version for address in named.values()), default=4)
    addresses = []
    for name, host in hosts.items():
        known = [named[name], *host.addresses] if name in named else host.addresses
        if not (fitting := [address for address in known if address.version == version]):
            raise InputError(f"no IPv{version} address of {name} is known: name the host by one")
        addresses.append(min(fitting, key=lambda address: address != named.get(name) and address.is_link_local))
    return addresses


def _packet(
    source: Host, destination: Host, addresses: list[Address], proto: Protocol, sport: int, dport: int
) -> Packet:
    version = addresses[0].version
    packet: Packet = {
        "eth_src": source.mac,
        "eth_dst": destination.mac,
        "eth_type": 0x0800 if version == 4 else 0x86DD,
        f"ipv{version}_src": str(addresses[0]),
        f"ipv{version}_dst": str(addresses[1]),
        "ip_proto": {"tcp": 6, "udp": 17, "icmp": 1 if version == 4 else 58}[proto],
    }
    return packet if proto == "icmp" else packet | {f"{proto}_src": sport, f"{proto}_dst": dport}
