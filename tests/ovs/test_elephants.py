import itertools
import json
import shutil
import signal
import socket
import struct
import time
from contextlib import ExitStack

import numpy as np
import pytest
from scapy.layers.inet import IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrHopByHop
from scapy.layers.l2 import Dot1Q, Ether

from controller_apps.elephants.policies import MODELS
from mininet_scripts.agents import Agents
from mininet_scripts.emulation import ipv6_address, ovs_ofctl
from mininet_scripts.scenes.elephants import read_collected
from mininet_scripts.system import is_guest, run, wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.many_flows import open_raw_socket
from mininet_scripts.traffic.streams import Stream, drain, new_port, open_socket, unreached
from switch_models.agent.messages import COPY_BYTES, RECORDS, Subject, encode
from switch_models.agent.port import AgentPort
from switch_models.flows.records import flow_keys
from tests.ovs.plain import Plain
from tests.programs.support import command
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs

APP = "controller_apps.elephants"
MBIT = 1_000_000
# The agent expects a new entry to be credited with this many copied packets, but a poll may have come between.
DISCOUNTED = 4
UDP_SEGMENT = 103


def start_testbed(folder):
    """h1 and h2 are on one leaf, and h3 and h4 on the other."""
    testbed = Testbed(load_topology("leafspine:2,2"), folder, 5 * MBIT, apps=[APP])
    assert not unreached(itertools.permutations(testbed.net.hosts, 2))
    return testbed


def flows_by_port(network):
    return {flow["dport"]: flow for flow in network.api.get("/elephants")}


def entries(bridge):
    return ovs_ofctl("dump-flows", bridge, "--no-stats", "cookie=0xf200000000000000/0xff00000000000000")


def send_frames(host, frames):
    with open_raw_socket(host, 0, socket.AF_PACKET) as sender:
        for index, frame in enumerate(frames):
            sender.sendto(bytes(frame), (host.defaultIntf().name, 0))
            time.sleep(0.002 * (index % 20 == 19))


def test_colliding_streams_are_steered_apart_and_outlive_a_link_the_agent_and_the_controller(tmp_path):
    testbed = start_testbed(tmp_path)
    h1, _, h3, _ = testbed.net.hosts
    way = testbed.route(h1, h3, 5000, 5000)
    ports = [port for port in range(5000, 5020) if testbed.route(h1, h3, port, port) == way][:2]

    def paths():
        steered = {port: flow for port, flow in flows_by_port(testbed).items() if flow["steered"]}
        return [[*map(tuple, steered[port]["links"])] for port in ports if port in steered]

    def are_apart():
        return len({*map(tuple, paths())}) == 2

    def lost_between(start, end):
        """Packets that were sent between two times."""
        numbers = [[a.number for a in stream.arrivals if start < a.sent < end] for stream in streams]
        return [max(arrived) - min(arrived) + 1 - len(arrived) for arrived in numbers]

    # With a table of one entry, the two keep evicting each other.
    with Agents(testbed.controller, "--table-size", 1, "--policy", "lru") as agents, ExitStack() as running:
        streams = [running.enter_context(Stream.at_rate(h1, h3, 3.5 * MBIT, port)) for port in ports]
        assert wait_until(are_apart, 10)
        testbed.wait_until_settled()
        run("ovs-appctl", "revalidator/wait")
        time.sleep(0.3)  # For the queue of the shared link to drain.
        steered, calm = paths(), time.time()
        with Capture() as capture:
            time.sleep(0.2)
        for port, path in zip(ports, steered, strict=True):
            assert testbed.route(h1, h3, port, port) == path
            seen = {packet.interface for packet in capture.to_port(port)} - {f"{testbed.switch_of(h1)}-agent"}
            assert seen == {h1.defaultIntf().link.intf2.name, *(testbed.interface(far) for _, far in path)}
        assert agents.statistics()[testbed.switch_of(h1)]["evictions"] > 0

        agents.kill()
        testbed.restart_controller()
        agents.start()
        assert paths() == steered
        failure = time.time()
        with testbed.link_down(steered[0][1]):
            testbed.wait_until_settled(links_down=1)
            assert wait_until(lambda: paths() == [steered[1]] * 2, 5)
        assert wait_until(are_apart, 10)
    assert lost_between(calm, failure - 0.1) == [0, 0]
    assert max(np.diff([arrival.received for arrival in streams[0].arrivals if arrival.sent > failure - 0.1])) < 0.3
    assert wait_until(lambda: not paths(), 6) and not entries(testbed.switch_of(h1))
    assert not testbed.api.get("/network")["problems"] and "Traceback" not in testbed.controller.log()


@pytest.mark.both_kernels
def test_a_light_flow_waits_behind_no_elephants_backlog(tmp_path):
    """With one spine, steering can change only the elephant's queue."""
    testbed = Testbed(load_topology("leafspine:1,2"), tmp_path, 2 * MBIT, apps=[APP])
    h1, h2, h3, h4 = testbed.net.hosts
    assert not unreached([(h1, h3), (h2, h4)])

    def light_flows_delay():
        with Stream(h2, h4, 20) as light:
            time.sleep(1.5)
        return np.median(light.delays(0, time.time()))

    with Stream.at_rate(h1, h3, 3 * MBIT) as elephant:
        in_one_queue = light_flows_delay()
        with Agents(testbed.controller):
            assert wait_until(lambda: flows_by_port(testbed).get(elephant.port, {}).get("steered"), 10, interval=0.2)
            testbed.wait_until_settled()
            in_two_queues = light_flows_delay()
    assert in_two_queues < 0.025 < in_one_queue, "a full queue takes 60 ms, and one frame 6 ms"


@pytest.mark.both_kernels
def test_odd_and_hostile_frames(tmp_path):
    testbed = start_testbed(tmp_path)
    h1, h2, h3, _ = testbed.net.hosts
    leaf, file = testbed.switch_of(h1), tmp_path / "flows.csv.gz"
    testbed.configure(elephants={"collect": str(file)})
    ether, ip = Ether(src=h1.MAC(), dst=h2.MAC()), IP(src=h1.IP(), dst=h2.IP())
    ipv6 = IPv6(src=ipv6_address(h1), dst=ipv6_address(h2))
    frames = {
        1: [ether / Dot1Q(vlan=7) / ip / UDP(sport=9, dport=1) / bytes(1000)],
        2: [ether / ipv6 / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / UDP(sport=9, dport=2) / bytes(1000)],
        3: [ether / part for part in fragment(ip / UDP(sport=9, dport=3) / bytes(2000))],
        4: [ether / IP(src=h1.IP(), dst=h2.IP(), len=60_000) / UDP(sport=9, dport=4)],
    }
    if testbed.datapath == "kernel":
        frames[4] = []  # It checks no IP length and its upcalls do, so its cache decides whether this is copied.
    flows = {1, 2, 3}
    counted = flows - {3}  # No entry matches a fragment.

    def send(ports, count):
        send_frames(h1, [frame for port in sorted(ports) for frame in frames[port]] * count)

    def collected_flows():
        heads, sizes, _ = read_collected(file)
        rows = zip(flow_keys(heads), heads, sizes, strict=True)
        return {key.dport: (head["forward"]["size"][0], size) for key, head, size in rows if key.sport == 9}

    with Agents(testbed.controller, "--policy", "lru") as agents:
        # This flow ends over a second before the others, so the controller writes the file more than once.
        send({3}, 12)
        time.sleep(1.3)
        send({1, 2, 4}, 5)
        assert wait_until(lambda: len(entries(leaf).splitlines()) == len(flows), 3)
        run("ovs-appctl", "revalidator/wait")  # Until the datapath follows the new entries.
        send({1, 2, 4}, 7)
        assert wait_until(lambda: agents.statistics()[leaf]["hits"] >= len(counted) * (7 - DISCOUNTED), 3)
        before = agents.statistics()[leaf]
        assert before["classified"] == len(flows) and before["hits"] <= len(counted) * 7

        # A report from a host, a datagram for the agent's machine, and a SYN flood.
        counts = np.array([([0, 1, 0, 2, 4 << 40 | 17 << 32 | 666], bytes(6), 10**9, 10**9)], RECORDS[Subject.COUNTS])
        (forged,) = encode(Subject.COUNTS, counts, itertools.count())
        port_mac = json.loads(run("ip", "-json", "link", "show", f"{leaf}-agent"))[0]["address"]
        run("ip", "address", "add", "10.0.0.99/8", "dev", "lo")
        with socket.socket(type=socket.SOCK_DGRAM) as local:
            local.bind(("10.0.0.99", port := new_port()))
            intruder = Ether(src=h1.MAC(), dst=port_mac) / IP(src="192.0.2.1", dst="10.0.0.99") / UDP(dport=port)
            syn, syns = bytes(ether / ip / TCP(dport=80)), 100 if is_guest() else 3000
            flood = (syn[:34] + struct.pack("!H", number) + syn[36:] for number in range(1, syns + 1))
            send_frames(h1, [forged, bytes(ether)[:12] + forged[12:], intruder, *flood])
            assert wait_until(lambda: agents.statistics()[leaf]["copies"] >= before["copies"] + syns, 3)
            assert not drain(local) and 666 not in flows_by_port(testbed)
        assert agents.statistics()[leaf]["insertions"] == before["insertions"]

        # An agent that stands still holds up nothing, and catches up.
        agents.process.send_signal(signal.SIGSTOP)
        with Stream(h1, h3, per_second=500) as stream:
            time.sleep(0.5)
        agents.process.send_signal(signal.SIGCONT)
        assert not stream.lost and wait_until(lambda: stream.port in flows_by_port(testbed), 3)

        wait_until(lambda: collected_flows().keys() == flows, 8, interval=0.2)
    found = collected_flows()
    assert found.keys() == flows
    for port, (first_size, size) in found.items():
        assert first_size == len(frames[port][0])
        assert size / first_size in range(12 - DISCOUNTED, 12 + 1)


def test_only_a_truncated_copy_takes_its_size_from_its_ip_header(tmp_path):
    port, sizes = AgentPort("lo"), []
    lying = bytes(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(len=60_000) / UDP(dport=4))
    for copy in lying, lying.ljust(COPY_BYTES):
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
            sender.sendto(copy, ("lo", 0))
    wait_until(lambda: sizes.extend(port.receive().packets["size"].tolist()) or len(sizes) == 2, 3)
    assert sizes == [len(lying), 60_014]


@pytest.mark.both_kernels
def test_an_offloaded_packet_counts_with_its_whole_size(tmp_path):
    """The kernel datapath carries each send as one GSO packet. Hosts on the other have no offloads."""
    testbed = start_testbed(tmp_path)
    h1, h2, *_ = testbed.net.hosts
    payload, sends = 1400, 12
    segments = 40 if testbed.datapath == "kernel" else 1

    def counted():
        return flows_by_port(testbed).get(port, {}).get("bytes", 0)

    with (
        Agents(testbed.controller, "--policy", "lru") as agents,
        open_socket(h1) as sender,
        open_socket(h2, port=(port := new_port())) as receiver,
    ):
        sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, payload if segments > 1 else 0)
        sender.connect((h2.IP(), port))
        sender.send(b"first")  # An upcall would cut it up.
        assert wait_until(lambda: drain(receiver), 3)
        for _ in range(sends):
            sender.send(bytes(segments * payload))
        arrived = []
        assert wait_until(lambda: arrived.extend(drain(receiver)) or len(arrived) == sends * segments, 3)
        assert wait_until(lambda: counted() >= (sends - DISCOUNTED) * segments * payload, 7, interval=0.2)
        statistics = agents.statistics()[testbed.switch_of(h1)]
    assert statistics["classified"] == 1 and statistics["copies"] + statistics["hits"] <= 1 + sends
    assert counted() <= (1 + sends) * (segments * payload + 42)


def test_on_plain_mininet_attach_brings_the_agent_and_a_new_model_needs_no_restart(tmp_path):
    model = shutil.copy(MODELS / "default.onnx", tmp_path / "mine.onnx")
    plain = Plain(tmp_path, [(1, 2)], apps=[APP, "--set", f"elephants.classifier={model}"])
    h1, h2 = plain.hosts
    assert not unreached([(h1, h2)])
    assert "s1, s2: no agent port: run `flowhelm testbed attach`" in plain.flowhelm("elephants list")
    plain.flowhelm("testbed attach")

    def score():
        with open_socket(h2, port=(port := new_port())), open_socket(h1) as sender:
            for _ in range(5):
                sender.sendto(bytes(1400), (h2.IP(), port))
        return wait_until(lambda: port in flows_by_port(plain), 2) and flows_by_port(plain)[port]["score"]

    with Agents(plain.controller, "--model", "all", "--policy", "lru") as agents:
        assert (
            "cannot serve s1: another agent has it" in command("flowhelm", "agent", "--policy", "lru", status=2).stderr
        )
        first = score()
        assert f"{first:.2f}" in (listed := plain.flowhelm("elephants list")) and "s1 > s2" in listed
        assert " agent " in next(line for line in plain.flowhelm("flows s1").splitlines() if "udp_dst" in line)

        shutil.copy(MODELS / "trees.onnx", model)
        assert wait_until(lambda: "took the new" in plain.controller.log(), 5)
        assert score() not in (first, False)

        # Attaching again replaces the ports under the running agent.
        plain.flowhelm("testbed attach")
        assert wait_until(score, 10) and "lost s1" in agents.log_file.read_text()
