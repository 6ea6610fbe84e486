"""Where packets come out, on any graph, before, during and after failures."""

from itertools import permutations

import networkx as nx
from hypothesis import given, settings
from hypothesis import strategies as st

from switch_models.entries import Rule
from switch_models.pipeline import Kind, Owner
from tests.logic.graphs import connected_edges, working_graph
from tests.logic.world import World, ring


def connected_pairs(world):
    graph = working_graph(world)
    return [(a, b) for a, b in permutations(world.hosts, 2) if nx.has_path(graph, a, b)]


def assert_no_duplicates(world):
    for host in world.hosts:
        exits, _ = world.send(host)
        assert len(exits) == len(set(exits))


@given(connected_edges())
@settings(max_examples=40)
def test_unicast_takes_a_shortest_path_and_broadcast_reaches_each_host_once(edges):
    world, graph = World(edges), nx.MultiGraph(edges)
    for a, b in permutations(world.hosts, 2):
        exits, crossed = world.send(a, b)
        assert exits == [world.hosts[b]]
        assert len(crossed) == nx.shortest_path_length(graph, a, b)
    for host in world.hosts:
        assert sorted(world.send(host)[0]) == [port for other, port in world.hosts.items() if other != host]


@given(connected_edges())
@settings(max_examples=40)
def test_any_one_link_is_routed_around_without_the_controller(edges):
    world = World(edges)
    world.start_controller(connect=False)
    for cable in world.cables:
        world.set_up(cable, False)
        assert all(world.reaches(a, b, port) for a, b in connected_pairs(world) for port in (1, 2))
        world.set_up(cable, True)


@given(connected_edges(), st.data())
@settings(max_examples=40)
def test_many_failures_without_the_controller_cause_no_loop(edges, data):
    world = World(edges)
    world.start_controller(connect=False)
    for cable in data.draw(st.sets(st.sampled_from(world.cables))):
        world.set_up(cable, False)
    for a, b in permutations(world.hosts, 2):
        assert world.send(a, b)[0] in ([], [world.hosts[b]])


@given(connected_edges(most=7), st.data())
@settings(max_examples=30)
def test_no_step_of_rerouting_loses_a_unicast_or_repeats_a_broadcast(edges, data):
    world = World(edges)
    cable = data.draw(st.sampled_from(world.cables))
    world.set_up(cable, False)
    pairs = connected_pairs(world)

    def check():
        assert all(world.reaches(a, b) for a, b in pairs if len(pairs) == len(world.hosts) * (len(world.hosts) - 1))
        assert_no_duplicates(world)

    world.after_each_change = check
    world.run(0.3)
    world.set_up(cable, True)
    world.run(0.6)
    assert all(world.reaches(a, b) for a, b in permutations(world.hosts, 2))


@given(connected_edges(most=6), st.randoms(use_true_random=False))
@settings(max_examples=30)
def test_switches_that_connect_one_by_one_never_close_a_loop(edges, random):
    world = World(edges, start=False)
    world.after_each_change = lambda: assert_no_duplicates(world)
    for dpid in random.sample(list(world.switches), len(world.switches)):
        world.connect(dpid)
        world.run(random.choice([0, 0.15, 1]))
    world.run(4)
    assert all(world.reaches(a, b) for a, b in permutations(world.hosts, 2))


def test_a_partition_heals():
    world = World(ring(4))
    for cable in world.cables[0::2]:
        world.set_up(cable, False)
    world.run(0.3)
    assert world.reaches(2, 3) and not world.reaches(1, 2)
    world.set_up(world.cables[2], True)
    world.run(0.3)
    assert len(world.send(1, 2)[1]) == 3 and world.reaches(1, 2)


def test_a_switch_without_hosts_holds_no_host_rules():
    world = World([(1, 2), (2, 3)])
    world.set_up([world.hosts[2]], False)
    world.run(0.3)
    kinds = {Owner.of(entry.cookie).kind for entry in world.switches[2].entries.values() if isinstance(entry, Rule)}
    assert kinds == {Kind.SWITCH, Kind.ROUTE}
    assert world.reaches(1, 3)


def test_a_disconnected_switch_keeps_its_hosts_and_stops_carrying_others():
    world = World(ring(5))
    assert 2 in {end.dpid for end in world.send(1, 3)[1]}
    world.disconnect(2)
    world.run(25)
    assert 2 not in {end.dpid for end in world.send(1, 3)[1]}
    assert all(world.reaches(a, b) for a, b in permutations(world.hosts, 2))


def test_a_switch_that_is_gone_is_forgotten():
    world = World(ring(3))
    world.disconnect(3)
    world.switches[3].process = lambda *_: world.switches[1].process(99, {})
    world.run(305)
    assert set(world.fabric.network.switches) == {1, 2}
    assert len(world.fabric.hosts.by_mac) == 2
    assert world.reaches(1, 2)
