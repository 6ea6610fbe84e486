"""Adds to running Mininet bridges what OpenFlow cannot: queues, UPF hosts, agent ports and table names."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from flowhelm.core.errors import NotFoundError
from flowhelm.core.output import note
from mininet_scripts.sandbox import NAMESPACE_PREFIX
from mininet_scripts.shaping import IFB_PREFIX, ifb_name, queue_commands, quietly_up, redirect_commands
from mininet_scripts.system import run, run_batch
from switch_models.agent.bridges import agent_port_name
from switch_models.agent.messages import PORT_MTU
from switch_models.pipeline import Table
from switch_models.queues import UPF_PORT_SUFFIX, describe_queues, parse_queues
from topologies.model import Topology

_DROP_ALL = "bpf direct-action bytecode '1,6 0 0 2'"


class Bridge(NamedTuple):
    name: str
    dpid: int
    ports: dict[str, int]
    description: str


class _End(NamedTuple):
    dpid: int
    number: int
    interface: str


def equip(
    topology: Topology | None, capacity: int, ceiling: int | None = None, only_queues: bool = False
) -> list[Bridge]:
    """Links get the topology's capacity, or else the given one. Whatever was added before is replaced.

    `only_queues` is for a controller without the fabric, whose floods a UPF host would send back for ever.
    """
    unequip()
    bridges = _mininet_bridges()
    if not bridges:
        raise NotFoundError("no Mininet switch is running here: start your network first")
    devices = _devices()
    rates = {
        end: min(rate or capacity, ceiling or rate or capacity) for end, rate in _link_ends(bridges, devices, topology)
    }
    ifbs = {end: ifb_name(devices[end.interface]["ifindex"]) for end in rates}
    run_batch("ip", lines=(f"link add {ifb} type ifb\n{quietly_up(ifb)}" for ifb in ifbs.values()))
    queues = (queue_commands(e.interface, ifbs[e], rate, devices[e.interface]["mtu"]) for e, rate in rates.items())
    run_batch("tc", lines=chain.from_iterable(queues))
    if only_queues:
        return bridges

    changes = [["--id=@" + table.name, "create", "Flow_Table", f"name={table.name.lower()}"] for table in Table]
    for bridge in bridges:
        description = describe_queues({end.number: rate for end, rate in rates.items() if end.dpid == bridge.dpid})
        changes.append(["set", "Bridge", bridge.name, f'other_config:dp-desc="{description}"'])
        changes.append(["add", "Bridge", bridge.name, "flow_tables", *(f"{t.value}=@{t.name}" for t in Table)])
        if not any(port.endswith(UPF_PORT_SUFFIX) for port in bridge.ports):
            changes.append(["add-port", bridge.name, _make_upf_host(bridge)])
    _vsctl(changes)
    _add_agent_ports(_edge_bridges(bridges, devices))
    return bridges


def unequip() -> None:
    """Works also when the Mininet has ended."""
    devices, changes = _devices(), []
    upf_ports = [
        path.name.removeprefix(NAMESPACE_PREFIX)
        for path in Path("/run/netns").glob(f"{NAMESPACE_PREFIX}*{UPF_PORT_SUFFIX}")
    ]
    bridges = _mininet_bridges()
    changes += [["--if-exists", "del-port", port] for port in [*upf_ports, *(agent_port_name(b.name) for b in bridges)]]
    changes += [
        ["set", "Bridge", b.name, f"other_config:dp-desc={b.name}"] for b in bridges if parse_queues(b.description)
    ]
    _vsctl(changes)
    shaped = [name for name, device in devices.items() if ifb_name(device["ifindex"]) in devices]
    run_batch("tc", lines=(f"qdisc replace dev {name} clsact\nqdisc del dev {name} clsact" for name in shaped))
    ours = [name for name in devices if name in upf_ports or re.fullmatch(rf"{IFB_PREFIX}\d+", name)]
    run_batch(
        "ip",
        lines=[*(f"link del {name}" for name in ours), *(f"netns del {NAMESPACE_PREFIX}{port}" for port in upf_ports)],
    )


def upf_namespace(bridge: str) -> str:
    return f"{NAMESPACE_PREFIX}{bridge[-11:]}{UPF_PORT_SUFFIX}"


def _make_upf_host(bridge: Bridge) -> str:
    """A host that sends every frame back as it came. Returns the name of its port."""
    namespace = upf_namespace(bridge.name)
    port = namespace.removeprefix(NAMESPACE_PREFIX)
    run_batch(
        "ip",
        lines=[
            f"netns add {namespace}",
            f"link add {port} type veth peer eth0 netns {namespace}",
            quietly_up(port),
        ],
    )
    run_batch("ip", "-netns", namespace, lines=[quietly_up("eth0")])
    run_batch("tc", "-netns", namespace, lines=redirect_commands("eth0", "ingress", "eth0"))
    return port


def _edge_bridges(bridges: list[Bridge], devices: dict[str, Any]) -> Iterator[Bridge]:
    """Those with a cable that leads to no bridge."""
    ports = {port for bridge in bridges for port in bridge.ports}
    for bridge in bridges:
        if any(devices.get(port, {}).get("link") not in ports for port in bridge.ports.keys() - {bridge.name}):
            yield bridge


def _add_agent_ports(bridges: Iterable[Bridge]) -> None:
    ports = {bridge.name: agent_port_name(bridge.name) for bridge in bridges}
    changes = []
    for bridge, port in ports.items():
        changes += [["add-port", bridge, port], ["set", "Interface", port, "type=internal", f"mtu_request={PORT_MTU}"]]
    _vsctl(changes)
    # The agent has its copies before this filter. Without it, hosts could reach this machine's sockets.
    filters = (f"qdisc add dev {port} clsact\nfilter add dev {port} ingress {_DROP_ALL}" for port in ports.values())
    run_batch("tc", lines=filters)
    run_batch("ip", lines=(f"link set {port} down\n{quietly_up(port)}" for port in ports.values()))


def _link_ends(
    bridges: list[Bridge], devices: dict[str, Any], topology: Topology | None
) -> Iterator[tuple[_End, int | None]]:
    """Both ends of each cable between switches, with the capacity that the topology gives it."""
    ends = {name: _End(bridge.dpid, number, name) for bridge in bridges for name, number in bridge.ports.items()}
    cables = defaultdict(list)
    for end in sorted(ends.values()):
        peer = ends.get(devices.get(end.interface, {}).get("link"))
        if peer and end < peer:
            cables[end.dpid, peer.dpid].append((end, peer))
    for dpids, parallel in cables.items():
        for index, cable in enumerate(parallel):
            spec = topology and topology.link(dpids, index, len(parallel))
            stated = spec.capacity if spec else None
            shaped = [end.interface for end in cable if devices[end.interface]["qdisc"] != "noqueue"]
            if shaped and not stated:
                # Queues in front of a slower shaper, such as TCLink's, would guarantee nothing.
                note(f"{shaped[0]} is shaped already, so its link gets queues only if --topology gives its capacity.")
            else:
                yield from ((end, stated) for end in cable)


def _mininet_bridges() -> list[Bridge]:
    """Known by Mininet's way of naming ports, so that the machine's other bridges are left alone."""
    port_names = dict(_list("Port", "_uuid,name"))
    numbers = {name: int(number) for name, number in _list("Interface", "name,ofport") if number.isdigit()}
    bridges = []
    for name, dpid, port_ids, other_config in _list("Bridge", "name,datapath_id,ports,other_config"):
        ports = {port: numbers[port] for port in map(port_names.__getitem__, port_ids.split()) if port in numbers}
        if any(port.startswith(f"{name}-eth") for port in ports):
            bridges.append(Bridge(name, int(dpid, 16), ports, other_config.partition("dp-desc=")[2]))
    return sorted(bridges, key=lambda bridge: bridge.dpid)


def _devices() -> dict[str, Any]:
    return {device["ifname"]: device for device in json.loads(run("ip", "-json", "link"))}


def _list(table: str, columns: str) -> list[Any]:
    text = run("ovs-vsctl", "--format=csv", "--data=bare", "--no-headings", f"--columns={columns}", "list", table)
    return list(csv.reader(text.splitlines()))


def _vsctl(changes: list[list[str]]) -> None:
    if changes:
        run("ovs-vsctl", *(word for change in changes for word in ("--", *change)))
