import json
import socket
import time
from contextlib import ExitStack

import pytest

from mininet_scripts.emulation import cut, dump_entries, prepare_host
from mininet_scripts.scenes import multicast as scene
from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.groups import Feed, Tap, join_all, speak_older_versions
from mininet_scripts.traffic.streams import drain, open_socket, unreached
from tests.logic.world import ring
from tests.ovs.plain import Plain, ends
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs

GROUP = "239.1.1.1"


def start(folder, edges, *settings):
    options = [word for setting in ("solver=fast", *settings) for word in ("--set", f"multicast.{setting}")]
    return Plain(folder, edges, apps=["controller_apps.multicast", *options])


def wait_for_members(plain, group, count):
    def members():
        return sum(len(found["members"]) for found in plain.api.get("/groups") if found["name"] == group)

    plain.controller.wait_until(lambda: members() == count, f"count {count} members of {group}")
    plain.controller.wait_until(lambda: plain.api.get("/network")["settled"], "settle")


def reached(plain, source, group):
    """Sends 20 packets, and names the other hosts whose cables they reach. Those get all of them, once."""
    with ExitStack() as stack:
        taps = {host.name: stack.enter_context(Tap(host, group)) for host in plain.net.hosts if host is not source}
        with Feed(source, group, per_second=400) as feed:
            wait_until(lambda: feed.sent >= 20, 5)
    assert {len(tap.packets) for tap in taps.values()} <= {0, feed.sent}
    return sorted(name for name, tap in taps.items() if tap.packets)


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
        assert reached(plain, h1, group) == ["h3", "h4", "h5", "h6", "h7"]
        assert reached(plain, h6, group) == ["h2", "h3", "h7"]  # Nothing comes back down its own cable, to h4.
        with feed:
            first.leave()
            older.leave()
            wait_for_members(plain, group, 3)
            assert second.faults(range(feed.sent - 100)) == (0, 0)
            second.leave()
            wait_for_members(plain, group, 2)
            with Tap(h3, group) as at_h3, Tap(h4, group) as at_h4, Tap(h5, group) as at_h5:
                time.sleep(0.1)
            assert at_h5.packets and not at_h3.packets + at_h4.packets

    # Two IGMPv2 hosts on one port: the one that reported last leaves, and the other answers the query.
    feed = Feed(h1, "239.2.2.2")
    for host in (h6, h7):
        speak_older_versions(host)
    staying, leaving = feed.receiver(h6).join(), feed.receiver(h7).join()
    wait_for_members(plain, feed.group, 1)
    with feed:
        leaving.leave()
        time.sleep(1.2)
    assert staying.faults(range(feed.sent)) == (0, 0)

    assert reached(plain, h2, "224.0.0.251") == ["h1", "h3", "h4", "h5", "h6", "h7"]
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
        assert reached(plain, h1, feed.group) == ["h2"]
    h3.cmd("tc qdisc del dev h3-eth0 root")
    for feed in feeds:
        wait_for_members(plain, feed.group, 2)  # It answers the next query.

    with ExitStack() as stack:
        join_all(stack, h3, (f"239.9.{number // 250}.{number % 250}" for number in range(1000)))
        assert wait_until(lambda: "s3:1 reached its limit of 300 joins" in plain.flowhelm("multicast groups"), 10)
        assert len(plain.api.get("/groups")) == 300 and plain.controller.log().count("at its limit") == 1
        assert reached(plain, h1, GROUP) == ["h2", "h3"]
    assert wait_until(lambda: len(plain.api.get("/groups")) == 2, 10)


def test_streams_outlive_the_controller_its_links_and_a_partition(tmp_path):
    plain = start(tmp_path, [*ring(4), (3, 5)])
    h1, h2, h3, h4, h5 = plain.hosts
    members = Feed(h1, GROUP)
    for host in (h2, h3, h5):
        members.receiver(host).join()
    wait_for_members(plain, GROUP, 3)
    assert reached(plain, h1, GROUP) == ["h2", "h3", "h5"]
    with cut(*ends(plain.cables[-1])):
        plain.settle(links_down=1)
        assert reached(plain, h1, GROUP) == ["h2", "h3"] and "no path to s5" in plain.flowhelm("multicast groups")
    plain.settle()
    assert reached(plain, h1, GROUP) == ["h2", "h3", "h5"]
    time.sleep(1.5)  # Any older tree has gone by now.

    before = {switch.name: set(dump_entries(switch)) for switch in plain.net.switches}
    plain.controller.kill()
    plain.controller.start()
    plain.settle()
    assert {switch.name: set(dump_entries(switch)) for switch in plain.net.switches} == before

    plain.controller.kill()
    assert reached(plain, h4, GROUP) == ["h2", "h3", "h5"]  # A source that no controller has heard of.
    for cable in plain.cables[:4]:
        with cut(*ends(cable)):
            time.sleep(0.2)
            assert reached(plain, h1, GROUP) == ["h2", "h3", "h5"]
    members.receiver(h4).join()
    plain.controller.start()
    plain.settle()
    wait_for_members(plain, GROUP, 4)
    assert reached(plain, h1, GROUP) == ["h2", "h3", "h4", "h5"]

    with Feed(h1, GROUP) as feed:
        farthest = feed.receiver(h5)  # The host has joined already.
        plain.controller.kill()
        for file in tmp_path.glob("state.db*"):
            file.unlink()
        first = feed.sent
        plain.controller.start()
        plain.settle()
        time.sleep(1)
    lost, repeated = farthest.faults(range(first, feed.sent))
    assert lost < 50 and not repeated


def test_a_static_group_and_a_router_through_the_commands(tmp_path):
    plain = start(tmp_path, ring(5), "router_ports=s5:1")
    h1, h2, _, h4, h5 = plain.hosts
    assert plain.flowhelm("multicast groups") == "There are no groups.\n"
    shown = plain.flowhelm(f"multicast groups add {GROUP} h2 s3:1 --source h1 --max-delay 5ms")
    assert "h2 on s2:1, static, only from 10.0.0.1" in shown and "10.0.0.1 on s1:1: tree, cost 3" in shown
    assert (reached(plain, h1, GROUP), reached(plain, h4, GROUP)) == (["h2", "h3", "h5"], ["h5"])
    assert plain.flowhelm(f"trace h1 {GROUP}").splitlines()[-1] == "delivered to s2:1, s3:1, s5:1"
    tables = plain.flowhelm("flows s2")
    assert f"group {GROUP}" in tables and f"tree {GROUP} from 10.0.0.1" in tables and "(all): group:2700" in tables

    assert "over the bound" in plain.flowhelm("multicast groups add 239.2.2.2 h3 --source h1 --max-delay 1us", status=1)
    assert "not a multicast address" in plain.flowhelm("multicast groups show 10.0.0.1", status=2)
    assert plain.flowhelm(f"multicast groups remove {GROUP}") == f"removed {GROUP}\n"
    (listed,) = map(json.loads, plain.flowhelm("multicast groups --json").splitlines())
    assert not listed["static"] and reached(plain, h1, GROUP) == ["h5"]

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
    assert "between 3 trees" in moves.check and moves.value == 0
    assert [saving.value > 0 for saving in savings] == [True, True]
