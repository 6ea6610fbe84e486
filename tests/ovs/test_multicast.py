import json
import re
import socket
import time
from contextlib import ExitStack

import pytest

from controller_apps.multicast.membership import UNKNOWN_HOSTS
from mininet_scripts.emulation import cut, dump_entries, ovs_ofctl, prepare_host
from mininet_scripts.scenes import multicast as scene
from mininet_scripts.system import run, wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.groups import Feed, Tap, join_all, speak_older_versions
from mininet_scripts.traffic.streams import drain, open_socket, unreached
from tests.logic.world import ring
from tests.multicast import frames
from tests.ovs.plain import Plain, ends
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs

GROUP = "239.1.1.1"
TREE_COOKIE = re.compile(r"cookie=(0xf122\w{12})")


def start(folder, edges, *settings):
    options = [word for setting in ("solver=fast", *settings) for word in ("--set", f"multicast.{setting}")]
    return Plain(folder, edges, apps=["controller_apps.multicast", *options])


def wait_for_members(plain, group, count):
    def members():
        return sum(len(found["members"]) for found in plain.api.get("/groups") if found["name"] == group)

    plain.controller.wait_until(lambda: members() == count, f"count {count} members of {group}")
    plain.controller.wait_until(lambda: plain.api.get("/network")["settled"], "settle")


def has_known_members(plain, group, count):
    members = [member for found in plain.api.get("/groups") if found["name"] == group for member in found["members"]]
    return len(members) == count and all(member["host"] != UNKNOWN_HOSTS for member in members)


def wait_for_datapath():
    """Open vSwitch confirms a change before it has revised the flows in its datapath."""
    for _ in range(2):  # The first pass may have begun before the change.
        run("ovs-appctl", "revalidator/wait")


def assert_reaches(plain, source, group, names):
    """Sends 20 packets. The cables of these hosts get all of them, once, and those of the others none."""
    wait_for_datapath()
    with ExitStack() as stack:
        taps = {host.name: stack.enter_context(Tap(host, group)) for host in plain.net.hosts if host is not source}
        with Feed(source, group, per_second=400) as feed:
            assert wait_until(lambda: feed.sent >= 20, 5)
        wait_until(lambda: all(len(taps[name].packets) >= feed.sent for name in names), 5)
    assert {name: len(tap.packets) for name, tap in taps.items() if tap.packets} == dict.fromkeys(names, feed.sent)


def wait_for_trees(plain, group):
    """Until the solver has nothing more to change, and the switches hold one tree for each stream."""

    def are_final():
        streams = plain.api.get(f"/groups/{group}")["streams"]
        trees = {
            int(cookie, 16)
            for switch in plain.net.switches
            for cookie in TREE_COOKIE.findall(str([*dump_entries(switch)]))
        }
        return all(stream["state"] == "tree" and stream["solved"] for stream in streams) and len(trees) == len(streams)

    assert wait_until(are_final, 240, interval=0.2)  # The first use of a solver compiles it.


def wait_for_ports(plain, down):
    """Until the switches know that these ends of cables are down, and no others."""

    def found():
        ports = "".join(ovs_ofctl("dump-ports-desc", switch) for switch in plain.net.switches)
        states = re.findall(r"\d\((\S+)\):.*?state: +(\S+)", ports, re.DOTALL)
        return {name for name, state in states if state != "LIVE"}

    assert wait_until(lambda: found() == set(down), 10)


def add_host(plain, name, switch):
    host = plain.net.addHost(name)
    plain.net[switch].attach(plain.net.addLink(host, plain.net[switch]).intf2)
    host.setIP(f"10.0.0.{name[1:]}/8")
    prepare_host(host)
    return host


def put_behind_one_port(plain, hub, *names):
    """The host becomes a bridge, with new hosts behind it."""
    hub.cmd(f"ip address flush {hub.defaultIntf()}; ip link add br0 up type bridge mcast_snooping 0")
    hub.cmd(f"ip link set {hub.defaultIntf()} master br0")
    for name in names:
        guest = plain.net.addHost(name)
        plain.net.addLink(guest, hub, intfName2=name)
        hub.cmd(f"ip link set {name} up master br0")
        guest.setIP(f"10.0.0.{name[1:]}/8")
        prepare_host(guest)
        yield guest


def test_sources_filters_and_versions_on_one_switch_and_one_port(tmp_path):
    plain = start(tmp_path, ring(4), "last_member_interval=300ms")
    h1, h2, h3, h4 = plain.hosts[:4]
    h5 = add_host(plain, "h5", "s1")
    h6, h7 = put_behind_one_port(plain, h4, "h6", "h7")
    assert wait_until(lambda: not unreached([(h1, h5), (h1, h6), (h1, h7)], seconds=0.5), 10)
    speak_older_versions(h3)

    for group in (GROUP, "ff15::1"):
        feed = Feed(h1, group)
        feed.receiver(h2).join(without=h1)
        older = feed.receiver(h3).join()
        feed.receiver(h5).join(only=h1)
        first, second = feed.receiver(h6).join(), feed.receiver(h7).join()
        wait_for_members(plain, group, 5)
        assert_reaches(plain, h1, group, ["h3", "h4", "h5", "h6", "h7"])
        assert_reaches(plain, h6, group, ["h2", "h3", "h7"])  # Nothing comes back down its own cable, to h4.
        with feed:
            with scene.watching(feed, [second], first=0) as faults:
                first.leave()
                older.leave()
                wait_for_members(plain, group, 3)
            assert faults.is_flowing and not faults.total
            second.leave()
            wait_for_members(plain, group, 2)
            wait_for_datapath()
            with Tap(h3, group) as at_h3, Tap(h4, group) as at_h4, Tap(h5, group) as at_h5:
                assert wait_until(lambda: len(at_h5.packets) >= 100, 5)
            assert not at_h3.packets + at_h4.packets

    # Two IGMPv2 hosts on one port: the one that reported last leaves, and the other answers the query.
    feed = Feed(h1, "239.2.2.2")
    for host in (h6, h7):
        speak_older_versions(host)
    staying, leaving = feed.receiver(h6).join(), feed.receiver(h7).join()
    wait_for_members(plain, feed.group, 1)
    with feed, scene.watching(feed, [staying], first=0) as faults:
        leaving.leave()
        time.sleep(1.2)  # Twice the time after which a port without an answer loses the stream.
    assert faults.is_flowing and not faults.total

    assert_reaches(plain, h2, "224.0.0.251", ["h1", "h3", "h4", "h5", "h6", "h7"])
    assert not unreached([(h2, h5), (h3, h7)], socket.AF_INET6)
    assert "repairing" not in plain.controller.log() and plain.api.get("/network")["problems"] == []


def test_a_member_vanishes_and_a_host_joins_without_end(tmp_path):
    plain = start(tmp_path, ring(3), "query_interval=1s", "max_joins_per_port=300")
    h1, h2, h3 = plain.hosts
    feeds = [Feed(h1, group) for group in (GROUP, "ff15::1")]
    for feed in feeds:
        feed.receiver(h2).join()
        feed.receiver(h3).join()
        wait_for_members(plain, feed.group, 2)
    h3.cmd("tc qdisc add dev h3-eth0 root pfifo limit 0")
    for feed in feeds:
        wait_for_members(plain, feed.group, 1)
        assert_reaches(plain, h1, feed.group, ["h2"])
    h3.cmd("tc qdisc del dev h3-eth0 root")
    for feed in feeds:
        wait_for_members(plain, feed.group, 2)  # It answers the next query.

    with ExitStack() as stack:
        join_all(stack, h3, (f"239.9.{number // 250}.{number % 250}" for number in range(1000)))
        assert wait_until(lambda: "s3:1 reached its limit of 300 joins" in plain.flowhelm("multicast groups"), 10)
        assert len(plain.api.get("/groups")) == 300 and plain.controller.log().count("at its limit") == 1
        assert_reaches(plain, h1, GROUP, ["h2", "h3"])
    assert wait_until(lambda: len(plain.api.get("/groups")) == 2, 10)


@pytest.mark.both_kernels
def test_a_tree_goes_around_any_dead_link_without_the_controller(tmp_path):
    plain = start(tmp_path, ring(4))
    h1, h2, h3, _ = plain.hosts
    members = Feed(h1, GROUP)
    for host in (h2, h3):
        members.receiver(host).join()
    wait_for_members(plain, GROUP, 2)
    assert_reaches(plain, h1, GROUP, ["h2", "h3"])
    plain.controller.wait_until(
        lambda: [stream["state"] for stream in plain.api.get(f"/groups/{GROUP}")["streams"]] == ["tree"], "build a tree"
    )
    plain.controller.kill()
    for cable in plain.cables:
        with cut(*ends(cable)):
            wait_for_ports(plain, down=ends(cable))
            assert_reaches(plain, h1, GROUP, ["h2", "h3"])


def test_streams_outlive_the_controller_and_a_partition(tmp_path):
    plain = start(tmp_path, [*ring(4), (3, 5)])
    h1, h2, h3, h4, h5 = plain.hosts
    members = Feed(h1, GROUP)
    for host in (h2, h3, h5):
        members.receiver(host).join()
    wait_for_members(plain, GROUP, 3)
    assert_reaches(plain, h1, GROUP, ["h2", "h3", "h5"])
    with cut(*ends(plain.cables[-1])):
        plain.settle(links_down=1)
        assert_reaches(plain, h1, GROUP, ["h2", "h3"])
        assert "no path to s5" in plain.flowhelm("multicast groups")
    plain.settle()
    assert_reaches(plain, h1, GROUP, ["h2", "h3", "h5"])
    wait_for_trees(plain, GROUP)

    before = {switch.name: set(dump_entries(switch)) for switch in plain.net.switches}
    plain.controller.kill()
    plain.controller.start()
    plain.settle()
    assert {switch.name: set(dump_entries(switch)) for switch in plain.net.switches} == before

    plain.controller.kill()
    assert_reaches(plain, h4, GROUP, ["h2", "h3", "h5"])  # A source that no controller has heard of.
    members.receiver(h4).join()
    plain.controller.start()
    plain.settle()
    wait_for_members(plain, GROUP, 4)
    assert_reaches(plain, h1, GROUP, ["h2", "h3", "h4", "h5"])

    with Feed(h1, GROUP) as feed:
        farthest = feed.receiver(h5)  # The host has joined already.
        plain.controller.kill()
        for file in tmp_path.glob("state.db*"):
            file.unlink()
        with scene.watching(feed, [farthest]) as faults:
            plain.controller.start()
            plain.settle()
            # By then the members have answered, and the stand-ins for them have run out.
            assert wait_until(lambda: has_known_members(plain, GROUP, 4), 20, interval=0.1)
    assert faults.is_flowing and faults.lost[0] < 50 and faults.twice == [0]


def test_a_static_group_and_a_router_through_the_commands(tmp_path):
    plain = start(tmp_path, ring(5), "router_ports=s5:1")
    h1, h2, _, h4, h5 = plain.hosts
    assert plain.flowhelm("multicast groups") == "There are no groups.\n"
    shown = plain.flowhelm(f"multicast groups add {GROUP} h2 s3:1 --source h1 --max-delay 5ms")
    assert "h2 on s2:1, static, only from 10.0.0.1" in shown and "10.0.0.1 on s1:1: tree, cost 3" in shown
    assert_reaches(plain, h1, GROUP, ["h2", "h3", "h5"])
    assert_reaches(plain, h4, GROUP, ["h5"])
    assert plain.flowhelm(f"trace h1 {GROUP}").splitlines()[-1] == "delivered to s2:1, s3:1, s5:1"
    tables = plain.flowhelm("flows s2")
    assert f"group {GROUP}" in tables and f"tree {GROUP} from 10.0.0.1" in tables and "(all): group:2700" in tables

    assert "over the bound" in plain.flowhelm("multicast groups add 239.2.2.2 h3 --source h1 --max-delay 1us", status=1)
    assert "not a multicast address" in plain.flowhelm("multicast groups show 10.0.0.1", status=2)
    assert plain.flowhelm(f"multicast groups remove {GROUP}") == f"removed {GROUP}\n"
    (listed,) = map(json.loads, plain.flowhelm("multicast groups --json").splitlines())
    assert not listed["static"]
    assert_reaches(plain, h1, GROUP, ["h5"])

    with open_socket(h5, socket.AF_PACKET, socket.SOCK_DGRAM) as router:
        router.bind((h5.defaultIntf().name, 0x0800))
        member = Feed(h1, "239.3.3.3").receiver(h2).join()
        assert wait_until(lambda: any(socket.inet_aton("239.3.3.3") in packet for packet, _ in drain(router)), 5)
        member.leave()


def test_a_stream_moves_between_three_solvers_trees_and_loses_nothing(tmp_path):
    testbed = Testbed(load_topology("sndlib/geant"), tmp_path, 50_000_000, apps=scene.APPS)
    cast = scene.Cast.of(testbed)
    with scene.broadcast(testbed, cast, GROUP) as (feed, staying):
        moves, *savings = scene.replacement(testbed, cast, feed, staying)
    assert "between 3 trees" in moves.check
    assert [check.verdict for check in (moves, *savings)] == ["met"] * 3


@pytest.mark.both_kernels
def test_members_whose_reports_are_lost_get_their_streams_within_seconds(tmp_path):
    plain = start(tmp_path, ring(3))
    h1, h2, h3 = plain.hosts
    for host in (h2, h3):
        speak_older_versions(host)  # A report for each group, which is repeated at once.
        host.cmd(f"echo 10 > /proc/sys/net/ipv4/conf/{host.defaultIntf()}/igmpv2_unsolicited_report_interval")
    time.sleep(2.5)  # The startup queries would make up for any loss.

    def joins(port):
        return sum(usage["joins"] for usage in plain.api.get("/groups/usage") if usage["port"] == port)

    def wait_for_joins(port, count):
        assert joins(port) < count, "no report was lost"
        assert wait_until(lambda: joins(port) == count, 15, interval=0.1), f"{port} has {joins(port)} of {count} joins"

    with ExitStack() as stack:
        # Before the tables, where nothing counts them: only the first 40 or so of a burst get through.
        h2.cmd("tc qdisc add dev h2-eth0 root tbf rate 8bit burst 2000 limit 100")
        join_all(stack, h2, (f"239.2.0.{number}" for number in range(100)))
        time.sleep(0.2)
        h2.cmd("tc qdisc del dev h2-eth0 root")
        wait_for_joins("s2:1", 100)
        assert_reaches(plain, h1, "239.2.0.99", ["h2"])

        # In Open vSwitch's packet-in queue: a few joins, among reports that tell the controller nothing.
        run("ovs-vsctl", "set", "controller", "s3", "controller_rate_limit=100", "controller_burst_limit=25")
        noise = stack.enter_context(open_socket(h3, socket.AF_PACKET, socket.SOCK_RAW))
        noise.bind(("h3-eth0", 0))
        frame = frames.older_report(3, "224.0.0.251")
        frame = frame[:6] + bytes.fromhex(h3.MAC().replace(":", "")) + frame[12:]
        for step in range(30):
            for _ in range(25):
                noise.send(frame)
            if step == 10:
                join_all(stack, h3, (f"239.3.0.{number}" for number in range(10)))
            time.sleep(0.01)
        wait_for_joins("s3:1", 10)
        assert_reaches(plain, h1, "239.3.0.9", ["h3"])
    assert "reports from s3:1 were lost" in plain.controller.log()
