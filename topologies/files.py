"""Users' YAML, GraphML and GML files."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import networkx as nx

from flowhelm.core.documents import read_file, read_mapping, validate
from flowhelm.core.errors import InputError
from topologies.model import HostSpec, SwitchSpec, Topology

SUFFIXES = (".yaml", ".yml", ".json", ".graphml", ".gml")

# Attributes of other tools, whose numbers have a known unit: Mininet's and the Topology Zoo's.
_CAPACITY_UNITS = {"capacity": "", "bandwidth": "", "bw": "Mbit", "linkspeedraw": "bit"}


def read_topology(path: Path) -> Topology:
    is_graph = path.suffix.lower() in (".graphml", ".gml")
    return validate(Topology, _from_graph(_read_graph(path), path) if is_graph else read_mapping(path), path)


def as_document(topology: Topology) -> dict[str, Any]:
    """What a YAML or JSON file for this topology holds, with each default spelled out."""
    switches = {
        name: spec.model_dump(exclude_none=True) | {"dpid": hex(topology.dpids[name]), "role": topology.roles[name]}
        for name, spec in topology.switches.items()
    }
    links = [
        {"ends": list(link.ends)}
        | ({} if link.capacity is None else {"capacity": f"{link.capacity}bit"})
        | ({} if link.delay is None else {"delay": f"{link.delay:.9f}s"})
        for link in topology.links
    ]
    hosts = {
        name: {"switch": host.switch, "ip": str(topology.addresses[name])}
        for name, host in topology.attached_hosts.items()
    }
    return {"switches": switches, "links": links, "hosts": hosts}


def _read_graph(path: Path) -> "nx.Graph[Any]":
    content = read_file(path)
    graph: nx.Graph[Any]
    try:
        if path.suffix.lower() == ".gml":
            graph = nx.parse_gml(content.decode("utf-8-sig").splitlines(), label="id")
        else:
            graph = nx.read_graphml(io.BytesIO(content))
    except Exception as error:  # The parsers raise whatever a malformed file runs them into.
        raise InputError(f"{path}: not valid {path.suffix[1:]}: {str(error).partition(chr(10))[0]}") from None
    for node in graph:
        graph.nodes[node].update(graph.graph.get("node_default", {}) | graph.nodes[node])
    for *_, attributes in graph.edges(data=True):
        attributes.update(graph.graph.get("edge_default", {}) | attributes)
    return graph.to_undirected()


def _from_graph(graph: "nx.Graph[Any]", path: Path) -> dict[str, Any]:
    """Other attributes are skipped, because drawing tools add their own."""
    nodes = {node: _as_text(attributes) for node, attributes in graph.nodes(data=True)}
    names = {node: attributes.get("label", str(node)) for node, attributes in nodes.items()}
    if len(set(names.values())) < len(names):
        names = {node: str(node) for node in nodes}
    is_host = {node: a.get("role", a.get("type", "")).lower() == "host" for node, a in nodes.items()}

    switches, hosts = {}, {}
    for node, attributes in nodes.items():
        if not is_host[node]:
            switches[names[node]] = _known(attributes, SwitchSpec.model_fields)
        elif graph.degree[node] == 1:
            hosts[names[node]] = _known(attributes, HostSpec.model_fields) | {"switch": names[next(iter(graph[node]))]}
        else:
            raise InputError(f"{path}: host {names[node]} needs exactly one link")
    links = [
        {"ends": (names[a], names[b]), **_link_figures(_as_text(attributes))}
        for a, b, attributes in graph.edges(data=True)
        if not (is_host[a] or is_host[b])
    ]
    return {"switches": switches, "links": links, "hosts": hosts}


def _link_figures(attributes: Mapping[str, str]) -> dict[str, str | None]:
    capacities = (attributes[key] + unit for key, unit in _CAPACITY_UNITS.items() if key in attributes)
    return {"capacity": next(capacities, None), "delay": attributes.get("delay", attributes.get("latency"))}


def _as_text(attributes: Mapping[str, Any]) -> dict[str, str]:
    """As text, a bare number such as `delay 5` is refused for its missing unit, not guessed at."""
    return {key.lower(): text for key, value in attributes.items() if (text := str(value).strip())}


def _known(attributes: Mapping[str, str], fields: Mapping[str, object]) -> dict[str, str]:
    return {key: value for key, value in attributes.items() if key in fields}
