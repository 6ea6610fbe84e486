"""Finds a slice its place on the substrate, or says why there is none."""

from collections.abc import Mapping, Sequence

import numpy as np

from controller_apps.slicing import kernel
from controller_apps.slicing.compiling import run_kernel
from controller_apps.slicing.demand import Demand
from controller_apps.slicing.substrate import Placement, Substrate
from flowhelm.core.errors import RefusedError
from flowhelm.core.units import format_rate, format_time

METHODS = {"first": kernel.FIRST, "ranked": kernel.RANKED, "compact": kernel.COMPACT}


def embed(
    demand: Demand,
    substrate: Substrate,
    method: str,
    preferred: Mapping[str, Sequence[int]] | None = None,
    as_if_idle: bool = False,
) -> Placement:
    """Takes nothing. Raises RefusedError with the reason. A function's preferred nodes come before all others."""
    parts, shape = demand.blueprint.parts, demand.blueprint.shape
    wishes = np.empty((len(parts), 0), np.int64)
    if preferred:
        wishes = np.full((len(parts), max(map(len, preferred.values()))), -1)
        for row, part in zip(wishes, parts, strict=True):
            nodes = preferred.get(part.name, ())
            row[: len(nodes)] = nodes
    graph = substrate.idle_graph() if as_if_idle else substrate.graph
    outcome = run_kernel(graph, shape, demand.traffic, wishes, METHODS[method])
    if outcome.verdict != kernel.PLACED:
        raise RefusedError(_explain(outcome, demand, substrate))
    return Placement(demand.type, outcome.nodes, shape.cpu, outcome.crossed, outcome.carried, outcome.taken)


def _explain(outcome: kernel.Outcome, demand: Demand, substrate: Substrate) -> str:
    traffic, parts = demand.traffic, demand.blueprint.parts
    source, destination = substrate.nodes[traffic.source].name, substrate.nodes[traffic.destination].name
    match outcome.verdict:
        case kernel.DISCONNECTED:
            return f"no path: {source} and {destination} are not connected"
        case kernel.NO_WAY:
            rate = format_rate(traffic.rate)
            return f"no capacity: no path from {source} through a UPF to {destination} has {rate} free"
        case kernel.TOO_SLOW:
            quickest, bound = format_time(outcome.quickest), format_time(traffic.max_delay)
            return f"delay bound: the quickest way through a UPF takes {quickest}, over {bound}"
        case kernel.NO_PATH:
            ends, shape = [], demand.blueprint.shape
            for function in shape.ends[outcome.culprit]:
                ends.append(f"{parts[function].name} on {substrate.nodes[outcome.nodes[function]].name}")
            rate = format_rate(shape.rate[outcome.culprit])
            return f"no capacity: no path has {rate} free between {ends[0]} and {ends[1]}"
    part = parts[outcome.culprit]
    has_twin = any(other.group == part.group for other in parts[: outcome.culprit])
    wanted = f"{'other ' * has_twin}{' or '.join(part.tiers)} node"
    if outcome.verdict == kernel.NO_CPU:
        return f"no capacity: no {wanted} has {part.cpu:g} CPU free for {part.name}"
    needs = " with a UPF host" if part.is_upf and not substrate.graph.runs_upf.all() else ""
    where = "the endpoints reach" if traffic.source >= 0 else "there is"
    return f"no capacity: {where} no {wanted}{needs} for {part.name}"
