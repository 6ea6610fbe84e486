"""Turns what a user types after `--topology` into a topology."""

import difflib
import inspect
import os
from collections.abc import Callable
from pathlib import Path

import networkx as nx
import topohub

from flowhelm.core.errors import InputError, excerpt
from topologies import files, generators
from topologies.model import Topology
from topologies.naming import with_labels

_GENERATORS: dict[str, tuple[Callable[..., Topology], str]] = {
    "fattree": (generators.fat_tree, "fattree:K"),
    "leafspine": (generators.leaf_spine, "leafspine:SPINES,LEAVES[,HOSTS_PER_LEAF]"),
    "ba": (generators.barabasi_albert, "ba:SWITCHES[,SEED]"),
    "waxman": (generators.waxman, "waxman:SWITCHES[,SEED]"),
}


def load_topology(name: str) -> Topology:
    if Path(name).suffix.lower() in files.SUFFIXES:
        return files.read_topology(Path(name))
    kind, _, arguments = name.lower().partition(":")
    try:
        return _generate(kind, arguments) if kind in _GENERATORS else _real_network(name)
    except InputError as error:
        raise InputError(f"topology {excerpt(name)}: {error}") from None


def _generate(kind: str, arguments: str) -> Topology:
    generator, usage = _GENERATORS[kind]
    try:
        call = inspect.signature(generator).bind(*map(int, arguments.split(",")))
    except (TypeError, ValueError):
        raise InputError(f"expected {usage}") from None
    return generator(*call.args)


def _real_network(name: str) -> Topology:
    data = Path(topohub.__file__).parent / "data"
    keys = (path.relative_to(data).with_suffix("").as_posix() for path in data.rglob("*.json"))
    known = {key.lower(): key for key in keys}
    if name.lower() in known:
        graph = nx.node_link_graph(topohub.get(known[name.lower()]), edges="edges")
        numbered = generators.numbered(graph)
        labels = (node.get("name", "") for node in graph.nodes.values())
        return with_labels(numbered, dict(zip(numbered.switches, labels, strict=True)))
    if os.path.isdir(name):  # noqa: PTH112 (`Path` would raise on a name that is too long.)
        raise InputError("it is a folder: name a file in it")
    if os.path.exists(name):  # noqa: PTH110
        raise InputError(
            "the file's name shows no format that is read: "
            f"give YAML, JSON, GraphML or GML, named with one of {', '.join(files.SUFFIXES)}"
        )
    if not Path(name).suffix and (close := difflib.get_close_matches(name.lower(), known, n=1)):
        raise InputError(f"topohub has no such network; did you mean {known[close[0]]}?")
    usages = ", ".join(usage for _, usage in _GENERATORS.values())
    raise InputError(f"expected {usages}, a topohub name such as topozoo/Abilene, or a YAML, GraphML or GML file")
