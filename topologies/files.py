"""Users' YAML, GraphML and GML files."""

import io
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.parsers import expat

import networkx as nx

from flowhelm.core.documents import MAX_FILE_BYTES, read_mapping, validate
from flowhelm.core.errors import InputError, excerpt
from flowhelm.core.files import read_bytes
from topologies.directions import join_directions
from topologies.model import HostSpec, SwitchSpec, Topology
from topologies.naming import with_labels

SUFFIXES = (".yaml", ".yml", ".json", ".graphml", ".gml")

# Attributes of other tools, whose numbers have a known unit: Mininet's and the Topology Zoo's.
_CAPACITY_UNITS = {"capacity": "", "bandwidth": "", "bw": "Mbit", "linkspeedraw": "bit"}
# Others are skipped, because drawing tools add their own.
_NODE_ATTRIBUTES = {"label", "type", *SwitchSpec.model_fields, *HostSpec.model_fields}
_ATTRIBUTES = {*_NODE_ATTRIBUTES, "delay", "latency", "jitter", "loss", *_CAPACITY_UNITS}
_LONGEST_VALUE = 256


def read_topology(path: Path) -> Topology:
    if path.suffix.lower() not in (".graphml", ".gml"):
        return validate(Topology, read_mapping(path), path)
    graph = _read_graph(path)
    labels = {node: attributes.get("label", str(node)) for node, attributes in graph.nodes.items()}
    all_differ = len(set(labels.values())) == len(labels)
    names = labels if all_differ else {node: str(node) for node in graph}
    topology = validate(Topology, _from_graph(graph, names, path), path)
    if graph.is_directed():
        topology = join_directions(topology, path)
    return topology if all_differ else with_labels(topology, {names[node]: labels[node] for node in graph})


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
        | ({} if link.jitter is None else {"jitter": f"{link.jitter:.9f}s"})
        | ({} if link.loss is None else {"loss": f"{100 * link.loss:.12g}%"})
        for link in topology.links
    ]
    hosts = {
        name: {"switch": host.switch, "ip": str(topology.addresses[name])}
        for name, host in topology.attached_hosts.items()
    }
    return {"switches": switches, "links": links, "hosts": hosts}


def _read_graph(path: Path) -> "nx.Graph[Any]":
    """With its attributes as text, and their defaults filled in."""
    content = read_bytes(path, MAX_FILE_BYTES)
    try:
        graph = _parse_gml(content) if path.suffix.lower() == ".gml" else _parse_graphml(content)
        node_default, edge_default = (_as_text(graph.graph.get(key, {})) for key in ("node_default", "edge_default"))
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    except Exception as error:  # The parsers raise whatever a malformed file runs them into.
        cause = excerpt(str(error).partition("\n")[0], 160)
        raise InputError(f"{path}: not valid {path.suffix[1:]}: {cause}") from None
    for default, parts in (node_default, graph.nodes.values()), (edge_default, graph.edges.values()):
        for attributes in parts:
            stated = _as_text(attributes)
            attributes.clear()
            attributes.update(default | stated)
    return graph


def _parse_gml(content: bytes) -> "nx.Graph[Any]":
    """The Topology Zoo's files have parallel links without saying so, which networkx would refuse."""
    text = re.sub(r"(?m)^[ \t]*+graph\s*+\[", "graph [ multigraph 1 ", content.decode("utf-8-sig"), count=1)
    graph: nx.Graph[Any] = nx.parse_gml(text.splitlines(), label="id")
    return graph


def _parse_graphml(content: bytes) -> "nx.Graph[Any]":
    """First refuses what lets a small XML file stand for a huge one."""

    def check_doctype(_name: str, _system: str | None, _public: str | None, has_declarations: int) -> None:
        if has_declarations:
            raise ValueError("its DOCTYPE declares entities or defaults, which are not read")

    def check_namespace(_prefix: str, name: str | None) -> None:
        if len(name or "") > _LONGEST_VALUE:
            raise ValueError(f"a namespace's name is longer than the limit of {_LONGEST_VALUE} characters")

    checker = expat.ParserCreate(namespace_separator="}")
    checker.StartDoctypeDeclHandler, checker.StartNamespaceDeclHandler = check_doctype, check_namespace
    checker.Parse(content, True)
    with warnings.catch_warnings(action="ignore"):  # Of ports and untyped keys, neither of which matters here.
        graph: nx.Graph[Any] = nx.read_graphml(io.BytesIO(content))
    return graph


def _from_graph(graph: "nx.Graph[Any]", names: Mapping[Any, str], path: Path) -> dict[str, Any]:
    """In a directed graph, each direction of a link is listed on its own."""
    nodes = dict(graph.nodes(data=True))
    is_host = {node: a.get("role", a.get("type", "")).lower() == "host" for node, a in nodes.items()}

    switches, hosts = {}, {}
    for node, attributes in nodes.items():
        if not is_host[node]:
            switches[names[node]] = _known(attributes, SwitchSpec.model_fields)
            continue
        peers = list(set(nx.all_neighbors(graph, node)))
        if len(peers) != 1 or max(graph.number_of_edges(node, peers[0]), graph.number_of_edges(peers[0], node)) > 1:
            raise InputError(f"{path}: host {excerpt(names[node])} needs exactly one link")
        hosts[names[node]] = _known(attributes, HostSpec.model_fields) | {"switch": names[peers[0]]}
    links = [
        {"ends": (names[a], names[b]), **_link_figures(attributes, path)}
        for a, b, attributes in graph.edges(data=True)
        if not (is_host[a] or is_host[b])
    ]
    return {"switches": switches, "links": links, "hosts": hosts}


def _link_figures(attributes: Mapping[str, str], path: Path) -> dict[str, str | None]:
    capacities = (attributes[key] + unit for key, unit in _CAPACITY_UNITS.items() if key in attributes)
    loss = attributes.get("loss")
    if loss and not loss.endswith("%") and loss.strip("0."):
        raise InputError(
            f"{path}: loss {excerpt(loss)} needs a percent sign, as in 0.5%: "
            "a bare number is a percentage to Mininet and a share to other tools"
        )
    return {
        "capacity": next(capacities, None),
        "delay": attributes.get("delay", attributes.get("latency")),
        "jitter": _zero_as_time(attributes.get("jitter")),
        "loss": loss,
    }


def _zero_as_time(text: str | None) -> str | None:
    """Zero is the same in every unit."""
    return "0s" if text and not text.strip("0.") else text


def _as_text(attributes: Mapping[str, Any]) -> dict[str, str]:
    """As text, a bare number such as `delay 5` is refused for its missing unit, not guessed at."""
    known = ((name, value) for key, value in attributes.items() if (name := key.lower()) in _ATTRIBUTES)
    return {name: text for name, value in known if (text := str(value).strip()[:_LONGEST_VALUE])}


def _known(attributes: Mapping[str, str], fields: Mapping[str, object]) -> dict[str, str]:
    return {key: value for key, value in attributes.items() if key in fields}
