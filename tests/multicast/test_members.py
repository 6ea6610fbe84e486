"""Who gets a stream: joins, leaves, source filters, timers and limits."""

import pytest
from scapy.layers.l2 import Ether

from controller_apps.multicast.messages import query_frame
from controller_apps.multicast.settings import Settings
from switch_models.pipeline import Kind, vid
from tests.logic.world import World, ring
from tests.multicast import frames
from tests.multicast.frames import ALLOW, BLOCK, IS_EXCLUDE, IS_INCLUDE, TO_EXCLUDE, TO_INCLUDE, address_of
from tests.multicast.world import GROUP, Flight, MulticastWorld

QUICK = {"query_interval": 2}  # A member that stays silent goes after 5 s.
both_families = pytest.mark.parametrize("group", [GROUP, "ff15::1"])


def queried_groups(world, host):
    packets = (Ether(frame) for port, frame in world.queries if port == world.hosts[host])
    return [packet.payload.dst for packet in packets]


@both_families
def test_members_get_a_stream_from_its_first_packet_and_nobody_else_does(group):
    world = MulticastWorld(ring(5))
    world.join(2, 3, group=group)
    first, second = world.cast(1, group), world.cast(1, group)
    assert first.exits == second.exits == {world.hosts[2]: 1, world.hosts[3]: 1}
    assert (len(first.crossed), len(second.crossed)) == (4, 2)
    world.leave(3, group=group)
    assert world.receivers(1, group) == [2] and len(world.cast(1, group).crossed) == 1
    world.leave(2, group=group)
    assert not world.cast(1, group).crossed


def test_groups_that_share_a_mac_address_stay_apart():
    world = MulticastWorld(ring(3))
    world.join(2, group="239.1.1.1")
    world.join(3, group="225.129.1.1")
    for _ in range(2):
        assert (world.receivers(1, "239.1.1.1"), world.receivers(1, "225.129.1.1")) == ([2], [3])


@pytest.mark.parametrize("group", ["224.0.0.251", "ff02::1", "ff02::1:ff00:2", "ff12::7"])
def test_link_local_groups_reach_every_host(group):
    world = MulticastWorld(ring(3))
    assert world.receivers(1, group) == [2, 3]
    assert not world.api("list_groups")


def test_without_the_app_and_under_a_hosts_own_tag_multicast_is_flooded():
    plain = World(ring(3))
    assert len(Flight(plain, plain.hosts[1], frames.datagram(1, GROUP)).land().exits) == 2
    world = MulticastWorld(ring(3))
    tagged = frames.fields(frames.datagram(1, GROUP)) | {"vlan_vid": vid(7)}
    outputs = world.switches[1].process(1, tagged).outputs
    assert outputs and all(packet["vlan_vid"] == vid(1) for _, packet in outputs)


def test_a_member_on_the_sources_switch_gets_it_and_one_on_its_port_gets_no_echo():
    world = MulticastWorld(ring(3))
    world.add_host(4, dpid=1)
    world.add_host(5, beside=1)
    world.join(4, 5)
    for _ in range(2):
        assert world.cast(1).exits == {world.hosts[4]: 1}
    assert not world.cast(1).crossed


@both_families
def test_source_filters_choose_among_two_sources_and_shape_their_trees(group):
    world = MulticastWorld(ring(6))
    one, two = address_of(1, group), address_of(2, group)
    world.report(3, (ALLOW, group, one))
    world.report(4, (TO_EXCLUDE, group, one))
    world.report(6, (TO_EXCLUDE, group))
    for _ in range(2):
        assert (world.receivers(1, group), world.receivers(2, group)) == ([3, 6], [4, 6])
    assert len(world.cast(1, group).crossed) == 3
    world.report(3, (ALLOW, group, two), (BLOCK, group, one))
    world.report(4, (ALLOW, group, one), (BLOCK, group, two))
    world.report(6, (TO_INCLUDE, group, two))
    assert (world.receivers(1, group), world.receivers(2, group)) == ([4], [3, 6])


def test_a_list_of_sources_may_come_in_parts_and_each_source_runs_out_by_itself():
    world = MulticastWorld(ring(3), settings=QUICK)
    world.report(3, (IS_INCLUDE, GROUP, "10.0.0.1"))
    world.report(3, (IS_INCLUDE, GROUP, "10.0.0.2"))
    assert world.receivers(1) == world.receivers(2) == [3]
    world.run(3)
    world.report(3, (IS_INCLUDE, GROUP, "10.0.0.2"))
    world.run(3)
    assert (world.receivers(1), world.receivers(2)) == ([], [3])


def test_of_two_members_behind_one_port_the_stream_ends_with_the_second():
    world = MulticastWorld(ring(3))
    world.add_host(4, beside=2)
    world.join(2, 4)
    with world.streaming(1, staying=[4]):
        world.leave(2)
        world.run(4)
    world.leave(4)
    assert world.receivers(1) == []


@both_families
def test_an_older_hosts_leave_waits_for_the_last_member_query(group):
    world = MulticastWorld(ring(3))
    world.add_host(4, beside=2)
    world.say(2, frames.older_report(2, group))  # Host 4 hears it, and keeps silent.
    world.say(2, frames.older_leave(2, group))
    assert queried_groups(world, 2).count(group) == 1
    world.run(0.9)
    world.say(4, frames.older_report(4, group))
    world.run(3)
    assert world.receivers(1, group) == [2, 4]
    world.queries.clear()
    world.say(4, frames.older_leave(4, group))
    world.run(1.8)
    assert world.receivers(1, group) == [2, 4] and queried_groups(world, 2) == [group, group]
    world.run(0.3)
    assert world.receivers(1, group) == []


def test_hosts_of_all_versions_share_a_group_and_a_port():
    world = MulticastWorld(ring(4))
    world.add_host(5, beside=2)
    world.report(2, (ALLOW, GROUP, "10.0.0.1"))
    world.say(5, frames.older_report(5, GROUP))
    world.say(3, frames.older_report(3, GROUP, igmp_type=0x12))
    assert world.receivers(1) == world.receivers(4) == [2, 3, 5]
    world.say(5, frames.older_leave(5, GROUP))
    world.say(3, frames.older_leave(6, GROUP))  # An IGMPv1 host would not answer the query in time.
    world.run(3)
    assert (world.receivers(1), world.receivers(4)) == ([2, 3, 5], [3])


def test_a_member_that_vanishes_is_dropped_and_one_that_answers_is_kept():
    world = MulticastWorld(ring(3), settings=QUICK)
    world.join(2, 3)
    world.queries.clear()
    for _ in range(3):
        assert world.receivers(1) == [2, 3]
        world.run(1.95)
        world.report(3, (IS_EXCLUDE, GROUP))
    assert world.receivers(1) == [3]
    assert set(queried_groups(world, 2)) == {"224.0.0.1", "ff02::1"} and 6 <= len(queried_groups(world, 2)) <= 8


def test_members_keep_their_time_while_nobody_can_hear_them():
    world = MulticastWorld(ring(3), settings=QUICK)
    world.join(2, 3)
    world.now += 3600  # The controller's process was stopped.
    world.run(0.3)
    world.groups.configure(Settings(query_interval=4))
    world.disconnect(3)
    world.run(7.5)
    assert world.receivers(1) == [2, 3]
    world.run(4)
    world.connect(3)
    world.run(1)
    assert world.receivers(1) == [3]


def test_a_port_that_goes_down_loses_its_members_and_sources_and_is_asked_when_it_returns():
    world = MulticastWorld(ring(3))
    world.join(2)
    world.cast(2, "239.2.2.2")
    world.set_up([world.hosts[2]], False)
    world.run(0.3)
    assert world.api("list_groups") == []
    assert not [owner for owner in world.fabric.reconciler.owners() if owner.kind in (Kind.GROUP, Kind.TREE)]
    world.queries.clear()
    world.set_up([world.hosts[2]], True)
    world.run(1)
    assert queried_groups(world, 2) == ["224.0.0.1", "ff02::1"]


def test_a_host_that_joins_without_end_hits_the_limit_and_harms_nobody(caplog):
    world = MulticastWorld(ring(3), settings={"max_joins_per_port": 100})
    world.report(2, *((TO_EXCLUDE, f"239.0.0.{number}") for number in range(1, 151)))
    assert len(world.api("list_groups")) == 100 and caplog.text.count("s2:1 is at its limit of 100 joins") == 1
    assert [(usage.joins, usage.ignored_joins) for usage in world.api("list_usage")] == [(100, 50)]
    world.join(3, group="239.0.0.101")
    assert (world.receivers(1, "239.0.0.100"), world.receivers(1, "239.0.0.101")) == ([2], [3])
    world.leave(2, group="239.0.0.1")
    world.report(2, (ALLOW, "239.0.0.101", "10.0.0.1"))  # With its source, this one counts twice.
    assert world.receivers(1, "239.0.0.101") == [3]
    world.join(2, group="239.0.0.101")
    assert world.receivers(1, "239.0.0.101") == [2, 3]


def test_a_router_gets_every_stream_and_report_and_only_its_queries_reach_the_hosts():
    world = MulticastWorld(ring(4), settings={"router_ports": "s3:1"})
    assert world.receivers(1) == world.receivers(1) == [3]
    general, specific = query_frame(4, None, 1, 2, 60), query_frame(4, GROUP, 1, 2, 60)
    world.queries.clear()
    world.join(2)
    for host in (4, 3):
        world.say(host, specific)
        world.say(host, general)
    heard = sorted((port.dpid, frame) for port, frame in world.queries)
    report = frames.report(2, (TO_EXCLUDE, GROUP))
    assert heard == sorted([(3, report), (2, specific), (1, general), (2, general), (4, general)])
    assert world.receivers(1) == [2, 3] and world.receivers(3) == [2]
    world.groups.configure(Settings())
    world.pump()
    assert world.receivers(1) == [2]
    with pytest.raises(ValueError, match="such as s1:3"):
        Settings(router_ports=["s1"])
