"""A member whose report is lost waits seconds, and not for the next periodic query."""

import pytest
from scapy.layers.inet6 import ICMPv6MLQuery2
from scapy.layers.l2 import Ether

from controller_apps.fabric.fabric import TICK_SECONDS
from controller_apps.multicast.rules import snoop_rule
from controller_apps.multicast.settings import Settings
from tests.logic.world import ring
from tests.multicast import frames
from tests.multicast.frames import IS_EXCLUDE, TO_EXCLUDE, TO_INCLUDE
from tests.multicast.world import GROUP, MulticastWorld

MANY = [f"239.0.0.{number}" for number in range(1, 61)]


@pytest.fixture
def world():
    world = MulticastWorld(ring(3))
    world.add_host(4, dpid=2)
    world.run(5)  # The startup queries are over.
    world.queries.clear()
    return world


def take_queries(world, host):
    """The general MLD queries to a host since the last call. Each comes with one for IGMP."""
    sent = [
        Ether(frame) for port, frame in world.queries if port == world.hosts[host] and frame[:6].hex() == "333300000001"
    ]
    world.queries[:] = [(port, frame) for port, frame in world.queries if port != world.hosts[host]]
    return [packet[ICMPv6MLQuery2] for packet in sent]


def answer_for(world, seconds, host, groups, most=None):
    """The host answers each query. Of each answer, only `most` groups that are news get through."""
    for _ in range(round(seconds / TICK_SECONDS)):
        world.run(TICK_SECONDS)
        if take_queries(world, host):
            news = [group for group in groups if group not in joined(world, host)][:most]
            world.report(host, *((IS_EXCLUDE, group) for group in news or groups))


def joined(world, host):
    port = world.fabric.network.port_name(world.hosts[host])
    return {group.name for group in world.api("list_groups") if any(member.port == port for member in group.members)}


def join_unheard(world, host, group):
    world.drops_packet_ins = True
    world.join(host, group=group)
    world.drops_packet_ins = False
    assert group not in joined(world, host)


@pytest.mark.parametrize("group", [GROUP, "ff15::1"])
def test_one_report_that_the_switch_counted_and_dropped_is_asked_for_again(world, group, caplog):
    join_unheard(world, 2, group)
    answer_for(world, 5, 2, [group])
    assert world.receivers(1, group) == [2]
    assert not take_queries(world, 3) and not take_queries(world, 4)
    assert "reports from s2:1 were lost" in caplog.text


def test_a_report_is_missed_while_a_switch_reconnects_within_one_tick(world):
    world.disconnect(2)
    world.join(2)
    world.connect(2)
    answer_for(world, 5, 2, [GROUP])
    assert world.receivers(1) == [2]


def test_a_loss_is_noticed_after_the_switch_has_reset_its_counters(world):
    for _ in range(5):
        world.join(2, group=MANY[0])
    world.run(4)
    world.matched.clear()
    answer_for(world, 10, 2, MANY[:1])
    join_unheard(world, 2, GROUP)
    answer_for(world, 7, 2, [GROUP])
    assert world.receivers(1) == [2]


def test_the_uncounted_end_of_a_burst_is_asked_for_until_the_answers_bring_no_news(world):
    world.report(2, *((TO_EXCLUDE, group) for group in MANY[:30]))
    answer_for(world, 9, 2, MANY, most=8)
    assert joined(world, 2) == set(MANY)
    answer_for(world, 25, 2, MANY)
    world.run(60)
    assert not take_queries(world, 2)


@pytest.mark.parametrize("burst", ["joins", "streams"])
def test_a_burst_may_cost_a_neighbour_on_its_switch_a_report(world, burst):
    for group in MANY[:30]:
        world.join(2, group=group) if burst == "joins" else world.cast(2, group)
    answer_for(world, 1.5, 4, [GROUP])
    assert world.receivers(1) == [4] and not take_queries(world, 3)


def test_ordinary_joins_and_a_counter_that_lags_cause_no_query(world):
    counter = 2, snoop_rule(1).key
    for group in MANY[:25]:
        world.join(2, group=group)
        world.matched[counter] -= 1
        world.run(1.5)
        world.matched[counter] += 1
    world.run(10)
    assert not world.queries


def test_a_restart_costs_no_more_than_the_startup_queries(world, caplog):
    world.join(2)
    world.start_controller()
    world.run(20)
    assert len(take_queries(world, 2)) == 2 and "were lost" not in caplog.text


def test_a_port_that_loses_reports_without_end_is_asked_at_a_bounded_pace(world):
    def churn(seconds):
        for second in range(seconds):
            world.report(2, *(((TO_EXCLUDE, TO_INCLUDE)[second % 2], group) for group in MANY))
            join_unheard(world, 2, GROUP)
            world.run(1.05)
        return len(take_queries(world, 2))

    assert churn(16) <= 5
    assert churn(40) in (5, 6)
    world.run(40)
    take_queries(world, 2)
    assert churn(2) >= 1  # After a calm spell it is quick again.


def test_the_meter_has_room_for_all_of_a_ports_joins_and_the_answer_time_suits_its_rate(world):
    def meter():
        return next(e for e in world.switches[2].entries.values() if e.key == ("meter", snoop_rule(1).meter))

    kbit = len(frames.report(2, (TO_EXCLUDE, "ff15::1"))) * 8 / 1000
    assert meter().burst >= 2000 * 2 * kbit
    world.groups.configure(Settings(max_joins_per_port=5000, robustness=3))
    world.run(5)
    assert meter().burst >= 5000 * 3 * kbit
    take_queries(world, 2)
    world.report(2, *((TO_EXCLUDE, f"ff15::{number:x}") for number in range(1, 1501)))
    world.run(1.5)
    (query,) = take_queries(world, 2)
    assert 1500 * kbit / meter().per_second <= query.mrd / 1000 + 0.001 < 3
