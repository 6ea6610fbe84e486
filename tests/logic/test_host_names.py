"""A topology's hosts are known by name before they send anything, but only if they are there."""

from ipaddress import IPv4Address

from controller_apps.fabric.fabric import TICK_SECONDS
from controller_apps.fabric.network import PortId
from controller_apps.fabric.views import network_view
from tests.logic.world import World, arp_frame, mac
from topologies.model import Topology, default_address

HOSTS = {"robot": "s1", "camera": "s2"}


class QuietWorld(World):
    """Its hosts only answer ARP requests for their own addresses."""

    def __init__(self, hosts=HOSTS, present=(1, 2)):
        self.present, self.asked = set(present), []
        topology = hosts is not None and Topology(switches=["s1", "s2"], links=[("s1", "s2")], hosts=hosts)
        super().__init__([(1, 2)], topology=topology or None, start=False)
        self.start_controller()

    def transmit(self, port, frame):
        super().transmit(port, frame)
        if frame[12:14] == b"\x08\x06":
            target = IPv4Address(frame[38:42])
            self.asked.append((self.now, port, target))
            for number in self.present:
                if (port, target) == (self.hosts[number], default_address(number)):
                    self.arrive(port, frame[6:12] + arp_frame(number)[6:])

    def shown(self):
        return {host.name: host.port for host in network_view(self.fabric).hosts}

    def run_until_settled(self):
        for _ in range(100):
            self.run(TICK_SECONDS)
            if network_view(self.fabric).settled:
                return
        raise AssertionError("it never settles")


def test_silent_hosts_have_their_names_once_the_network_has_settled():
    world = QuietWorld()
    world.run_until_settled()
    assert world.shown() == {"robot": "s1:1", "camera": "s2:1"}
    world.run(130)
    asked = sorted((port, str(target)) for _, port, target in world.asked)
    assert asked == [((1, 1), "10.0.0.1"), ((2, 1), "10.0.0.2")]


def test_hosts_that_the_topology_only_implies_are_named_too():
    world = QuietWorld(hosts={})
    world.run_until_settled()
    assert world.shown() == {"h1": "s1:1", "h2": "s2:1"}


def test_an_absent_host_is_not_shown_and_is_asked_for_ever_more_rarely():
    world = QuietWorld(present=[1])
    world.run_until_settled()
    world.run(200)
    assert world.shown() == {"robot": "s1:1"} and network_view(world.fabric).settled
    assert sum(port.dpid == 2 for _, port, _ in world.asked) == 9  # After 0, 1, 3, 7, 15, 31, 63, 123 and 183 s.
    world.present.add(2)
    world.run(61)
    assert world.shown() == {"robot": "s1:1", "camera": "s2:1"}


def test_a_host_that_is_plugged_in_gets_time_to_probe_for_its_own_address():
    world = QuietWorld()
    world.run_until_settled()
    world.set_up([world.hosts[2]], False)
    world.run(1)
    assert world.shown() == {"robot": "s1:1"}
    world.asked.clear()
    world.set_up([world.hosts[2]], True)
    world.run(1)
    world.arrive(world.hosts[2], bytes.fromhex("333300000016") + arp_frame(2)[6:12] + b"\x86\xdd" + bytes(60))
    world.run(7)
    assert not world.asked and world.shown() == {"robot": "s1:1", mac(2): "s2:1"}
    world.run(3)
    assert world.shown() == {"robot": "s1:1", "camera": "s2:1"}


def test_a_restart_asks_only_for_what_was_not_stored():
    world = QuietWorld()
    world.run_until_settled()
    for keep_state, probes in (True, 0), (False, 2):
        world.asked.clear()
        world.start_controller(keep_state=keep_state)
        world.run(5)
        assert len(world.asked) == probes and world.shown() == {"robot": "s1:1", "camera": "s2:1"}


def test_many_hosts_are_asked_for_at_a_bounded_pace():
    world = QuietWorld(hosts={f"h{number}": "s1" for number in range(1, 451)}, present=[])
    world.run_until_settled()
    times = [time for time, port, _ in world.asked if port == PortId(1, 1)]
    assert len({target for *_, target in world.asked}) == 450 and max(map(times.count, set(times))) == 100


def test_with_no_topology_nobody_is_asked():
    world = QuietWorld(hosts=None)
    world.run(5)
    assert not world.asked and not world.shown()
