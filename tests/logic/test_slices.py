import pytest

from controller_apps.fabric.network import Link
from controller_apps.slicing.request import SliceRequest
from controller_apps.slicing.settings import Settings
from controller_apps.slicing.views import slice_view
from flowhelm.core.errors import InputError, RefusedError, SetupError
from switch_models.entries import Meter
from tests.logic.world import World, mac, ring
from topologies.model import Topology

MBIT = 10**6
each_placement = pytest.mark.parametrize("policy", ["aar", "nr", "default"])


def view(world, name):
    return slice_view(world.fabric, world.slices.resources, world.slices.get(name))


def square(policy="default", **link_figures):
    """1 and 3 are core. The link from 1 to 2 may be given figures."""
    links = [
        {"ends": ["s1", "s2"], **link_figures},
        *({"ends": [f"s{a}", f"s{b}"], "delay": "1ms"} for a, b in ring(4)[1:]),
    ]
    switches = {"s1": {"role": "core"}, "s2": {}, "s3": {"role": "core", "cpu": 200}, "s4": {}}
    world = World(ring(4), capacity=20 * MBIT, upfs=True, topology=Topology(switches=switches, links=links))
    world.slices.intake.configure(Settings(policy=policy))
    return world


@pytest.mark.parametrize(
    ("kind", "nodes"),
    [
        ("embb", {"amf": 1, "amf2": 1, "smf": 1, "upf": 1}),
        ("mmtc", {"amf": 1, "amf2": 1, "amf3": 1, "smf": 1, "upf": 1}),
        ("urllc", {"amf": 1, "smf": 1, "upf": 2, "amf-backup": 3, "smf-backup": 3, "upf-backup": 4}),
    ],
)
def test_functions_go_to_the_highest_ranked_node_of_their_tier(kind, nodes):
    assert square("nr").ask(kind, 2, 4).embedding.nodes == nodes


def test_the_ranking_follows_what_is_left():
    world = square("nr")
    world.ask("embb", 2, 4, port=1, bandwidth="15Mbit")
    assert set(world.ask("mmtc", 2, 4, port=2).embedding.nodes.values()) == {3}


@each_placement
def test_an_embb_upf_goes_to_the_edge_when_the_core_has_no_room(policy):
    graph = {"functions": {"upf": {"kind": "upf", "cpu": 90}}}
    world = square(policy)
    nodes = [
        world.ask("embb", 2, 4, port=n, bandwidth="1Mbit", graph=graph).embedding.nodes["upf"] for n in range(1, 8)
    ]
    assert sorted(nodes[:5]) == [1, 1, 1, 3, 3] and sorted(nodes[5:]) == [2, 4]
    with pytest.raises(RefusedError, match="no core or edge node has 90 CPU free for upf"):
        world.ask("embb", 2, 4, port=9, bandwidth="1Mbit", graph=graph)


@each_placement
def test_a_delay_bound_picks_a_longer_but_quicker_path_or_says_what_is_possible(policy):
    world = square(policy, delay="50ms")
    assert view(world, world.ask("embb", 1, 2, port=1, bandwidth="1Mbit").name).path == ["s1", "s2"]
    assert view(world, world.ask("embb", 1, 2, port=2, max_delay="3ms").name).path == ["s1", "s4", "s3", "s2"]
    with pytest.raises(RefusedError, match="delay bound: the quickest way through a UPF takes 3ms, over 2ms"):
        world.ask("embb", 1, 2, port=3, bandwidth="1Mbit", max_delay="2ms")


def test_only_the_endpoints_own_ports_enter_a_slice():
    world = square()
    upf = world.upfs[world.ask("embb", 2, 4, port=5000).embedding.nodes["upf"]]
    assert upf in world.send(2, 4)[1]
    assert upf not in world.send(2, 4, port=5001)[1]
    assert upf not in world.send(3, 4)[1]
    world.hosts[2], home = world.hosts[3], world.hosts[2]
    world.speak(2)
    world.run(4)
    assert upf not in world.send(2, 4)[1], "a borrowed address got the slice"
    assert view(world, "embb-1").notes[0].startswith("h2 was last seen on s3:1, but the slice stays on s2:1")
    world.hosts[2] = home
    assert upf in world.send(2, 4)[1]


def test_a_slice_follows_an_endpoint_that_really_moves():
    world = square()
    name = world.ask("embb", 2, 4, bandwidth="2Mbit").name
    world.set_up([world.hosts[2]], False)
    world.run(0.15)
    assert view(world, name).reason == "h2 left its port; h2 is on no port"
    world.hosts[2] = world.add_port(3)
    world.run(0.6)
    world.speak(2)
    world.run(3.2)
    assert view(world, name).path[0] == "s3"


@each_placement
def test_the_backup_upf_takes_over(policy):
    world = square(policy)
    name = world.ask(
        "urllc",
        1,
        3,
        graph={"functions": {"a": {"kind": "upf", "cpu": 1}, "b": {"kind": "upf", "cpu": 1, "backup_of": "a"}}},
    ).name
    assert view(world, name).functions == {"a": "s2", "b": "s4"}
    world.silent.add(world.upfs[2])
    world.run(1)
    assert view(world, name).upf == "s4"
    assert world.upfs[4] in world.send(1, 3)[1]
    assert view(world, name).reason.endswith("no other edge node with a UPF host for b; it runs without backups")
    world.silent.clear()
    world.run(0.3)
    assert (view(world, name).state, view(world, name).functions) == ("active", {"a": "s4", "b": "s2"})


def test_a_slice_with_no_way_left_is_degraded_to_best_effort_and_comes_back():
    world = square(capacity="20Mbit")
    name = world.ask("embb", 1, 2, bandwidth="15Mbit").name
    other = world.ask("embb", 3, 4, bandwidth="15Mbit")
    world.set_up(world.cables[0], False)
    world.run(0.3)
    assert view(world, name).state == "degraded"
    assert view(world, name).reason.startswith("link s1:2-s2:2 is down; no capacity")
    assert world.reaches(1, 2)
    world.slices.remove(other.name)
    world.run(0.3)
    assert view(world, name).state == "active"


def test_without_the_controller_a_slice_outlives_a_link_as_best_effort():
    world = square()
    embedding = world.ask("urllc", 1, 4).embedding
    world.start_controller(connect=False)
    for link in embedding.legs[0] + embedding.legs[1]:
        world.set_up(link, False)
        assert world.reaches(1, 4) and world.reaches(4, 1)
        world.set_up(link, True)


def test_a_refused_meter_refuses_the_slice_and_leaves_nothing():
    world = square()
    before = world.tables()
    world.switches[4].refuses = lambda entry: "OUT_OF_METERS" if isinstance(entry, Meter) else None
    with pytest.raises(RefusedError, match="switch s4 answered OUT_OF_METERS to meter"):
        world.ask("embb", 2, 4)
    assert world.tables() == before
    assert not world.slices.by_id and not world.store.read("slices") and not world.fabric.reconciler.refusals()


def test_a_slice_that_cannot_be_stored_is_not_admitted():
    world = square()
    before = world.tables()
    world.store._db.execute("PRAGMA query_only = ON")
    with pytest.raises(SetupError, match="cannot write"):
        world.ask()
    world.run(0.3)
    assert world.tables() == before and not world.slices.by_id


def test_a_slice_that_expired_during_a_restart_is_cleared_away():
    world = square()
    before = world.tables()
    world.ask(duration="5s")
    world.now += 6
    world.start_controller()
    world.run(0.3)
    assert world.tables() == before


def test_without_queues_or_upf_hosts_a_slice_is_policed_and_says_why():
    world = World(ring(4))
    shown = view(world, world.ask("embb", 3, 4).name)
    assert shown.service == "policed"
    assert ["no queues" in shown.notes[0], "no UPF host" in shown.notes[1]] == [True, True]
    assert world.reaches(3, 4) and world.reaches(4, 3)
    equipped = square()
    assert view(equipped, equipped.ask().name).service == "guaranteed"


def test_the_ledger_takes_the_least_capacity_that_anyone_states():
    figures = square(capacity="5Mbit", delay="2ms").fabric.ledger.figures
    assert sorted(figure.capacity for figure in figures.values()) == [5 * MBIT, *[20 * MBIT] * 3]
    plain = World([(1, 2)])
    assert plain.fabric.ledger.figures[Link(*plain.cables[0])] == (10**10, 1518 * 8 / 10**10, False)


def test_clashing_requests_are_refused():
    world = square()
    world.ask("mmtc", 1, 2, name="meters")
    with pytest.raises(RefusedError, match="slice meters carries this traffic already"):
        world.ask("embb", 2, 1)
    with pytest.raises(RefusedError, match="named meters already"):
        world.ask("embb", 3, 4, name="meters")
    with pytest.raises(InputError, match="one port"):
        world.slices.plan(SliceRequest(type="embb", endpoints=("h1", "h1")), [mac(1), mac(1)])


@each_placement
def test_a_function_moves_to_its_backups_node_although_others_have_room(policy):
    world = World(ring(8), capacity=20 * MBIT, upfs=True)
    world.slices.intake.configure(Settings(policy=policy))
    before = world.ask("urllc", 3, 6).embedding.nodes
    world.silent.add(world.upfs[before["upf"]])
    world.run(1)
    after = world.slices.get("urllc-1").embedding.nodes
    assert after["upf"] == before["upf-backup"] and after["upf-backup"] not in (before["upf"], after["upf"])
    assert all(after[name] == before[name] for name in before if "upf" not in name)
