"""Every embedding of a tiny request, and the best that can be done with a tiny workload."""

from contextlib import suppress
from itertools import product

import networkx as nx
import numpy as np

from controller_apps.slicing.substrate import Placement
from tests.admission.support import validate


def all_placements(network, demand):
    """Those that are valid on the idle network. A slice with endpoints stays on their island."""
    graph = nx.MultiGraph()
    graph.add_nodes_from(range(len(network.nodes)))
    graph.add_edges_from((*link.ends, number, {}) for number, link in enumerate(network.links))
    parts, traffic = demand.blueprint.parts, demand.traffic
    usable = nx.node_connected_component(graph, traffic.source) if traffic.source >= 0 else graph
    for nodes in product(usable, repeat=len(parts)):
        at = {part.name: node for part, node in zip(parts, nodes, strict=True)}
        wanted = [(n, at[one], at[other], rate) for n, (one, other, rate) in enumerate(demand.blueprint.links)]
        if traffic.source >= 0:
            wanted += [(-2, traffic.source, nodes[0], traffic.rate), (-1, nodes[0], traffic.destination, traffic.rate)]
        for paths in product(*(nx.all_simple_edge_paths(graph, start, end) for _, start, end, _ in wanted)):
            hops = [(hop[2], n, rate) for (n, *_, rate), path in zip(wanted, paths, strict=True) for hop in path]
            columns = np.array(hops, np.int64).reshape(-1, 3).T
            placement = Placement(demand.type, np.array(nodes), np.array([part.cpu for part in parts]), *columns)
            if is_valid(network, [(demand, placement)]):
                yield placement


def is_valid(network, running):
    with suppress(AssertionError):
        validate(network, running)
        return True
    return False


def profit_a_second(network, demand, placement):
    """The paper's tariff, written out again."""
    if demand.price is not None:
        return demand.price
    cost, parts = {"core": 1, "edge": 3}, demand.blueprint.parts
    revenue = sum(2 * part.cpu * cost[part.tiers[0]] for part in parts)
    revenue += 5 * 7.5 * (sum(rate for *_, rate in demand.blueprint.links) + 2 * demand.traffic.rate) / 1e6
    costs = sum(part.cpu * cost[network.nodes[node].tier] for part, node in zip(parts, placement.nodes, strict=True))
    return (demand.markup or 0) * (revenue - costs - 5 * placement.taken.sum() / 1e6)


def most_profit(workload):
    network = workload.network
    arrivals = [(t, demand, list(all_placements(network, demand))) for t, batch in workload.windows for demand in batch]

    def best(position, admitted):
        if position == len(arrivals):
            return 0
        time, demand, placements = arrivals[position]
        running = [(other, placement) for end, other, placement in admitted if end > time]
        seconds = max(min(time + demand.duration, workload.end) - max(time, workload.start), 0)
        profits = [
            seconds * profit_a_second(network, demand, placement)
            + best(position + 1, [*admitted, (time + demand.duration, demand, placement)])
            for placement in placements
            if is_valid(network, [*running, (demand, placement)])
        ]
        return max([best(position + 1, admitted), *profits])

    return best(0, [])
