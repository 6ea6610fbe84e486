"""The controller's side, on simulated switches."""

import math
from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from controller_apps.fabric.channel import PortCounters
from controller_apps.fabric.fabric import TICK_SECONDS
from controller_apps.rate_control.flows import Flows
from controller_apps.rate_control.frames import Envelope
from controller_apps.rate_control.messages import PORT, Hints, Ports, Report, Status
from controller_apps.rate_control.settings import Settings
from controller_apps.rate_control.shares import allowances, fair_shares
from controller_apps.rate_control.views import flow_views
from switch_models.entries import CONTROLLER
from switch_models.pipeline import Table
from tests.logic.world import World, mac, ring

CAPACITY = 20_000_000
NONCE = b"12345678"


def frame(source, destination, datagram, ip=None):
    ip = ip or IP(src=f"10.0.0.{source}", dst=f"10.0.0.{destination}")
    return bytes(Ether(src=mac(source), dst=mac(destination)) / ip / UDP(sport=4000, dport=PORT) / datagram)


class Hosts:
    """Hosts that send what they are told to, up to what they want, and switches that count it.

    A flow is the numbers of its two hosts, and its source port.
    """

    def __init__(self, edges=((1, 2), (2, 3)), **settings):
        self.world = world = World(edges, capacity=CAPACITY, upfs=True)
        self.flows = Flows(world.fabric, lambda: world.now)
        self.flows.configure(Settings(headroom=0, **settings))
        self.wants, self.bits, self.hints, self.unpaced, self.carried = {}, {}, {}, {}, {}
        for switch in world.switches.values():
            switch.poll = lambda done, s=switch: s.inbox.append(lambda: done(self.counters(s)))
            switch.emit = lambda port, sent, emit=switch.emit: (self.hear(sent), emit(port, sent))
        world.run(2)

    def counters(self, switch):
        sent = {n: round(self.carried.get((switch.dpid, n), 0) / 8) for n in switch.ports}
        return {n: PortCounters(switch.received.get(n, 0), sent[n]) for n in switch.ports}

    def hear(self, sent):
        if sent[12:14] == b"\x08\x00":
            hints = Hints.decode(sent[42:])
            assert hints.nonce == NONCE
            self.hints |= {(sent[33], sent[29], ports.source): hint for ports, hint in hints.flows.items()}

    def report(self, flow, status, at=None):
        report = Report(NONCE, {Ports(17, flow[2], 5000): (status, round(self.bits.get(flow, 0)))})
        self.world.fabric.packet_in(self.world.hosts[at or flow[0]], Table.RATE, frame(*flow[:2], report.encode()))

    def run(self, seconds):
        for _ in range(round(seconds / TICK_SECONDS)):
            for flow, wanted in self.wants.items():
                self.report(flow, Status.BUSY if wanted >= self.share(flow) else Status.IDLE)
            rates = self.unpaced | {flow: min(wanted, self.share(flow)) for flow, wanted in self.wants.items()}
            for flow, rate in rates.items():
                self.bits[flow] = self.bits.get(flow, 0) + rate * TICK_SECONDS
                for end in self.world.send(*flow[:2])[1]:
                    self.carried[end] = self.carried.get(end, 0) + rate * TICK_SECONDS
            self.world.run(TICK_SECONDS)

    def share(self, flow):
        return self.hints[flow].share if flow in self.hints else 0

    def megabits(self):
        return [round(self.share(flow) / 1e6, 1) for flow in self.wants]


def test_reports_go_to_the_controller_and_nowhere_else():
    world = Hosts().world
    packet = {"eth_src": mac(1), "eth_dst": mac(2), "eth_type": 0x0800, "ip_proto": 17, "udp_dst": PORT}
    outcome = world.switches[1].process(world.hosts[1].number, packet)
    assert [port for port, _ in outcome.outputs] == [CONTROLLER] and outcome.rules[-1].meter
    assert world.reaches(1, 2, PORT + 1)


def test_shares_are_max_min_fair_across_links():
    hosts = Hosts()
    hosts.wants = dict.fromkeys([(1, 3, 1), (1, 2, 1), (2, 3, 1), (2, 3, 2), (2, 3, 3), (3, 1, 1)], math.inf)
    hosts.run(3)
    assert hosts.megabits() == [5, 15, 5, 5, 5, 20]
    assert not any(hint.is_contested for hint in hosts.hints.values())
    view = flow_views(hosts.world.fabric, hosts.flows)[0]
    assert (view.name, view.links) == ("udp 10.0.0.1:1 > 10.0.0.3:5000", [("s1:2", "s2:2"), ("s2:3", "s3:2")])
    assert "port s2:3 has 20Mbit for 4 paced flows" in {decision.reason for decision in hosts.flows.decisions.recent}


def test_what_an_idle_flow_leaves_goes_to_others_and_comes_back():
    hosts = Hosts()
    hosts.wants = {(1, 2, 1): math.inf, (1, 2, 2): 2e6}
    hosts.run(2)
    assert hosts.megabits() == [17.7, 17.7]
    hosts.wants[1, 2, 2] = math.inf
    hosts.run(0.3)
    assert hosts.megabits() == [10, 10]


def test_a_flow_that_ends_or_falls_silent_gives_its_share_back():
    hosts = Hosts()
    hosts.wants = dict.fromkeys([(1, 2, 1), (1, 2, 2), (1, 2, 3)], math.inf)
    hosts.run(2)
    del hosts.wants[1, 2, 2], hosts.wants[1, 2, 3]
    hosts.report((1, 2, 2), Status.FELL_BACK)
    hosts.run(0.15)
    assert hosts.megabits() == [10] and hosts.flows.decisions.fallbacks.total() == 1
    hosts.run(4)
    assert hosts.megabits() == [20] and len(hosts.flows.by_key) == 1


@pytest.mark.parametrize(("unpaced", "share", "is_contested"), [(1e6, 18.9, False), (8e6, 11.2, True), (19e6, 8, True)])
def test_traffic_that_is_not_paced_is_left_room_but_cannot_take_all(unpaced, share, is_contested):
    hosts = Hosts()
    hosts.wants, hosts.unpaced = {(1, 3, 1): math.inf}, {(2, 3, 0): unpaced}
    hosts.run(4)
    assert hosts.megabits() == [pytest.approx(share, abs=0.15)]
    assert hosts.hints[1, 3, 1].is_contested == is_contested


def test_a_slices_reservation_is_kept_free_and_its_own_flows_share_it():
    hosts = Hosts()
    hosts.world.ask("embb", 1, 3, bandwidth="6Mbit")
    hosts.wants = dict.fromkeys([(1, 2, 1), (1, 3, 1), (1, 3, 2)], math.inf)
    hosts.run(0.6)
    reserved = hosts.world.fabric.ledger.reserved(hosts.world.fabric.network.links()[0])
    assert reserved >= 6e6 and hosts.megabits() == [20 - reserved / 1e6, 3.1, 3.1]


def test_shares_follow_a_flow_onto_its_new_path():
    hosts = Hosts(ring(3))
    hosts.wants = dict.fromkeys([(1, 2, 1), (1, 3, 1)], math.inf)
    hosts.run(1)
    assert hosts.megabits() == [20, 20]
    hosts.world.set_up(hosts.world.cables[0], False)
    hosts.run(3)
    assert hosts.megabits() == [10, 10]


def test_a_host_speaks_only_for_its_own_flows():
    hosts = Hosts()
    hosts.wants = {(1, 2, 1): math.inf}
    hosts.run(0.3)
    hosts.report((1, 2, 1), Status.ENDED, at=3)
    hosts.report((1, 2, 2), Status.BUSY, at=3)
    borrowed_address = IP(src="10.0.0.1", dst="10.0.0.2")
    report = Report(NONCE, {Ports(17, 3, 5000): (Status.BUSY, 0)})
    hosts.world.fabric.packet_in(hosts.world.hosts[3], Table.RATE, frame(3, 2, report.encode(), borrowed_address))
    assert [ports.source for *_, ports in hosts.flows.by_key] == [1]


def test_flows_past_the_limit_or_to_unknown_hosts_get_no_share():
    hosts = Hosts(max_flows_per_port=2)
    for _ in range(2):
        for flow in (1, 2, 1), (1, 99, 2), (1, 2, 3):
            hosts.report(flow, Status.BUSY)
        hosts.world.run(0.3)
    assert {flow: hint.share for flow, hint in hosts.hints.items()} == {(1, 2, 1): CAPACITY, (1, 99, 2): 0}


def test_damaged_reports_change_nothing_or_only_the_senders_flows():
    hosts = Hosts()
    whole = frame(1, 2, Report(NONCE, {Ports(6, 1, 2): (Status.BUSY, 0)}).encode())
    hosts.world.switches[1].emit = lambda *_: None
    for size in range(len(whole)):
        hosts.world.fabric.packet_in(hosts.world.hosts[1], Table.RATE, whole[:size])
    assert not hosts.flows.by_key
    for at in range(len(whole)):
        hosts.world.now += 0.01
        hosts.world.fabric.packet_in(hosts.world.hosts[1], Table.RATE, whole[:at] + b"\xff" + whole[at + 1 :])
    assert {source for source, *_ in hosts.flows.by_key} == {ip_address("10.0.0.1")}


@pytest.mark.parametrize("ip", [IP(src="10.0.0.1", dst="10.0.0.2"), IPv6(src="fd00::1", dst="fd00::2")])
@given(st.binary(max_size=40))
@settings(max_examples=10)
def test_a_reply_is_the_frame_that_scapy_would_build(ip, datagram):
    envelope, inside = Envelope.open(frame(1, 2, datagram, ip) + bytes(6))
    back = type(ip)(src=ip.dst, dst=ip.src, **({"id": 0} if ip.version == 4 else {}))
    expected = Ether(src=mac(2), dst=mac(1)) / back / UDP(sport=PORT, dport=4000) / datagram
    assert (inside, envelope.reply(datagram)) == (datagram, bytes(expected))


@given(
    st.lists(st.tuples(st.sets(st.integers(0, 4), min_size=1), st.floats(0, 50) | st.just(math.inf)), max_size=10),
    st.lists(st.floats(0, 100), min_size=5, max_size=5),
)
def test_each_flow_has_its_demand_or_the_most_on_a_full_link(flows, capacities):
    paths, demands = (dict(enumerate(flow[part] for flow in flows)) for part in (0, 1))
    supplies = dict(enumerate(capacities))
    shares = fair_shares(paths, demands, supplies)
    on = {link: [shares[flow] for flow in paths if link in paths[flow]] for link in supplies}
    assert all(sum(on[link]) <= supplies[link] + 1e-6 for link in supplies)
    for flow, allowed in allowances(paths, shares, supplies).items():
        assert shares[flow] <= min(demands[flow], allowed) + 1e-6
        if shares[flow] < demands[flow] - 1e-6:
            assert allowed == pytest.approx(shares[flow], abs=1e-6)
            assert any(sum(on[x]) > supplies[x] - 1e-6 and shares[flow] > max(on[x]) - 1e-6 for x in paths[flow])
