"""Small random networks and requests, and a validator that shares no code with the embedder or its accounts."""

from collections import Counter
from itertools import combinations

from hypothesis import strategies as st

from controller_apps.slicing.admission import Admission
from controller_apps.slicing.arrays import Traffic
from controller_apps.slicing.demand import TYPES, Blueprint, Demand, Part
from controller_apps.slicing.evaluate import measure
from controller_apps.slicing.policies import make_policy
from controller_apps.slicing.scenarios import Network, Workload
from controller_apps.slicing.substrate import Node, Span
from flowhelm.learning.decisions import Decisions

MBIT = 10**6
TIER_CHOICES = [("core",), ("edge",), ("core", "edge"), ("edge", "core")]


def admission(policy, quotas=True, **floors):
    return Admission("tested", make_policy(policy, quotas) if isinstance(policy, str) else policy, floors, Decisions())


def figures(workload, policy, **options):
    measured = measure(workload, admission(policy, **options))
    assert measured["fallbacks"] == 0
    return measured


@st.composite
def networks(draw, most=6):
    """With parallel links, islands, and nodes that have no CPU or no UPF host."""
    size = draw(st.integers(2, most))
    tiers, cpus = st.sampled_from(["core", "edge"]), st.sampled_from([20, 10, 2.5, 0])
    nodes = [Node(f"s{n}", draw(tiers), draw(cpus), draw(st.sampled_from([True, True, False]))) for n in range(size)]
    pairs = draw(st.lists(st.sampled_from(list(combinations(range(size), 2))), min_size=size - 1, max_size=2 * size))
    capacities, delays = st.sampled_from([10 * MBIT, 3 * MBIT]), st.sampled_from([0, 0.001, 0.005])
    return Network(nodes, [Span(f"l{n}", pair, draw(capacities), draw(delays)) for n, pair in enumerate(pairs)])


@st.composite
def demands(draw, size, most=4):
    names = [f"f{n}" for n in range(draw(st.integers(1, most)))]
    cpus, groups = st.sampled_from([0, 0.1, 2.5, 5, 10]), st.sampled_from("abc")
    parts = [Part(n, draw(cpus), draw(st.sampled_from(TIER_CHOICES)), draw(groups), n == "f0") for n in names]
    link = st.tuples(st.sampled_from(names), st.sampled_from(names), st.sampled_from([MBIT, 2 * MBIT]))
    node = st.integers(0, size - 1)
    traffic = st.builds(Traffic, node, node, st.sampled_from([1e6, 2e6]), st.sampled_from([float("inf"), 0.006, 0.001]))
    return Demand(
        "slice",
        draw(st.sampled_from(TYPES)),
        Blueprint(parts, draw(st.lists(link, max_size=most))),
        draw(st.sampled_from([1, 2, 2.5, 9])),
        draw(st.just(Traffic()) | traffic),
        draw(st.none() | st.sampled_from([0, 7, 50])),
        draw(st.sampled_from([1.0, 0.5, None])),
    )


@st.composite
def workloads(draw, nodes=6, functions=4, requests=16):
    network = draw(networks(nodes))
    arrivals = draw(
        st.lists(st.tuples(st.integers(0, 5), demands(len(network.nodes), functions)), min_size=1, max_size=requests)
    )
    times = sorted({time for time, _ in arrivals})
    windows = [(time, [demand for arrival, demand in arrivals if arrival == time]) for time in times]
    return Workload(network, windows, draw(st.sampled_from(times)), 8)


def validate(network, running):
    """`running` holds pairs of a demand and its placement."""
    cpu, bandwidth = Counter(), Counter()

    def follow(placement, number, start, end, rate):
        """Walks the hops of one virtual link or leg, and gives their delay."""
        hops = [network.links[link] for link in placement.crossed[placement.carried == number]]
        for link in hops:
            assert start in link.ends, "the path is broken"
            start = sum(link.ends) - start
            bandwidth[link] += rate
        assert start == end
        return sum(link.delay for link in hops)

    for demand, placement in running:
        parts, traffic = demand.blueprint.parts, demand.traffic
        places = {part.name: int(node) for part, node in zip(parts, placement.nodes, strict=True)}
        for part in parts:
            node = network.nodes[places[part.name]]
            assert places[part.name] >= 0 and node.tier in part.tiers and (node.runs_upf or not part.is_upf)
            cpu[node] += part.cpu
        assert len({(part.group, places[part.name]) for part in parts}) == len(parts), "a backup is beside its primary"
        for number, (one, other, rate) in enumerate(demand.blueprint.links):
            follow(placement, number, places[one], places[other], rate)
        if traffic.source >= 0:
            upf = places[parts[0].name]
            delay = follow(placement, -2, traffic.source, upf, traffic.rate)
            delay += follow(placement, -1, upf, traffic.destination, traffic.rate)
            assert delay <= traffic.max_delay + 1e-9
    assert all(used <= node.cpu + 1e-6 for node, used in cpu.items()), "a node is oversubscribed"
    assert all(used <= link.capacity for link, used in bandwidth.items()), "a link is oversubscribed"
