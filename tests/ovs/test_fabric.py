import errno
import os
import re
import signal
import socket
import subprocess
import sys
import time
from itertools import permutations
from random import Random

import pytest

from controller_apps.fabric.rules import PORT_LIMITS
from mininet_scripts.emulation import cut, dump_entries, ipv6_address, ovs_ofctl, prepare_host, silenced, vswitchd_pid
from mininet_scripts.system import run, wait_until
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.streams import Stream, Transfer, new_port, open_socket, unreached
from switch_models.pipeline import PROBE_ETH_TYPE, MeterBlock
from tests.logic.world import arp_frame, ring
from tests.ovs.plain import Plain, ends, pings
from tests.programs.support import EXAMPLES

pytestmark = pytest.mark.ovs


def raw_socket(host):
    opened = open_socket(host, socket.AF_PACKET, socket.SOCK_RAW)
    opened.bind((host.defaultIntf().name, PROBE_ETH_TYPE))
    return opened


def test_a_single_switch(tmp_path):
    plain = Plain(tmp_path, [], size=1)
    link = plain.net.addLink(plain.net.addHost("h2"), plain.net["s1"])
    plain.net["s1"].attach(link.intf2)
    plain.net["h2"].setIP("10.0.0.2/8")
    prepare_host(plain.net["h2"])
    assert pings(plain.net["h2"], "10.0.0.1")
    plain.assert_connected()


@pytest.mark.both_kernels
def test_a_ring_with_parallel_and_looped_cables_and_a_huge_dpid(tmp_path):
    plain = Plain(tmp_path, [*ring(4), (1, 2), (3, 3)], options={2: {"dpid": "fedcba9876543210"}})
    h1, h2, h3, _ = plain.hosts
    assert pings(h1, h3.IP(), "-M do -s 1472") and pings(h3, ipv6_address(h2), "-M do -s 1452")
    plain.assert_connected()
    with Transfer(h1, h3) as transfer:
        time.sleep(0.5)
    assert sum(arrival.size for arrival in transfer.arrivals) > 10**5
    plain.controller.kill()
    plain.controller.start()
    plain.settle()
    assert "switch s2" in plain.flowhelm("flows fedcba9876543210")
    assert "repairing" not in plain.controller.log() and plain.api.get("/network")["problems"] == []


@pytest.mark.both_kernels
def test_a_hosts_own_vlan_tag_arrives_as_it_was_sent(tmp_path):
    plain = Plain(tmp_path, ring(3))
    h1, h2, _ = plain.hosts
    watcher = h2.popen("timeout", "10", "tcpdump", "-nec1", "-i", "h2-eth0", "vlan", text=True)
    frame = arp_frame(1)
    with raw_socket(h1) as sender:
        wait_until(
            lambda: sender.send(frame[:12] + bytes.fromhex("8100c003") + frame[12:]) and watcher.poll() is not None,
            10,
            0.1,
        )
    assert "vlan 3, p 6, ethertype ARP" in watcher.communicate()[0]


@pytest.mark.both_kernels
def test_every_link_fails_over_without_the_controller_and_a_partition_heals(tmp_path):
    plain = Plain(tmp_path, ring(5))
    plain.assert_connected()
    plain.settle()
    with cut(*ends(plain.cables[0]), *ends(plain.cables[2])):
        plain.settle(links_down=2)
        h1, h2, h3, *_ = plain.hosts
        assert unreached([(h2, h3), (h1, h2)], seconds=1) == {("h1", "h2")}
    plain.settle()
    plain.assert_connected()
    plain.controller.kill()
    for cable in plain.cables:
        with cut(*ends(cable)):
            time.sleep(0.3)
            assert unreached(permutations(plain.hosts, 2), seconds=2) == set()
        time.sleep(0.3)


def test_a_silent_host_a_moving_host_and_two_behind_one_port(tmp_path):
    plain = Plain(tmp_path, ring(3))
    net, (h1, h2, _) = plain.net, plain.hosts
    quiet = net.addHost("h9")
    quiet.cmd("sysctl -w net.ipv6.conf.default.disable_ipv6=1")
    net["s3"].attach(net.addLink(quiet, net["s3"]).intf2)
    quiet.setIP("10.0.0.9/8")
    plain.controller.wait_until(
        lambda: "host" in list(plain.api.get("/network")["switches"][2]["ports"].values())[1:], "see it"
    )
    plain.settle()
    assert quiet.MAC() not in {host["mac"] for host in plain.api.get("/network")["hosts"]}
    h1.setARP("10.0.0.9", quiet.MAC())
    assert pings(h1, "10.0.0.9")

    net["s2"].detach("s2-eth1")
    run("ovs-vsctl", "add-port", "s3", "s2-eth1")
    plain.controller.wait_until(
        lambda: list(plain.api.get("/network")["switches"][2]["ports"].values()).count("host") == 3, "see it"
    )
    plain.settle()
    assert pings(h1, h2.IP())
    assert plain.flowhelm("trace h1 h2").splitlines()[-1].startswith("delivered to h2 on s3:")

    # A bridge inside h1 puts a second host behind its port.
    guest = net.addHost("h8")
    net.addLink(guest, h1, intfName2="guest")
    guest.setIP("10.0.0.8/8")
    h1.cmd("ip address flush h1-eth0; ip link add br0 up type bridge; ip address add 10.0.0.1/8 dev br0")
    h1.cmd("ip link set h1-eth0 master br0; ip link set guest up master br0")
    assert pings(guest, h2.IP()) and pings(h1, h2.IP()) and pings(guest, "10.0.0.1")
    assert {"h1", "h8"} <= {host["name"] for host in plain.api.get("/network")["hosts"] if host["port"] == "s1:1"}


def test_a_host_that_has_never_spoken_is_found_by_either_address(tmp_path):
    plain = Plain(tmp_path, [(1, 2)])
    assert plain.flowhelm("trace fd00::1 fd00::2").startswith("icmp from fd00::1 to fd00::2")
    assert "delivered to h2 on s2:1" in plain.flowhelm("trace h1 h2")


def test_a_port_returns_under_another_number_and_a_switch_restarts_empty(tmp_path):
    plain = Plain(tmp_path, [(1, 2), (2, 3)])
    plain.assert_connected()
    run("ovs-vsctl", "del-port", "s2-eth2")
    plain.settle(links_down=1)
    run("ovs-vsctl", "add-port", "s2", "s2-eth2", "--", "set", "interface", "s2-eth2", "ofport_request=60000")
    plain.settle()
    assert ["s1:2", "s2:60000"] in [link["ends"] for link in plain.api.get("/network")["links"]]
    plain.assert_connected()

    run("ovs-vsctl", "del-br", "s2")
    plain.net["s2"].start(plain.net.controllers)
    plain.controller.wait_until(lambda: plain.controller.log().count("switch s2 connected") == 2, "see it again")
    plain.settle()
    plain.assert_connected()


def test_an_openflow_1_0_switch_gets_a_clear_log_line(tmp_path):
    plain = Plain(tmp_path, [(1, 2), (2, 3)], options={3: {"protocols": "OpenFlow10"}}, settle=False)
    plain.controller.wait_until_settled(switches=2, links=1)
    assert "speaks only OpenFlow 1.0, and the fabric needs 1.3" in plain.controller.log()
    assert pings(plain.hosts[0], plain.hosts[1].IP())


def test_edits_by_hand_are_repaired_and_other_owners_are_left_alone(tmp_path):
    plain = Plain(tmp_path, ring(3))
    plain.assert_connected()
    plain.settle()
    # Enough rules for a reply in many parts.
    others = "".join(f"table=90,tcp,tp_dst={port},actions=dec_ttl,ct(commit),normal\n" for port in range(1, 2001))
    run("ovs-ofctl", "-O", "OpenFlow13", "add-flows", "s1", "-", stdin=others)
    ovs_ofctl("add-group", "s1", "group_id=5,type=select,bucket=output:1")
    ovs_ofctl("add-meter", "s1", "meter=5,kbps,band=type=drop,rate=100")
    before = set(dump_entries("s1"))
    strays = "".join(f"cookie=0xf103000000000063,table=60,priority={n},actions=output:1\n" for n in range(200, 2200))
    run("ovs-ofctl", "-O", "OpenFlow13", "add-flows", "s1", "-", stdin=strays)
    ovs_ofctl("del-groups", "s1", "group_id=100002")
    ovs_ofctl("del-meter", "s1", "meter=30001")
    ovs_ofctl("del-flows", "s1", "table=52")
    ovs_ofctl("mod-flows", "s1", "table=20,actions=drop")
    assert wait_until(lambda: set(dump_entries("s1")) == before, 20, interval=0.3)
    plain.assert_connected()
    assert plain.flowhelm("flows s1").count("foreign") == 2002


def test_a_full_table_is_reported_against_its_owner(tmp_path):
    plain = Plain(tmp_path, [(1, 2)])
    plain.assert_connected()
    plain.settle()
    limit = len(ovs_ofctl("dump-flows", "s1", "table=30", "--no-stats").splitlines())
    table = ["--id=@t", "create", "Flow_Table", f"flow_limit={limit}", "overflow_policy=refuse"]
    run("ovs-vsctl", *["--", *table], "--", "set", "bridge", "s1", "flow_tables:30=@t")
    with raw_socket(plain.hosts[1]) as sender:
        sender.send(arp_frame(77))
    assert wait_until(lambda: plain.api.get("/network")["problems"], 10)
    (problem,) = plain.api.get("/network")["problems"]
    assert problem.startswith("host h77: switch s1 answered OFPFMFC_TABLE_FULL") and problem in plain.controller.log()
    run("ovs-vsctl", "clear", "bridge", "s1", "flow_tables")
    assert wait_until(lambda: not plain.api.get("/network")["problems"], 15)


def test_a_host_that_replays_probes_floods_arp_and_sends_junk_stops_nothing(tmp_path):
    plain = Plain(tmp_path, ring(4))
    h1, h2, h3, h4 = plain.hosts
    plain.assert_connected()
    with raw_socket(h1) as one, raw_socket(h3) as other, Stream(h2, h4) as stream:
        one.settimeout(5), other.settimeout(5)
        probes = [one.recv(100), other.recv(100)]
        one.settimeout(None), other.settimeout(None)
        junk = [arp_frame(5)[:20], arp_frame(6)[:12] + b"\x86\xdd\x60", probes[0][:30], probes[0][:-1] + b"!"]
        started = time.monotonic()
        for number in range(300):
            for sender in (one, other):
                for frame in probes + junk:
                    sender.send(frame)
            for offset in range(30):
                one.send(arp_frame(1000 + number * 30 + offset))
            time.sleep(0.01)
        seconds = time.monotonic() - started
    state = plain.api.get("/network")
    assert len(state["links"]) == 4 and "is down" not in plain.controller.log()
    assert len(state["hosts"]) <= 4 + 256 + 2
    assert stream.lost < 0.05 * stream.sent
    flooded = ovs_ofctl("meter-stats", "s1", f"meter={MeterBlock.BROADCASTS.id(1)}")
    offered, dropped = map(int, re.findall(r"packet_(?:in_)?count:(\d+)", flooded))
    assert dropped > 0 and offered - dropped <= (seconds + 1.5) * PORT_LIMITS[MeterBlock.BROADCASTS]
    plain.assert_connected()


def test_a_busy_machine_causes_no_false_alarm_and_a_silent_link_is_still_found(tmp_path):
    plain = Plain(tmp_path, ring(4))
    h1, h2, *_ = plain.hosts
    plain.assert_connected()
    spin = "import time\nend = time.time() + 30\nwhile time.time() < end: pass"
    for _ in range(3 * os.cpu_count()):
        subprocess.Popen([sys.executable, "-c", spin])
    with Stream(h1, h2, per_second=20_000, size=1400), Transfer(h2, h1):
        time.sleep(3)
    for pid in (vswitchd_pid(), plain.controller.process.pid):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(2.5)
        os.kill(pid, signal.SIGCONT)
        time.sleep(1)
    assert "is down" not in plain.controller.log()
    with silenced(ends(plain.cables[0])[0]):
        plain.settle(links_down=1)
        assert pings(h1, h2.IP())


def test_a_restart_without_stored_state_loses_nothing(tmp_path):
    plain = Plain(tmp_path, ring(5))
    plain.assert_connected()
    with Stream(plain.hosts[0], plain.hosts[2]) as stream:
        plain.controller.kill()
        for file in tmp_path.glob("state.db*"):
            file.unlink()
        plain.controller.start()
        plain.settle()
    assert stream.lost == 0
    plain.assert_connected()


@pytest.mark.both_kernels
def test_trace_predicts_the_path_that_each_flow_really_takes(tmp_path):
    plain = Plain(tmp_path, [(1, 2), (1, 3), (1, 4), (2, 5), (3, 5), (4, 5), (4, 5)])
    h1, h5 = plain.hosts[0], plain.hosts[4]
    for family in (socket.AF_INET, socket.AF_INET6):
        assert not unreached([(h1, h5), (h5, h1)], family)
    # Packets are flooded until the controller has learned their destination, which it does after the first have passed.
    plain.controller.wait_until(
        lambda: {h1.MAC(), h5.MAC()} <= {host["mac"] for host in plain.api.get("/network")["hosts"]}, "learn them"
    )
    plain.settle()
    taken, random = set(), Random(1)
    for family, source, destination in ((socket.AF_INET, h1.IP(), h5.IP()), (socket.AF_INET6, "fd00::1", "fd00::5")):
        for proto, kind in (("udp", socket.SOCK_DGRAM), ("tcp", socket.SOCK_STREAM)):
            for sport in random.sample(range(30000, 60000), 10):
                port = new_port()
                with Capture() as capture, open_socket(h1, family, kind, port=sport) as sender:
                    sender.settimeout(5)
                    if proto == "udp":
                        with open_socket(h5, family, port=port) as receiver:
                            receiver.settimeout(5)
                            sender.sendto(b"which way?", (destination, port))
                            receiver.recv(16)
                    else:
                        assert sender.connect_ex((destination, port)) == errno.ECONNREFUSED
                trace = plain.api.get("/trace", src=source, dst=destination, proto=proto, sport=sport, dport=port)
                predicted = [receiver.replace(":", "-eth") for _, receiver in trace["links"]]
                assert [seen.interface for seen in capture.to_port(port)] == ["s1-eth1", *predicted]
                taken.add(tuple(predicted))
    assert len(taken) == 4


def test_trace_shows_a_foreign_rule_that_drops_the_packet(tmp_path):
    plain = Plain(tmp_path, [(1, 2)])
    ovs_ofctl("add-flow", "s2", "priority=9000,ip,nw_dst=10.0.0.0/24,actions=drop")
    lines = plain.flowhelm("trace h1 h2", status=1).splitlines()
    assert lines[-2].endswith("-> drop  (foreign)") and lines[-1] == "dropped at s2"


def test_the_ledger_measures_load(tmp_path):
    plain = Plain(tmp_path, [(1, 2)])
    with Stream.at_rate(*plain.hosts, 8_000_000):
        time.sleep(3)
        (link,) = plain.api.get("/network")["links"]
    assert link["load"][0] == pytest.approx(8_300_000, rel=0.3) and link["load"][1] < 100_000
    assert link["capacity"] == 10**10


def test_a_users_ryu_app_runs_beside_the_fabric(tmp_path):
    plain = Plain(tmp_path, ring(3), apps=["--observe-links", EXAMPLES / "link_watcher.py", "controller_apps.api"])
    assert wait_until(lambda: "6 one-way links" in plain.controller.log(), 15)
    plain.assert_connected()
    assert "lldp" in plain.flowhelm("flows s1")
    run("ovs-vsctl", "del-br", "s3")
    assert wait_until(lambda: "switch 3 is gone" in plain.controller.log(), 5)
