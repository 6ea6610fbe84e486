"""A change is worked out from the switches that it reaches, and must end where a fresh start would."""

import random

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller_apps.fabric import routing
from controller_apps.fabric.route_search import search
from controller_apps.multicast.groups import Groups
from switch_models.pipeline import Kind, Owner
from tests.logic.graphs import connected_edges
from tests.logic.world import World, ring


def happen(world, chance):
    dpid, cable = chance.choice(list(world.switches)), chance.choice(world.cables)
    match chance.randrange(6):
        case 0 | 1:
            world.set_up(cable, not world.is_up(cable[0]))
        case 2:
            world.set_up([world.hosts[dpid]], not world.is_up(world.hosts[dpid]))
        case 3:
            world.hosts[dpid] = world.add_port(chance.choice(list(world.switches)))
        case 4:
            world.cables.append(world.add_cable(dpid, chance.choice(list(world.switches))))
        case 5:
            world.speak(dpid)
    if chance.random() < 0.6:  # Or the next event shares its round.
        world.run(chance.choice([0, 0.6]))


@given(connected_edges(), st.integers(0, 2**32))
@settings(max_examples=30)
def test_after_any_history_a_restart_finds_the_same_entries(edges, seed):
    world, chance = World(edges), random.Random(seed)
    for _ in range(12):
        happen(world, chance)
    world.run(1)
    sent, figures = world.changes_sent(), world.fabric.ledger.figures
    world.start_controller()
    world.run(0.3)
    assert world.changes_sent() == sent and world.fabric.ledger.figures == figures


def test_a_forgotten_switch_leaves_no_entry_and_its_label_can_go_to_another():
    world = World(ring(4))
    world.disconnect(4)
    for cable in world.cables[2:]:
        world.set_up([end for end in cable if end.dpid != 4], False)
    world.run(305)
    assert not world.fabric.reconciler.wanted(4)
    assert not {Owner(Kind.ROUTE, 4), Owner(Kind.SWITCH, 4)} & world.fabric.reconciler.owners()
    newcomer = world.add_switch(4 + 4094)
    world.hosts[4] = world.add_port(newcomer)
    world.add_cable(newcomer, 2)
    world.connect(newcomer)
    world.run(4)
    world.speak(4)
    assert world.fabric.network.switches[newcomer].label == 4
    assert world.send(1, 4)[0] == [world.hosts[4]] and world.send(4, 3)[0] == [world.hosts[3]]


def test_a_change_costs_only_what_it_touches(monkeypatch):
    world = World([*ring(12), (1, 3)])
    Groups(world.fabric, submit=None)
    asked, searched = [], []
    world.fabric.equip(Owner(Kind.USER, 1), lambda switch: asked.append(switch.dpid) or ())
    world.run(0.3)
    monkeypatch.setattr(routing.SEARCH, "run", lambda graph, batch: searched.extend(batch) or search(graph, batch))

    asked.clear()
    world.add_port(5)
    world.run(0.6)
    assert set(asked) == {5} and not searched

    asked.clear()
    world.set_up(world.cables[-1], False)
    world.run(0.3)
    assert {1, 3} <= set(asked) and len(set(asked)) <= 4 and len(searched) == len(set(searched))


def test_an_app_that_fails_keeps_no_change_from_the_others():
    world, heard = World(ring(3)), []
    world.fabric.on_network_change += [lambda: 1 / 0, lambda: heard.append(world.fabric.touched)]
    world.add_port(2)
    with pytest.raises(ZeroDivisionError):
        world.pump()
    assert heard == [{2}]


@pytest.mark.slow
def test_the_compiled_search_agrees_with_the_interpreted_one():
    routing.SEARCH.compile()
    for seed in range(10):
        graph = nx.gnm_random_graph(30, 45, seed=seed)
        arcs = {node + 1: [(far + 1, far + 1) for far in sorted(graph[node])] for node in graph}
        arrays = routing._graph(arcs, avoided={3, 4 + seed})
        labels = np.array(list(arcs))
        assert np.array_equal(routing.SEARCH.run(arrays, labels), search(arrays, labels[::-1].copy())[::-1])


def test_a_large_network_is_probed_in_turns_and_a_silent_link_is_still_found(monkeypatch):
    monkeypatch.setattr("controller_apps.fabric.fabric._PORTS_PER_TICK", 4)
    world = World(ring(8))
    world.run(3)
    world.taps.clear()
    world.run(0.15)
    assert 0 < len({port.dpid for port in world.taps}) <= 3
    world.run(6)
    assert len(world.fabric.network.live_links()) == 8
    world.silent |= set(world.cables[0])
    world.run(3)
    assert len(world.fabric.network.live_links()) == 7
