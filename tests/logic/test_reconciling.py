from itertools import permutations

import pytest

from controller_apps.fabric.routes import build_router
from flowhelm.core.errors import RefusedError
from switch_models.entries import Group, Meter, Output, Rule, ToGroup
from switch_models.pipeline import GroupBlock, Owner, Table
from tests.logic.world import World, mac, ring


def everyone_reaches_everyone(world):
    return all(world.reaches(a, b) for a, b in permutations(world.hosts, 2))


def test_a_restart_sends_nothing():
    world = World(ring(5), upfs=True, capacity=50_000_000)
    world.ask("urllc", 1, 3)
    sent = world.changes_sent()
    world.start_controller(connect=False)
    for dpid in world.switches:
        world.connect(dpid)
        world.run(2)
    assert world.changes_sent() == sent


def test_a_restart_without_stored_state_loses_nothing_while_switches_trickle_in():
    world = World([*ring(5), (1, 3)])

    def check():
        assert everyone_reaches_everyone(world)

    world.after_each_change = check
    world.start_controller(connect=False, keep_state=False)
    for dpid in reversed(world.switches):
        world.connect(dpid)
        world.run(2)
    assert len(world.fabric.hosts.by_mac) == 5
    assert world.fabric.reconciler.is_idle and everyone_reaches_everyone(world)


def test_stored_state_of_another_network_does_no_harm():
    old, world = World(ring(6)), World([(1, 3), (3, 2)], start=False)
    for switch in world.switches.values():
        switch.ports = {n: port._replace(mac=mac(2**42 + switch.dpid * 10 + n)) for n, port in switch.ports.items()}
    world.hosts[5] = world.hosts[2]
    world.store = old.store
    world.start_controller()
    world.run(1)
    assert all(world.reaches(a, b) for a, b in [(1, 2), (2, 3), (3, 1), (1, 5)])


def test_a_link_that_failed_while_the_controller_was_away_is_noticed():
    world = World(ring(4))
    slice_ = world.ask("embb", 1, 2)
    world.start_controller(connect=False)
    world.set_up(sum(slice_.embedding.legs, ())[0], False)
    for dpid in world.switches:
        world.connect(dpid)
        world.run(0.3)
    assert len(world.fabric.network.live_links()) == 3
    assert world.slices.get(slice_.name).embedding and everyone_reaches_everyone(world)


def test_a_switch_that_restarts_empty_is_filled_again():
    world = World(ring(4))
    before = world.tables()
    for key in before[2]:
        world.switches[2].edit(key, None)
    world.connect(2)
    world.run(0.3)
    assert world.tables() == before


def test_an_audit_repairs_our_entries_and_leaves_others_alone():
    world = World(ring(3))
    switch = world.switches[1]
    for foreign in (Rule(0, 9, (("in_port", 77),), (), None, None, 0), Group(7, ()), Meter(7, 1, 1, "kbit")):
        switch.edit(foreign.key, foreign)
    before = world.tables()
    deleted, changed = [e for e in switch.entries.values() if isinstance(e, Rule) and e.table == Table.ROUTE][:2]
    stray = Owner(3, 99).rule(Table.DELIVER, 1, Output(1))
    switch.edit(deleted.key, None)
    switch.edit(changed.key, changed._replace(actions=()))
    switch.edit(stray.key, stray)
    world.run(4)
    assert world.tables() == before


def test_a_refusal_is_reported_once_against_its_owner_and_retried(caplog):
    world = World(ring(3))
    world.switches[2].refuses = lambda e: "TABLE_FULL" if isinstance(e, Rule) and e.table == Table.DESTINATION else None
    world.hosts[9] = world.hosts[1]
    world.speak(9)
    world.run(8)
    (refusal,) = world.fabric.reconciler.refusals()
    assert world.fabric.describe_refusal(refusal).startswith(
        "host h9: switch s2 answered TABLE_FULL to rule destination"
    )
    assert caplog.text.count("TABLE_FULL") == 1
    world.switches[2].refuses = lambda entry: None
    world.run(4)
    assert not world.fabric.reconciler.refusals() and refusal.entry.key in world.switches[2].entries


def test_a_stalled_switch_holds_up_the_others_only_briefly_and_catches_up():
    world = World(ring(4))
    world.switches[3].stalled = True
    world.hosts[9] = world.hosts[1]
    world.speak(9)
    world.run(2.5)
    world.hosts[10] = world.hosts[2]
    world.speak(10)
    assert world.send(1, 10)[0] == [world.hosts[10]]
    world.switches[3].stalled = False
    world.run(0.3)
    assert world.send(3, 10)[0] == [world.hosts[10]]


def test_a_ports_group_stays_for_as_long_as_another_owners_rule_uses_it(caplog):
    world = World(ring(3))
    near, far = world.cables[0]
    group, owner = GroupBlock.ROUTE_IF_DOWN + near.number, Owner(9, 1)
    rule = owner.rule(Table.ELEPHANT_PATH, 1, ToGroup(group))
    world.fabric.reconciler.declare(owner, [(near.dpid, rule)])
    world.set_up((near, far), False)
    world.set_up([near], True)  # It turns out to lead to no switch now, so it loses a link's entries.
    world.run(4)
    assert rule.key in world.switches[near.dpid].entries and "repairing" not in caplog.text
    world.fabric.reconciler.withdraw(owner)
    world.run(4)
    assert ("group", group) not in world.switches[near.dpid].entries


def test_all_tables_of_too_large_a_network_are_refused(monkeypatch):
    monkeypatch.setattr("controller_apps.fabric.routes.MOST_ENTRIES_SHOWN", 50)
    routes = build_router(World(ring(3)).fabric, lambda function: function()).routes
    with pytest.raises(RefusedError, match="limit of 50: name one"):
        next(route for route in routes if route.name == "flows").endpoint()


def test_switches_are_read_a_few_at_a_time_and_stalled_ones_keep_nobody_waiting():
    world = World(ring(8))
    world.start_controller()
    assert sorted(len(switch.inbox) for switch in world.switches.values()) == [1] * 6 + [2] * 2
    world.switches[1].stalled = world.switches[2].stalled = True
    world.run(0.15)
    assert [dpid for dpid in world.switches if not world.fabric.reconciler.is_responsive(dpid)] == [1, 2]


def test_a_rule_must_fit_the_pipeline_and_have_one_owner():
    with pytest.raises(ValueError, match="does not allow"):
        Owner(9, 1).rule(Table.DELIVER, 1, goto=Table.PORT)
    reconciler = World([(1, 2)]).fabric.reconciler
    with pytest.raises(ValueError, match="already belongs"):
        reconciler.declare(Owner(9, 1), [(1, Owner(9, 1).rule(Table.SLICE, 0))])
