"""How a stream travels: grafts, better trees, failures and restarts."""

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller_apps.fabric.network import Link, PortId
from controller_apps.multicast.grafting import Edge, Graph
from controller_apps.multicast.request import GroupRequest
from controller_apps.multicast.settings import Settings
from controller_apps.multicast.state import Audience
from flowhelm.core.errors import InputError, NotFoundError, RefusedError
from switch_models.entries import Counted, Group, Rule
from switch_models.pipeline import Kind, Owner, Table
from tests.logic.graphs import connected_edges, working_graph
from tests.logic.world import ring
from tests.multicast.world import GROUP, MulticastWorld, solve_at_once
from topologies.model import Topology

FAST = {"solver": "fast"}


def long_way_round(**options):
    """On a ring of seven, host 5 is left at the end of a branch of four links, where three would do."""
    world = MulticastWorld(ring(7), **options)
    world.join(4)
    world.cast(1)
    world.join(5)
    world.leave(4)
    assert len(world.cast(1).crossed) == 4
    return world


def trees_in(world):
    owners = {Owner.of(e.cookie) for tables in world.tables().values() for e in tables.values() if isinstance(e, Rule)}
    return {owner for owner in owners if owner.kind == Kind.TREE}


def put(world, **request):
    return world.api("add_group", GroupRequest(**{"group": GROUP} | request))


def test_a_tree_is_made_of_groups_and_a_join_grafts_without_touching_the_source():
    world = MulticastWorld([(1, 2), (2, 3), (2, 4)])
    world.join(3)
    world.cast(1)
    ingress = [e for e in world.tables()[1].values() if isinstance(e, Rule) and e.table == Table.STREAM]
    world.join(4)
    assert world.stream().links == [("s1:2", "s2:2"), ("s2:3", "s3:2"), ("s2:4", "s4:2")]
    assert [e.type for e in world.tables()[2].values() if isinstance(e, Group)].count("all") == 1
    assert all(rule in world.tables()[1].values() for rule in ingress)


def test_a_cheaper_tree_takes_over_make_before_break_and_the_old_one_goes():
    world = long_way_round(submit=solve_at_once, settings=FAST)
    with world.streaming(1, staying=[5]):
        world.run(2)
    assert len(world.cast(1).crossed) == 3 and len(trees_in(world)) == 1 and world.stream().solved
    decision = world.groups.decisions.recent[0]
    assert (decision.outcome, decision.inputs["old_cost"], decision.inputs["new_cost"]) == ("got a new tree", 4, 3)


def test_a_tree_stays_when_the_saving_is_too_small():
    world = long_way_round(submit=solve_at_once, settings=FAST | {"min_saving": 0.3})
    world.run(1)
    assert len(world.cast(1).crossed) == 4
    assert "saves 25.0%, and a change needs 30.0%" in world.groups.decisions.recent[-1].reason
    world.groups.configure(Settings(**FAST))
    world.run(1)
    assert len(world.cast(1).crossed) == 3


def test_a_solver_whose_tree_is_wrong_changes_nothing_and_is_counted(tmp_path):
    (tmp_path / "wrong.py").write_text("def solve(problem, seconds):\n    return [0]\n")
    name = f"{tmp_path}/wrong.py:solve"
    world = long_way_round(submit=solve_at_once, settings={"solver": name})
    world.run(1)
    assert world.receivers(1) == [5] and len(world.cast(1).crossed) == 4
    assert "does not reach" in world.groups.decisions.last_failure[name]
    with pytest.raises(ValueError, match="there is no solver 'best'"):
        Settings(solver="best")


def test_a_tree_moves_off_links_that_slices_have_reserved():
    world = MulticastWorld(ring(5), submit=solve_at_once, settings=FAST, capacity=10**7)
    world.join(2)
    world.cast(1)
    with world.streaming(1, staying=[2]):
        world.fabric.ledger.reserve(Owner(Kind.SLICE, 1), {Link.between(*world.cables[0]): 9 * 10**6})
        world.run(2)
    assert len(world.cast(1).crossed) == 4


def test_the_switches_get_round_a_dead_link_without_the_controller():
    world = MulticastWorld([*ring(6), (4, 7)])
    world.join(2, 3, 7)
    world.cast(1)
    for switch in world.switches.values():
        switch.connected = False
    for cable in world.cables[:6]:
        world.set_up(cable, False)
        assert world.receivers(1) == [2, 3, 7]
        world.set_up(cable, True)


def test_a_member_beyond_a_partition_is_shown_and_served_again_when_it_heals():
    world = MulticastWorld([(1, 2), (2, 3)])
    world.join(2, 3)
    world.cast(1)
    with world.streaming(1, staying=[2]):
        world.set_up(world.cables[1], False)
        world.run(1)
        assert world.stream().unreached == ["s3"]
        world.set_up(world.cables[1], True)
        world.run(1)
    assert world.receivers(1) == [2, 3] and not world.stream().unreached


def test_a_restart_rewrites_nothing_and_remembers_who_has_joined():
    world = long_way_round()
    put(world, group="239.2.2.2", members=["h3"], sources=["h2"], max_delay="1s")
    world.report(6, (4, "ff15::1", "fd00::2"))
    world.cast(1, "ff15::1")
    before, sent = world.api("list_groups"), world.changes_sent()
    world.start_controller(connect=False)
    for dpid in world.switches:
        world.connect(dpid)
        world.run(0.3)
    assert world.changes_sent() == sent and world.api("list_groups") == before
    world.leave(5)
    assert world.receivers(1) == []


def test_after_a_restart_without_state_members_keep_their_streams_until_they_have_been_asked():
    world = MulticastWorld(ring(5))
    world.join(2, 3)
    world.cast(1)
    world.start_controller(keep_state=False)
    for _ in range(12):
        world.run(0.15)
        assert world.receivers(1) == [2, 3]
    world.join(3)
    world.run(3)
    assert world.receivers(1) == [3] and world.stream().state == "tree" and len(trees_in(world)) == 1


@pytest.mark.parametrize("confirmed", range(0, 12, 2))
def test_a_controller_that_dies_while_it_replaces_a_tree_loses_no_packet(confirmed):
    world = long_way_round(submit=solve_at_once, settings=FAST)
    with world.streaming(1, staying=[5]):
        for _ in range(2):
            world.fabric.tick()
        world.fabric.settle()
        start = world.changes_sent()
        while world.changes_sent() - start < confirmed and (busy := [s for s in world.switches.values() if s.inbox]):
            busy[0].inbox.popleft()()
            world.fabric.settle()
        world.start_controller(connect=False)
        for dpid in world.switches:
            world.connect(dpid)
            world.run(0.45)
        world.run(3)
    assert len(world.cast(1).crossed) == 3 and len(trees_in(world)) == 1


def test_a_stream_is_flooded_while_its_tree_would_need_a_switch_that_is_cut_off():
    world = MulticastWorld([(1, 2), (2, 3), (1, 4)])
    world.join(4)
    world.cast(1)
    with world.streaming(1, staying=[4]):
        world.disconnect(2)
        world.join(3)
        assert world.receivers(1) == [3, 4] and world.stream().state == "flooded"
        world.connect(2)
        world.run(2)
    assert world.receivers(1) == [3, 4] and world.stream().state == "tree"


def test_a_stream_is_flooded_while_a_switch_refuses_its_tree():
    world = MulticastWorld(ring(5))
    world.switches[2].refuses = lambda entry: "table full" if getattr(entry, "table", 0) == Table.TREE else None
    world.join(3)
    world.cast(1)
    world.run(0.3)
    assert world.receivers(1) == [3] and world.stream().state == "flooded"
    world.switches[2].refuses = lambda entry: None
    world.run(11)
    assert world.receivers(1) == [3] and world.stream().state == "tree"


def test_streams_past_the_limit_still_reach_their_members():
    world = MulticastWorld(ring(4), settings={"max_streams_per_port": 2})
    for group in ("239.0.0.1", "239.0.0.2", "239.0.0.3"):
        world.join(2, group=group)
        assert world.receivers(1, group) == world.receivers(1, group) == [2]
    assert len(trees_in(world)) == 2


def test_a_silent_source_loses_its_tree_unless_it_is_static():
    world = MulticastWorld(ring(3), settings={"stream_timeout": 4})
    put(world, group="239.0.0.3", sources=["h1"])
    world.cast(1, "239.0.0.1")
    world.cast(1, "239.0.0.2")

    def read(done):
        entries = world.switches[1].entries.values()
        found = [Counted(entry, int(world.now) if "239.0.0.2" in str(entry) else 0) for entry in entries]
        world.switches[1].inbox.append(lambda: done(found))

    world.switches[1].read = read
    world.run(10)
    assert [group.name for group in world.api("list_groups") if group.streams] == ["239.0.0.2", "239.0.0.3"]
    assert len(trees_in(world)) == 2


def test_a_static_group_is_ready_before_its_source_speaks_and_follows_its_hosts():
    world = MulticastWorld(ring(5))
    assert len(put(world, members=["h2", "s3:1"], sources=["h1"]).links) == 2
    first = world.cast(1)
    assert len(first.crossed) == len(first.exits) == 2 and world.receivers(4) == []
    world.add_host(2, dpid=5)
    world.run(0.3)
    world.join(4)
    assert world.receivers(1) == [2, 3, 4]
    world.api("remove_group", GROUP)
    assert world.receivers(1) == [4]
    with pytest.raises(NotFoundError, match="no static group"):
        world.api("remove_group", GROUP)
    put(world, group="239.2.2.2", members=["h3"], sources=["h1"])
    world.api("remove_group", "239.2.2.2")
    assert [group.name for group in world.api("list_groups")] == [GROUP]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"group": "10.0.0.1"}, "not a multicast address"),
        ({"group": "224.0.0.5"}, "link-local"),
        ({"members": ["nobody"]}, "there is no host 'nobody'"),
        ({"members": ["s1:2"]}, "s1 has no host port 2"),
        ({"members": ["s9:1"]}, "there is no switch 's9'"),
        ({"sources": ["s1:1"]}, "name the host that sends"),
        ({"group": "ff15::1", "sources": ["h1"]}, "no IPv6 address of h1"),
    ],
)
def test_a_bad_static_group_is_refused_with_its_cause(request_, message):
    world = MulticastWorld([(1, 2)])
    with pytest.raises(ValueError, match=message):
        put(world, **request_)
    assert world.api("list_groups") == []


def test_a_delay_bound_buys_a_faster_tree_and_one_that_no_path_meets_is_refused():
    delays = {(1, 2): "30ms", (1, 3): "5ms", (3, 2): "5ms", (2, 4): "20ms"}
    links = [{"ends": (f"s{a}", f"s{b}"), "delay": delay} for (a, b), delay in delays.items()]
    topology = Topology(switches=["s1", "s2", "s3", "s4"], links=links)
    world = MulticastWorld(list(delays), submit=solve_at_once, settings=FAST, topology=topology)
    world.join(2)
    world.cast(1)
    assert world.stream().delay == 0.03
    with world.streaming(1, staying=[2]):
        put(world, max_delay="10ms")
        world.run(2)
    assert (world.stream().delay, world.stream().late) == (0.01, [])
    world.join(4)
    assert (world.stream().delay, world.stream().late) == (0.03, ["s4"])
    good = GroupRequest(group="239.2.2.2")
    with pytest.raises(RefusedError, match="from h1 to h4 takes 30ms, over the bound of 25ms"):
        world.api("add_groups", [good, GroupRequest(group=GROUP, members=["h4"], sources=["h1"], max_delay="25ms")])
    with pytest.raises(InputError, match="given twice"):
        world.api("add_groups", [good, good])
    assert [(group.name, group.max_delay) for group in world.api("list_groups")] == [(GROUP, 0.01)]


@given(connected_edges(most=12), st.randoms(use_true_random=False), st.none() | st.integers(0, 20))
def test_any_tree_is_fitted_to_its_audience_and_its_delay_bound(cables, random, max_delay):
    edges, reference = {}, nx.MultiGraph()
    for number, (a, b) in enumerate(cable for cable in cables if cable[0] != cable[1]):
        cost, delay = random.randint(1, 9), random.randint(0, 9)
        edges[PortId(a, number)] = Edge(PortId(b, number), cost, delay)
        edges[PortId(b, number)] = Edge(PortId(a, number), cost, delay)
        reference.add_edge(a, b, weight=delay)
    graph, least = Graph(edges), nx.shortest_path_length(reference, 1, weight="weight")
    audience = Audience(frozenset(switch for switch in least if random.random() < 0.5), max_delay)
    start = {edge.far.dpid: port for port, edge in edges.items() if random.random() < 0.5}
    feeds = graph.fit(1, start, audience)
    delays = graph.delays(1, feeds)
    assert graph.is_tree(1, feeds) and audience.switches <= delays.keys()
    assert feeds.keys() - {port.dpid for port in feeds.values()} <= audience.switches
    assert max_delay is None or all(delays[s] <= max(max_delay, least[s]) for s in audience.switches)
    assert graph.fit(1, feeds, audience) == feeds


_steps = st.tuples(st.sampled_from(["join", "join", "leave", "wait", "cut", "restart"]), st.integers(0, 99))


@pytest.mark.slow
@settings(max_examples=15)
@given(connected_edges(most=7), st.lists(_steps, min_size=6, max_size=14))
def test_through_any_history_members_get_each_packet_once_and_nothing_is_left_behind(edges, steps):
    world = MulticastWorld(edges, submit=solve_at_once, settings=FAST | {"min_saving": 0})
    members = set()
    for action, pick in steps:
        host = 2 + pick % (len(world.switches) - 1)
        if action == "cut":
            cable = world.cables[pick % len(world.cables)]
            world.set_up(cable, not world.is_up(cable[0]))
            world.run(1)
        island = nx.node_connected_component(working_graph(world), 1)
        if action == "restart":
            world.start_controller()
        with world.streaming(1, staying=(members - {host} if action == "leave" else members) & island):
            if action == "join":
                world.join(host)
                members.add(host)
            elif action == "leave":
                world.leave(host)
                members.discard(host)
            world.run(1.2 if action == "wait" else 0.15)
        assert world.receivers(1) == sorted(members & island)
    world.leave(*members)
    world.run(1.5)
    assert not world.cast(1).crossed and len(trees_in(world)) == 1
