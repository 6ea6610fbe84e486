"""A problem as a user names it: an STP or PACE file, or a topology, with a source and members."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from controller_apps.multicast.steiner.problem import Problem, Tree
from controller_apps.multicast.steiner.stp import read_stp
from flowhelm.core.errors import InputError

_TOPOLOGY_SUFFIXES = (".yaml", ".yml", ".json", ".graphml", ".gml")


class Wishes(NamedTuple):
    """What the user gave beside the file."""

    source: str | None = None
    members: Sequence[str] = ()
    max_delay: float | None = None
    costs_delay: bool = False


class Instance(NamedTuple):
    problem: Problem
    labels: Sequence[int | str]  # Of the nodes, as in the file.
    long_costs: Mapping[int, int]
    positions: Mapping[int, tuple[float, float]]

    def cost_of(self, tree: Tree) -> float:
        """A whole number, to its last digit, if the edges' costs are."""
        costs = dict(zip(tree.edges, self.problem.costs[tree.edges].tolist(), strict=True))
        if all(cost.is_integer() for cost in costs.values()):
            return sum(self.long_costs.get(edge, int(cost)) for edge, cost in costs.items())
        return math.fsum(costs.values())


def load_instance(name: str, wishes: Wishes) -> Instance:
    path = Path(name)
    looks_generated = ":" in name or (len(path.parts) > 1 and not path.suffix and not path.parent.exists())
    if path.suffix.lower() in _TOPOLOGY_SUFFIXES or (looks_generated and not path.exists()):
        return from_topology(name, wishes)
    if wishes.max_delay is not None or wishes.costs_delay:
        raise InputError(f"{name}: an STP or PACE file has no delays, which only a topology gives")
    stp = read_stp(path)
    terminals = [*([] if stp.root is None else [stp.root]), *stp.terminals]
    source, members = _group(name, wishes, terminals or [0], stp.node)
    problem = Problem.of(stp.counts["nodes"], stp.ends, stp.costs, source, members)
    return Instance(problem, range(1, problem.nodes + 1), stp.long_costs, stp.positions)


def from_topology(name: str, wishes: Wishes) -> Instance:
    """Unless the user names them, the members are all switches with hosts."""
    from topologies.catalogue import load_topology  # Slow to import, and no use to an STP file.

    topology = load_topology(name)
    numbers = {switch: number for number, switch in enumerate(topology.switches)}
    hosts = {host: numbers[spec.switch] for host, spec in topology.attached_hosts.items()}

    def node(word: str) -> int:
        if (number := numbers.get(topology.aliases.get(word, word), hosts.get(word))) is None:
            raise InputError(f"there is no switch or host {word!r}")
        return number

    for link in topology.links if wishes.max_delay is not None or wishes.costs_delay else ():
        if link.delay is None:
            raise InputError(f"{name}: the link between {link.ends[0]} and {link.ends[1]} states no delay")
    ends = [[numbers[end] for end in link.ends] for link in topology.links]
    delays = [link.delay or 0.0 for link in topology.links]
    source, members = _group(name, wishes, list(hosts.values()), node)
    costs = delays if wishes.costs_delay else [1.0] * len(ends)
    return Instance(
        Problem.of(len(numbers), ends, costs, source, members, delays, wishes.max_delay), [*numbers], {}, {}
    )


def _group(name: str, wishes: Wishes, terminals: list[int], node: Callable[[str], int]) -> tuple[int, list[int]]:
    try:
        source = terminals[0] if wishes.source is None else node(wishes.source)
        return source, [node(member) for member in wishes.members] or terminals
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
