"""`flowhelm testbed up` with a user's own settings and apps, in the background, on links with delay."""

import json
import os
import pty
import re
import statistics
import subprocess

import pytest

from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.streams import Stream, unreached
from tests.ovs.test_testbed import leftovers
from tests.programs.support import BIN, command
from topologies.catalogue import load_topology
from topologies.model import Topology

pytestmark = pytest.mark.ovs

HUB = """
from ryu.base import app_manager
from ryu.controller import ofp_event
from ryu.controller.handler import CONFIG_DISPATCHER, set_ev_cls

class Hub(app_manager.RyuApp):
    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)
    def flood(self, event):
        switch = event.msg.datapath
        parser, numbers = switch.ofproto_parser, switch.ofproto
        apply = parser.OFPInstructionActions(numbers.OFPIT_APPLY_ACTIONS, [parser.OFPActionOutput(numbers.OFPP_FLOOD)])
        switch.send_msg(parser.OFPFlowMod(switch, instructions=[apply]))
"""


def flowhelm(*words, **options):
    return command("flowhelm", *words, **options)


def inside(*words, **options):
    return flowhelm("testbed", "exec", *words, **options).stdout


def round_trip_ms(source, address):
    output = inside(source, "--", "ping", "-c", "21", "-i", "0.06", address)
    assert " 0% packet loss" in output
    return statistics.median(map(float, re.findall(r"time=([\d.]+)", output)))


def test_a_detached_testbed_runs_the_users_settings_and_keeps_its_logs(tmp_path):
    (tmp_path / "lab.yaml").write_text("controller: {topology: topozoo/Abilene}\nslicing: {policy: nr}")
    options = "--config", tmp_path / "lab.yaml", "--set", "multicast.solver=spt", "--keep", tmp_path / "kept"
    name = flowhelm("testbed", "up", "--detach", *options, "--agent-table-size", 7, "--agent-policy", "lru").stdout
    assert "--table-size=7" in (agent := inside("--", "pgrep", "-af", "cli agent")) and "--policy=lru" in agent
    assert "eth0" in inside("Seattle-upf", "--", "ip", "link") and "eth0" in inside("s4-upf", "--", "ip", "link")

    hops = json.loads(flowhelm("trace", "h1", "h4", "--json").stdout)["links"]
    delays = {frozenset(link.ends): link.delay for link in load_topology("topozoo/Abilene").links}
    stated = 2000 * sum(delays[frozenset(end.rpartition(":")[0] for end in hop)] for hop in hops)
    assert stated > 40 and round_trip_ms("h1", "10.0.0.4") == pytest.approx(stated, rel=0.1)

    flowhelm("slices", "add", "embb", "h1", "h2")
    script = "from flowhelm.core.client import Client; import json; print(json.dumps(Client.find().get('/decisions')))"
    (slicing,) = (app for app in json.loads(command("python", "-c", script).stdout) if app["app"] == "slicing")
    assert [policy["policy"] for policy in slicing["policies"]] == ["nr"]

    assert name.strip() in flowhelm("testbed", "down").stdout
    assert wait_until(lambda: leftovers() == [], 2), leftovers()
    assert "cookie=0xf110" in (tmp_path / "kept/flows.txt").read_text()
    assert "connected" in (tmp_path / "kept/controller.log").read_text()
    assert "no testbed is up" in flowhelm("testbed", "down", status=2).stderr


def test_only_runs_a_users_app_with_nothing_of_ours(tmp_path):
    (tmp_path / "hub.py").write_text(HUB)
    flowhelm("testbed", "up", "--detach", "--topology", "leafspine:1,2", "--only", "--app", tmp_path / "hub.py")
    assert "DUP" not in inside("h1", "--", "ping", "-c", "2", "-i", "0.2", "10.0.0.4")
    assert inside("--", "ovs-ofctl", "--no-stats", "dump-flows", "s2").split() == ["actions=FLOOD"]
    assert "htb" in inside("--", "tc", "qdisc") and "agent" not in inside("--", "ps", "-eo", "args")
    flowhelm("testbed", "down")


def test_only_the_fabric_is_an_ecmp_baseline(tmp_path):
    flowhelm("testbed", "up", "--detach", "--topology", "leafspine:2,2", "--only", "--app", "controller_apps.fabric")
    inside("h1", "--", "ping", "-c", "1", "10.0.0.4")
    assert "bundle" in (rules := inside("--", "ovs-ofctl", "dump-flows", "s3")) and "cookie=0xf130" not in rules
    assert "runs no app that serves it" in flowhelm("slices", "list", status=2).stderr
    flowhelm("testbed", "down")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--app", "missing.py"], "cannot load missing.py"),
        (["--agent-policy", "lur"], "lur"),
        (["--set", "slicing.polcy=nr"], "polcy"),
        (["--only"], "name one with --app"),
    ],
    ids=["app", "agent", "setting", "no app"],
)
def test_a_detached_testbed_that_cannot_start_says_why(tmp_path, options, cause):
    assert cause in flowhelm("testbed", "up", "--detach", "--topology", "leafspine:1,1", *options, status=2).stderr
    assert wait_until(lambda: leftovers() == [], 2), leftovers()


@pytest.mark.usefixtures("guest_kernel")
def test_a_user_without_root_works_in_a_guest_testbed_as_in_any_other(tmp_path):
    """The user has no capability at all, but keeps uid 0 so as to read a Python that only root can."""
    as_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs", BIN / "flowhelm"]

    def user(*words, status=0, **options):
        result = subprocess.run([*as_user, *map(str, words)], capture_output=True, timeout=200, **options)
        assert result.returncode == status, result.stderr
        return result

    (tmp_path / "net.yaml").write_text("switches: [a, b]\nlinks: [{ends: [a, b], delay: 15ms}]")
    up = "testbed", "up", "--topology", tmp_path / "net.yaml", "--detach", "--keep", tmp_path / "kept", "--no-agent"
    assert b"cannot make namespaces" in user(*up, status=2).stderr
    user(*up, "--kernel", "guest")
    assert b"active, guaranteed" in user("slices", "add", "mmtc", "h1", "h2").stdout
    assert round_trip_ms("h1", "10.0.0.2") == pytest.approx(30, rel=0.1)
    assert b"system@ovs-system" in user("testbed", "exec", "--", "ovs-dpctl", "show").stdout

    data = os.urandom(200_000)
    echoed = user("testbed", "exec", "h1", "--", "sh", "-c", "cat; echo done >&2; exit 7", input=data, status=7)
    assert (echoed.stdout, echoed.stderr) == (data, b"done\n")
    keyboard, terminal = pty.openpty()
    script = "read typed; test -t 0 && test -t 1 && exit $typed"
    shell = subprocess.Popen([*as_user, "testbed", "exec", "--", "sh", "-c", script], stdin=terminal, stdout=terminal)
    os.write(keyboard, b"9\n")
    assert shell.wait(30) == 9

    user("testbed", "down")
    assert wait_until(lambda: leftovers() == [], 2), leftovers()
    assert "cookie=0xf110" in (tmp_path / "kept/flows.txt").read_text()
    assert "n-handler-threads to 0" not in (tmp_path / "kept/ovs-vswitchd.log").read_text()


def test_many_short_links_add_up_to_their_sum(tmp_path):
    links = [{"ends": [f"s{n}", f"s{n + 1}"], "delay": "600us"} for n in range(1, 9)]
    (tmp_path / "line.json").write_text(json.dumps({"switches": [f"s{n}" for n in range(1, 10)], "links": links}))
    flowhelm("testbed", "up", "--detach", "--topology", tmp_path / "line.json")
    assert round_trip_ms("h1", "10.0.0.9") == pytest.approx(9.6, abs=1)
    flowhelm("testbed", "down")


@pytest.mark.both_kernels
def test_links_have_their_delay_jitter_and_loss_and_keep_the_order(tmp_path):
    links = [
        {"ends": ["s1", "s2"], "delay": "2ms"},
        {"ends": ["s2", "s3"], "delay": "500us"},
        {"ends": ["s3", "s4"], "delay": "20ms", "jitter": "8ms", "loss": "10%"},
    ]
    topology = Topology.model_validate({"switches": ["s1", "s2", "s3", "s4"], "links": links})
    h1, _, h3, h4 = Testbed(topology, tmp_path, 10_000_000, is_impaired=True).net.hosts
    assert not unreached([(h1, h3), (h3, h4)], seconds=10, retry=0.2)
    output = h1.cmd(f"ping -c 21 -i 0.02 {h3.IP()}")
    assert statistics.median(map(float, re.findall(r"time=([\d.]+)", output))) == pytest.approx(5, abs=1)

    with Stream(h3, h4, 50) as slow, Stream(h4, h3, 400) as fast:
        wait_until(lambda: slow.sent >= 100, 10)
    deciles = statistics.quantiles(slow.delays(0, float("inf")), n=10)
    assert 0.012 < deciles[0] < 0.017 and deciles[-1] > 0.023 and deciles[4] < 0.025
    assert 0.05 < fast.lost / fast.sent < 0.16
    assert [arrival.number for arrival in fast.arrivals] == sorted(arrival.number for arrival in fast.arrivals)

    with Stream.at_rate(h1, h3, 15_000_000) as flood:
        wait_until(lambda: flood.sent >= 1500, 10)
    start = flood.arrivals[0].received + 0.2
    assert flood.goodput(start, start + 0.8) < 10_000_000 and flood.lost, "the link has its capacity too"
