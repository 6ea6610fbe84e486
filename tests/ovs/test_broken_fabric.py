"""The checks of the `fabric`, `slicing` and `together` scenes fail when the behaviour that they judge is broken."""

import json
from contextlib import ExitStack, contextmanager

import pytest

from mininet_scripts.emulation import ovs_ofctl
from mininet_scripts.scenes import fabric, slicing, together
from mininet_scripts.scenes.slice_flood import flood
from mininet_scripts.scenes.slice_paths import on_their_paths
from mininet_scripts.scenes.slice_tenant import Tenant
from mininet_scripts.system import run, run_batch
from mininet_scripts.testbed import Testbed
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs


def network(folder, apps=()):
    """Spines s1 and s2, with h1 and h2 on leaf s3, and h3 and h4 on leaf s4."""
    return Testbed(load_topology("leafspine:2,2"), folder, 10_000_000, apps=apps)


@contextmanager
def foreign_rule(bridge, match, actions):
    ovs_ofctl("add-flow", bridge, f"priority=60000,{match},actions={actions}")
    yield
    ovs_ofctl("del-flows", bridge, "--strict", f"priority=60000,{match}")


def failed(checks):
    return {check.check: check for check in checks if not check.passed}


def assert_fails(checks, *parts):
    names = " | ".join(failed(checks := list(checks)))
    assert [part for part in parts if part not in names] == [], checks


def test_the_fabrics_checks(tmp_path):
    testbed = network(tmp_path)
    hosts = testbed.farthest_hosts()
    assert not failed(fabric.reachability(testbed))
    with foreign_rule("s4", "udp", "drop"), foreign_rule("s4", "udp6", "drop"):
        assert_fails(fabric.reachability(testbed, patience=0.3), "IPv4", "IPv6", "broadcast")

    with foreign_rule("s3", f"ip,nw_dst={hosts[1].IP()}", "push_vlan:0x8100,set_field:4100->vlan_vid,output:3"):
        assert_fails(fabric.multipath(testbed, *hosts), "TCP flows", "UDP flows")

    @contextmanager
    def for_good(link):
        with testbed.link_down(link), foreign_rule("s4", "udp", "drop"):
            yield

    (lost,) = failed(fabric.link_failure(testbed, hosts, "is never routed around", for_good, 20, 5000)).values()
    assert lost.value < 5000 and lost.reason == "the stream's end did not arrive"

    def wiping_restart():
        ovs_ofctl("del-flows", "s3")
        Testbed.restart_controller(testbed)

    testbed.restart_controller = wiping_restart
    assert_fails(fabric.controller_restart(testbed, *hosts), "traffic lost", "rewrites")


def test_the_checks_under_a_flood(tmp_path):
    testbed = network(tmp_path)
    tenant = Tenant(testbed)
    assert_fails(flood(testbed, tenant, seconds=0.5, overload=0.1), "outsider's flood", "UDP at twice", "Cubic", "p99")

    queues = [qdisc["dev"] for qdisc in json.loads(run("tc", "-json", "qdisc")) if qdisc["kind"] == "htb"]
    run_batch("tc", lines=(f"filter del dev {device} parent 1:" for device in queues))
    broken = failed(flood(testbed, tenant, seconds=1))
    assert_fails(broken.values(), "Cubic", "p99", "URLLC packets lost")
    assert broken["growth of URLLC's p99 delay under the flood"].value > 30


def test_the_checks_of_a_slices_path_and_life(tmp_path):
    testbed = network(tmp_path)
    tenant = Tenant(testbed)
    slice_ = tenant.ask("embb", 0.1)
    assert on_their_paths("", testbed, slice_).passed
    tenant.give_back(slice_)
    assert on_their_paths("", testbed, slice_).value == 0

    def never_installed(kind, share, dry_run=False, **terms):
        return Tenant.ask(tenant, kind, share, dry_run=True, **terms)

    def never_refused_or_ended(kind, share, dry_run=False, **_):
        admitted = Tenant.ask(tenant, kind, share, duration="100s")
        return admitted | {"expires": admitted["expires"] - 99}

    tenant.ask, tenant.give_back = never_installed, lambda *_: None
    assert_fails(slicing.first_packets(testbed, tenant), "first delivered packet", "embedded path")
    tenant.ask = never_refused_or_ended
    assert_fails(slicing.endings(testbed, tenant), "beyond the network's", "dry run", "expiry", "expired slice")


def test_the_checks_of_all_apps_together(tmp_path):
    testbed = network(tmp_path, together.APPS)
    with ExitStack() as running:
        mix = together.Mix(testbed, running)  # With no agent, so that no elephant is steered.
        with mix.losses() as losses:
            for bridge in ("s1", "s2"):
                running.enter_context(foreign_rule(bridge, "ip", "drop"))
        for check in (losses.in_slice("", 20, 5000), losses.at_worst_member("", 20, 5000)):
            assert not check.passed and check.value < 5000
        assert_fails(
            mix.promises("then"), "slice's bandwidth", "multicast", "of their own", "goodput", "shares", "Jain"
        )
