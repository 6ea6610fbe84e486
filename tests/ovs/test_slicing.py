import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from flowhelm.core.errors import RefusedError
from mininet_scripts.emulation import cut, dump_entries, vswitchd_pid
from mininet_scripts.shaping import queue_commands, redirect_commands
from mininet_scripts.system import run, run_batch, wait_until
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.streams import Stream, open_socket, unreached
from tests.logic.world import ring
from tests.ovs.plain import Plain, pings

pytestmark = pytest.mark.ovs


def attached(folder):
    plain = Plain(folder, ring(4))
    plain.flowhelm("testbed attach --capacity 20Mbit")
    wait_until_equipped(plain, 20_000_000)
    return plain


def wait_until_equipped(plain, capacity):
    def is_equipped():
        links, nodes = plain.api.get("/network")["links"], plain.api.get("/nodes")
        return all(link["capacity"] == capacity for link in links) and all(node["has_upf_host"] for node in nodes)

    plain.controller.wait_until(is_equipped, "find the queues and UPF hosts")
    plain.settle()


def entries(plain):
    return {switch.name: set(dump_entries(switch)) for switch in plain.net.switches}


def test_on_plain_mininet_a_slice_is_policed_until_attach_and_after_its_removal(tmp_path):
    plain = Plain(tmp_path, ring(4))
    devices = run("ip", "-brief", "link"), run("tc", "qdisc"), run("ip", "netns")
    added = plain.flowhelm("slices add eMBB h3 h4 --name video --bandwidth 4Mbit --sd 00ABCD")
    assert "active, policed" in added and "flowhelm testbed attach" in added and "1-00abcd" in added
    with Stream.at_rate(plain.hosts[2], plain.hosts[3], 12_000_000) as stream:
        start = time.time() + 0.5
        time.sleep(3)
    assert stream.goodput(start, start + 2.4) == pytest.approx(4_000_000, rel=0.1)

    for mbit in (40, 50):
        plain.flowhelm(f"testbed attach --capacity {mbit}Mbit")
        wait_until_equipped(plain, mbit * 10**6)
    shown = json.loads(plain.flowhelm("slices show video --json"))
    assert (shown["state"], shown["service"], shown["notes"]) == ("active", "guaranteed", [])
    with Capture(upf_of=shown["upf"]) as at_upf:
        assert not unreached([(plain.hosts[3], plain.hosts[2])], socket.AF_INET6)
        assert pings(plain.hosts[2], "10.0.0.4", "-M do -s 1472")
    assert len(at_upf.seen) == 1
    assert "from the UPF host" in plain.flowhelm("trace h3 h4") and "slice video" in plain.flowhelm("flows s3")

    plain.flowhelm("testbed attach --remove")
    assert (run("ip", "-brief", "link"), run("tc", "qdisc"), run("ip", "netns")) == devices
    assert wait_until(lambda: "active, policed" in plain.flowhelm("slices list"), 10)
    assert plain.flowhelm("slices remove video") == "removed video\n"
    assert "slice" not in {rule["owner"].split()[0] for tables in plain.api.get("/flows") for rule in tables["rules"]}


def test_a_link_that_is_shaped_already_is_guaranteed_only_at_a_stated_capacity(tmp_path):
    plain = Plain(tmp_path, [(1, 2)])
    run("tc", "qdisc", "add", "dev", "s1-eth2", "root", "tbf", "rate", "5mbit", "burst", "10k", "limit", "30k")
    assert "s1-eth2 is shaped already" in plain.flowhelm("testbed attach")
    assert wait_until(lambda: all(node["has_upf_host"] for node in plain.api.get("/nodes")), 10)
    assert "policed" in plain.flowhelm("slices add mmtc h1 h2")
    (tmp_path / "net.yaml").write_text("switches: [s1, s2]\nlinks: [{ends: [s1, s2], capacity: 5Mbit}]")
    plain.flowhelm(f"testbed attach --topology {tmp_path}/net.yaml")
    assert wait_until(lambda: "guaranteed" in plain.flowhelm("slices list"), 10)
    assert plain.api.get("/network")["links"][0]["capacity"] == 5_000_000


@pytest.mark.both_kernels
def test_an_outsider_cannot_use_a_slice_with_any_dscp_tag_or_address(tmp_path):
    plain = attached(tmp_path)
    h1, h2, h3, _ = plain.hosts
    slice_ = json.loads(plain.flowhelm("slices add urllc h1 h3 --json"))
    assert pings(h1, h3.IP()) and pings(h2, h3.IP())
    with Capture(upf_of=slice_["upf"]) as at_upf:
        with Stream(h1, h3, 100) as member, Stream(h2, h3, 100, dscp=46) as outsider:
            time.sleep(0.3)
        addresses = bytes.fromhex((h3.MAC() + h1.MAC()).replace(":", ""))
        packet = bytes.fromhex("0800 45b8001c 00000000 40110000 0a000001 0a000003 00070007 00080000")
        with open_socket(h2, socket.AF_PACKET, socket.SOCK_RAW) as forger:
            forger.bind(("h2-eth0", 0))
            for tag in ("", "8100c001", "8100c002", "8100a001") * 5:
                forger.send(addresses + bytes.fromhex(tag) + packet)
                time.sleep(0.02)
        with Stream(h1, h3, 100) as member_afterwards:
            time.sleep(0.3)
    assert outsider.lost == 0
    assert len(at_upf.seen) == member.sent + member_afterwards.sent


def test_requests_race_for_the_last_capacity(tmp_path):
    plain = attached(tmp_path)

    def ask(port):
        with suppress(RefusedError):
            request = {"type": "embb", "endpoints": ["h1", "h2"], "port": port, "bandwidth": "17Mbit"}
            return plain.api.request("POST", "/slices", request)["name"]

    with ThreadPoolExecutor(8) as pool:
        admitted = set(pool.map(ask, range(1, 9))) - {None}
    assert len(admitted) == 2, "the ring has room for one each way round"
    assert all(link["reserved"] <= 18_000_000 for link in plain.api.get("/network")["links"])
    plain.controller.kill()
    plain.controller.start()
    plain.settle()
    assert {slice_["name"] for slice_ in plain.api.get("/slices")} == admitted
    assert "refused: no capacity" in plain.flowhelm("slices add embb h1 h2 --dry-run", status=1)


@pytest.mark.both_kernels
def test_without_the_controller_a_slice_outlives_a_link_as_best_effort(tmp_path):
    plain = attached(tmp_path)
    h1, _, h3, _ = plain.hosts
    slice_ = json.loads(plain.flowhelm("slices add urllc h1 h3 --json"))
    assert pings(h1, h3.IP()) and slice_["links"]
    plain.controller.kill()
    for link in slice_["links"]:
        with cut(*(port.replace(":", "-eth") for port in link)):
            time.sleep(0.3)
            with Stream(h1, h3, 100) as stream:
                time.sleep(0.2)
        assert len(stream.arrivals) == stream.sent
        time.sleep(0.3)


def test_a_slice_loses_nothing_while_open_vswitch_is_busy(tmp_path):
    """As it is when a controller reconnects. The packets wait at the port, and then meet the meter all at once."""
    plain = attached(tmp_path)
    h1, _, h3, _ = plain.hosts
    plain.flowhelm("slices add mmtc h1 h3")
    assert pings(h1, h3.IP())
    lost = {}
    for pause in (0.15, 0.7):
        with Stream(h1, h3, 500) as stream:
            time.sleep(0.2)
            os.kill(vswitchd_pid(), signal.SIGSTOP)
            time.sleep(pause)
            os.kill(vswitchd_pid(), signal.SIGCONT)
            time.sleep(0.5)
        lost[pause] = stream.lost
    assert lost == {0.15: 0, 0.7: 0}


def test_a_switch_that_refuses_a_slice_gives_the_reason_and_nothing_stays(tmp_path):
    plain = Plain(tmp_path, ring(4))
    plain.assert_connected()
    plain.settle()
    before = entries(plain)
    table = ["--id=@t", "create", "Flow_Table", "flow_limit=1", "overflow_policy=refuse"]
    run("ovs-vsctl", "--", *table, "--", "set", "bridge", "s3", "flow_tables:53=@t")
    assert "switch s3 answered OFPFMFC_TABLE_FULL" in plain.flowhelm("slices add embb h1 h3", status=1)
    assert entries(plain) == before and plain.api.get("/slices") == []


def test_the_backup_upf_takes_over_when_the_upf_host_stops_answering(tmp_path):
    plain = attached(tmp_path)
    first = json.loads(plain.flowhelm("slices add urllc h1 h2 --name arm --json"))
    run("tc", "-netns", f"flowhelm-{first['upf']}-upf", "qdisc", "del", "dev", "eth0", "clsact")
    assert wait_until(lambda: plain.api.get("/slices/arm")["upf"] == first["functions"]["upf-backup"], 10)
    plain.settle()
    with Capture(upf_of=first["functions"]["upf-backup"]) as at_upf, Stream(*plain.hosts[:2], 100) as stream:
        time.sleep(0.3)
    assert len(at_upf.seen) == stream.sent and stream.lost == 0
    assert "it runs without backups" in plain.flowhelm("slices show arm")


@pytest.mark.parametrize("beside_the_frame", [False, True], ids=["userspace datapath", "kernel datapath"])
def test_queues_read_the_lane_wherever_the_datapath_keeps_the_tag(tmp_path, beside_the_frame):
    """A frame that the kernel has received has its tag beside it, as in the kernel datapath."""
    run_batch(
        "ip",
        lines=[
            *(f"link add name {n} up type veth peer name {n}-peer\nlink set {n}-peer up" for n in ("out", "in")),
            "link add name ifb up type ifb",
        ],
    )
    run_batch("tc", lines=[*queue_commands("out", "ifb", 10**7), *redirect_commands("in-peer", "ingress", "out")])
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
        sender.bind(("in" if beside_the_frame else "out", 0))
        for count, header in enumerate(("88b5", "8100c0010800", "8100a0010800"), 1):
            for _ in range(count):
                sender.send(bytes.fromhex("020000000001020000000002" + header) + bytes(50))
        for header in ("810000010800", "8100e0010800", "0800"):
            sender.send(bytes.fromhex("020000000001020000000002" + header) + bytes(50))
    time.sleep(0.1)
    sent = {
        qdisc.get("parent"): qdisc["packets"]
        for qdisc in json.loads(run("tc", "-s", "-j", "qdisc", "show", "dev", "ifb"))
    }
    assert [sent["1:10"], sent["1:11"], sent["1:12"]] == [1, 2, 3] and sent["1:13"] >= 3
