from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller_apps.fabric.hosts import MAX_HOSTS_PER_PORT
from controller_apps.fabric.network import Role
from flowhelm.core.errors import NotFoundError
from switch_models.pipeline import Table
from tests.logic.world import World, arp_frame, mac, ring


def test_a_silent_link_is_routed_around_within_a_second_and_taken_back():
    world = World(ring(4))
    world.silent |= set(world.cables[0])
    world.run(0.9)
    assert world.reaches(1, 2)
    world.silent.clear()
    world.run(0.3)
    assert len(world.send(1, 2)[1]) == 1


@pytest.mark.parametrize("end", [0, 1])
def test_a_link_that_is_silent_one_way_is_dead_although_traffic_comes_the_other_way(end):
    world = World(ring(4))
    dead = world.cables[0][end]
    world.silent.add(dead)
    for _ in range(6):
        world.switches[dead.dpid].received[dead.number] += 100
        world.run(0.15)
    assert len(world.fabric.network.live_links()) == 3


def test_lost_pings_on_a_link_that_delivers_traffic_are_forgiven_for_a_while():
    world = World(ring(4))
    world.silent |= set(world.cables[0])
    links = []
    for _ in range(30):
        for end in world.cables[0]:
            world.switches[end.dpid].received[end.number] += 100
        world.run(0.15)
        links.append(len(world.fabric.network.live_links()))
    assert links[15] == 4 and links[-1] == 3


@pytest.mark.parametrize("stalled", [[1], [2], [1, 2, 3, 4]])
def test_a_stalled_connection_causes_no_false_alarm(stalled, caplog):
    world = World(ring(4))
    for dpid in stalled:
        world.switches[dpid].stalled = True
    world.run(10)
    for dpid in stalled:
        world.switches[dpid].stalled = False
    world.run(2)
    assert "is down" not in caplog.text


def test_replayed_probes_invent_no_link_and_cut_nobody_off():
    world = World([(1, 2), (2, 3)])
    world.run(1.05)
    captured = world.taps[world.hosts[1]], world.taps[world.hosts[3]]
    for _ in range(30):
        for port in (world.hosts[1], world.hosts[3]):
            for frame in captured:
                for kind in (1, 2, 3):
                    world.arrive(port, frame[:5] + bytes([kind]) + frame[6:])
        world.run(0.15)
        assert len(world.fabric.network.links()) == 2
        assert world.reaches(1, 3)


def test_a_cable_that_works_one_way_from_the_start_is_blocked():
    world = World([(1, 2)])
    sender, receiver = world.add_cable(1, 2)
    world.silent.add(receiver)
    world.run(6)
    assert world.fabric.network[receiver].role is Role.PROBING
    assert world.send(1)[0] == [world.hosts[2]]
    assert world.fabric.network[sender].peer is None


def test_cables_that_are_swapped_with_no_loss_of_carrier_are_found():
    for gap, patience in ((0.3, 5), (0, 66)):
        world = World(ring(4))
        world.run(5)
        (a, b), _, (c, d), _ = world.cables
        world.silent |= {a, b, c, d}
        world.run(gap)
        world.silent.clear()
        world.wires |= {a: c, c: a, b: d, d: b}
        world.run(patience)
        assert {(a, c), (b, d)} <= {
            *world.fabric.network.live_links(),
            *(link[::-1] for link in world.fabric.network.live_links()),
        }
        assert len(world.send(1, 3)[1]) == 1


def test_a_third_switch_on_a_shared_segment_does_not_take_a_link_over():
    world = World(ring(3))
    world.run(10)
    links, stranger = world.fabric.network.links(), world.add_port(3)
    world.wires[stranger] = world.cables[0][0]
    world.run(10)
    assert world.fabric.network.live_links() == links


def test_many_links_that_fall_silent_at_once_are_all_found():
    world = World(ring(20))
    world.silent |= {end for cable in world.cables[::2] for end in cable}
    world.run(3)
    assert len(world.fabric.network.live_links()) == 10


def test_a_link_port_can_become_a_host_port():
    world = World(ring(3))
    one, other = world.cables[0]
    world.set_up((one, other), False)
    del world.wires[one], world.wires[other]
    world.set_up([one], True)
    world.hosts[9] = one
    world.run(3.5)
    world.speak(9)
    assert world.reaches(2, 9) and world.reaches(9, 2)


def test_a_host_that_has_never_spoken_is_reached():
    world = World(ring(3))
    world.hosts[9] = world.add_port(2)
    world.run(0.6)
    assert world.reaches(1, 9) and world.reaches(9, 1)


def test_a_host_moves_while_its_old_port_stays_up():
    world = World(ring(3))
    world.hosts[1] = world.add_port(3)
    world.run(0.6)
    world.speak(1)
    assert world.send(2, 1)[0] == [world.hosts[1]]


def test_a_port_learns_a_bounded_number_of_hosts_and_the_rest_are_still_reached():
    world = World([(1, 2)])
    for number in range(100, 100 + MAX_HOSTS_PER_PORT + 50):
        world.hosts[number] = world.hosts[1]
        world.fabric.packet_in(world.hosts[1], Table.REPORT, arp_frame(number))
    world.pump()
    assert len(world.fabric.hosts.by_mac) == MAX_HOSTS_PER_PORT + 1
    assert world.reaches(2, number)
    world.now += 61
    world.speak(number)
    assert mac(number) in world.fabric.hosts.by_mac and len(world.fabric.hosts.by_mac) == MAX_HOSTS_PER_PORT + 1


def test_hosts_are_found_by_name_and_by_address():
    hosts = World([(1, 2)]).fabric.hosts
    for name in ("h2", "10.0.0.2", mac(2), mac(2).replace(":", "-").upper()):
        assert hosts.find(hosts.identify(name)).mac == mac(2)
    assert hosts.name(mac(2)) == "h2"
    assert hosts.identify("FD00::2") == ip_address("fd00::2")
    with pytest.raises(NotFoundError, match="no host 'web'"):
        hosts.identify("web")


def test_malformed_packet_ins_stop_nothing():
    world = World(ring(3))
    world.run(1.05)
    samples = [
        arp_frame(7),
        world.taps[world.hosts[1]],
        bytes(6) + b"\x02" * 6 + b"\x86\xdd" + b"\x3a" * 40 + b"\x88" * 30,
    ]

    @given(
        st.sampled_from(samples),
        st.integers(0, 90),
        st.binary(max_size=80),
        st.sampled_from([0, Table.REPORT, 99]),
        st.integers(0, 5),
    )
    def feed(sample, length, tail, table, number):
        world.fabric.packet_in(world.hosts[1]._replace(number=number), table, sample[:length] + tail)
        world.pump()

    feed()
    assert world.reaches(2, 3) and len(world.fabric.network.links()) == 3
