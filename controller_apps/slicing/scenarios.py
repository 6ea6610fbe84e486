"""What the simulator plays: a network, and the requests that come to it. Generated ones have windows of 1 s."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import networkx as nx
import numpy as np

from controller_apps.fabric.ledger import FULL_FRAME_BITS, RESERVABLE_PERCENT
from controller_apps.slicing.demand import TYPES, Blueprint, Demand, Part
from controller_apps.slicing.substrate import Node, Span
from flowhelm.core.errors import InputError
from flowhelm.learning.seeding import Split, stream
from topologies import generators
from topologies.model import DEFAULT_CPU, Topology

MAX_REQUESTS = 500_000
_MBIT = 10**6
_PAPER_LINK = 50 * _MBIT
_MARKET_SIGMA = 0.5
_WARM_UP_DURATIONS = 5


class Network(NamedTuple):
    nodes: Sequence[Node]
    links: Sequence[Span]


class Workload(NamedTuple):
    network: Network
    windows: Sequence[tuple[float, Sequence[Demand]]]  # The end of each window that has requests, and those.
    # Figures are for this span of time. What comes before it is the warm-up.
    start: float
    end: float


class Scenario(NamedTuple):
    nodes: int
    rate: float  # Requests a window.
    duration: float  # The mean.
    windows: int  # That are measured.


SCENARIOS = {
    "paper": Scenario(16, 20, 15, 300),
    "market": Scenario(16, 20, 15, 300),
    "waxman": Scenario(100, 0.04, 500, 25_000),
}


def _paper_blueprint(core: dict[str, float], edge: dict[str, float], links: list[tuple[str, str]]) -> Blueprint:
    parts = [Part(name, cpu, [tier]) for tier, part in (("core", core), ("edge", edge)) for name, cpu in part.items()]
    return Blueprint(parts, [(*ends, _MBIT / 2) for ends in links])


# As in the authors' code, where functions that share a node are one part, and no two parts share a node.
PAPER_BLUEPRINTS = {
    "embb": _paper_blueprint({"control": 15}, {"upf": 5}, [("control", "upf")]),
    "urllc": _paper_blueprint(
        {"control": 10, "backup": 10},
        {"upf": 5, "upf2": 5, "upf3": 5, "upf4-6": 15},
        list(zip(["control", "backup"] * 3, ["upf", "upf2", "upf3", *["upf4-6"] * 3], strict=True)),
    ),
    "mmtc": _paper_blueprint({"all": 25}, {}, []),
}


def find_scenario(name: str) -> Scenario:
    if name not in SCENARIOS:
        raise InputError(f"there is no scenario {name!r}: choose from {', '.join(SCENARIOS)}")
    return SCENARIOS[name]


def network_of(topology: Topology, reservable_percent: int = RESERVABLE_PERCENT) -> Network:
    """With the controller's defaults. A link of no stated capacity is like the paper's."""
    numbers, nodes, links = {name: number for number, name in enumerate(topology.switches)}, [], []
    for name, switch in topology.switches.items():
        tier = topology.roles[name]
        nodes.append(Node(name, tier, DEFAULT_CPU[tier] if switch.cpu is None else switch.cpu))
    for number, link in enumerate(topology.links):
        (one, other), capacity = link.ends, link.capacity or _PAPER_LINK
        delay = FULL_FRAME_BITS / capacity if link.delay is None else link.delay
        if one != other:
            ends = numbers[one], numbers[other]
            links.append(Span(f"{one}-{other}#{number}", ends, capacity * reservable_percent // 100, delay))
    return Network(nodes, links)


def generate_network(name: str, size: int | None, seed: int, split: Split) -> Network:
    size, random = find_scenario(name).nodes if size is None else size, stream(seed, split, "network")
    graph_seed = int(random.integers(2**31))
    if name != "waxman":
        return network_of(generators.barabasi_albert(size, graph_seed), 100)
    nodes, links = network_of(generators.waxman(size, graph_seed))
    return Network(
        [Node(node.name, "core", int(random.integers(50, 101))) for node in nodes],
        [link._replace(capacity=int(random.integers(50, 101)) * _MBIT) for link in links],
    )


def generate_workload(
    name: str, network: Network, seed: int, split: Split, rate: float | None = None, windows: int | None = None
) -> Workload:
    """Poisson arrivals, a third of each type, that stay for an exponential time of whole windows."""
    scenario, random = find_scenario(name), stream(seed, split, "requests")
    start = math.ceil(_WARM_UP_DURATIONS * scenario.duration)
    end, rate = start + (windows or scenario.windows), rate or scenario.rate
    if not rate * end <= MAX_REQUESTS:
        raise InputError(f"that makes over {MAX_REQUESTS:,} requests in a run: lower --rate or --windows")
    count = random.poisson(rate * end)
    times = np.sort(random.integers(end, size=count)).tolist()
    if not times or times[-1] < start:
        raise InputError("no request came in the measured windows: raise --rate or --windows")
    kinds = random.integers(len(TYPES), size=count).tolist()
    durations = random.exponential(scenario.duration, count).round().clip(1).tolist()
    sigma = _MARKET_SIGMA if name == "market" else 0.0
    markups = random.lognormal(-(sigma**2) / 2, sigma, count).tolist()
    by_window: dict[float, list[Demand]] = {}
    for number, time in enumerate(times):
        kind = TYPES[kinds[number]]
        blueprint = _random_blueprint(random) if name == "waxman" else PAPER_BLUEPRINTS[kind]
        demand = Demand(f"{kind}-{number + 1}", kind, blueprint, durations[number], markup=markups[number])
        by_window.setdefault(time, []).append(demand)
    return Workload(network, list(by_window.items()), start, end)


def _random_blueprint(random: np.random.Generator) -> Blueprint:
    """A connected G(n, 0.5), whose functions go to distinct nodes."""
    names = [f"f{number}" for number in range(random.integers(2, 11))]
    while True:
        pairs = [pair for pair in combinations(names, 2) if random.random() < 0.5]
        if len(graph := nx.Graph(pairs)) == len(names) and nx.is_connected(graph):
            break
    cpus, rates = random.integers(21, size=len(names)).tolist(), random.integers(51, size=len(pairs)).tolist()
    parts = [Part(name, cpu, ["core", "edge"]) for name, cpu in zip(names, cpus, strict=True)]
    return Blueprint(parts, [(*pair, rate * _MBIT) for pair, rate in zip(pairs, rates, strict=True)])
