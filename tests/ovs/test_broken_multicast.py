"""Each family of the multicast scene's checks fails when its behaviour is broken."""

import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import pytest

from mininet_scripts.emulation import ovs_ofctl
from mininet_scripts.scenes import multicast as scene
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.crowd import Crowd
from mininet_scripts.traffic.groups import Receiver
from switch_models.pipeline import Table
from tests.logic.world import ring
from topologies.model import Topology

pytestmark = pytest.mark.ovs

PASSES, PAST_LIMIT, DEAD_END = "passes", "past its limit", "last packets did not reach every member"


@contextmanager
def stray_rules(testbed):
    """Gives a way to override the controller's rules with some that it leaves alone."""
    changed = set()

    def add(switch, actions, table=Table.MEMBERS, match="udp"):
        changed.add(testbed.bridges[switch])
        ovs_ofctl("add-flow", testbed.bridges[switch], f"cookie=1,table={table},priority=999,{match},actions={actions}")

    yield add
    for bridge in changed:
        ovs_ofctl("del-flows", bridge, "cookie=1/-1")


def before(target, method, effect):
    real = getattr(target, method)

    def with_effect(*args, **options):
        effect()
        return real(*args, **options)

    return patch.object(target, method, with_effect)


def assert_outcomes(checks, *expected):
    """Each is PASSES, PAST_LIMIT, or words of the reason why the check fails."""
    checks = list(checks)
    found = [PASSES if check.passed else check.reason or PAST_LIMIT for check in checks]
    lines = "\n".join(check.line("") for check in checks)
    assert all(words in outcome for words, outcome in zip(expected, found, strict=True)), lines


def test_the_checks_fail_when_multicast_is_broken(tmp_path):
    # From s1 to s3 and s4, the shortest paths have four links and the best tree three.
    switches, links = [f"s{n}" for n in range(1, 6)], [(f"s{a}", f"s{b}") for a, b in ring(5)]
    hosts = {"h1": "s1", "h2": "s2", "h3": "s3", "h4": "s4", "h5": "s1"}
    testbed = Testbed(Topology(switches=switches, links=links, hosts=hosts), tmp_path, 20_000_000, apps=scene.APPS)
    h1, h2, h3, h4, h5 = testbed.net.hosts
    cast = scene.Cast(h1, [h3, h4], [h2, h5])
    with patch.object(scene, "_VISITS", 1):
        break_joins_and_leaves(testbed, cast)
    with scene.broadcast(testbed, cast, "239.0.1.1") as (feed, staying):
        break_timer_and_trees(testbed, cast, feed, staying)
        break_recovery(testbed, feed, staying)
    break_many_groups(testbed)


def break_joins_and_leaves(testbed, cast):
    def visit(group):
        return scene.comings_and_goings(testbed, cast, "IGMPv3", group)

    def stall_controller():
        testbed.controller.process.send_signal(signal.SIGSTOP)
        threading.Timer(0.25, testbed.controller.process.send_signal, [signal.SIGCONT]).start()

    with before(Receiver, "join", stall_controller), before(Receiver, "leave", stall_controller):
        assert_outcomes(visit("239.0.0.1"), PASSES, PAST_LIMIT, PAST_LIMIT, PASSES)

    with patch.object(scene, "_VISIT_PATIENCE_SECONDS", 0.7):
        with stray_rules(testbed) as add:
            add("s3", "output:1,output:1")
            add("s2", "drop")
            assert_outcomes(visit("239.0.0.2"), PAST_LIMIT, "got nothing", "got nothing", "did not reach those")
        with stray_rules(testbed) as add, before(Receiver, "leave", lambda: add("s2", "drop", Table.SNOOP, "ip")):
            add("s1", "output:2")  # To h5, which never joins.
            _, _, *leave_and_leak = visit("239.0.0.3")
            assert_outcomes(leave_and_leak, "did not end", PAST_LIMIT)


def break_timer_and_trees(testbed, cast, feed, staying):
    testbed.configure(multicast={"last_member_interval": "100ms", "solver": "spt", "min_saving": 0})
    assert_outcomes(scene.older_host(cast, feed, staying), PAST_LIMIT)
    with patch.object(testbed, "configure"):  # Every solver gives the shortest paths.
        assert_outcomes(scene.replacement(testbed, cast, feed, staying), "stayed on one tree", PAST_LIMIT, PAST_LIMIT)


def break_recovery(testbed, feed, staying):
    with stray_rules(testbed) as add:

        def black_hole():  # So late that the loss is within its limit.
            add("s3", "drop")
            time.sleep(0.1)

        with before(scene, "_wait_for_stream", black_hole):
            assert_outcomes(scene.link_failure(testbed, feed, staying), DEAD_END, DEAD_END)

    def lose_state():
        for file in testbed.folder.glob("state.db*"):
            file.unlink()

    with before(testbed.controller, "start", lose_state):
        assert_outcomes(scene.restart(testbed, feed, staying), "came back without")


def break_many_groups(testbed):
    testbed.configure(multicast={"max_joins_per_port": 2, "max_streams_per_port": 1})
    with ExitStack() as stack:
        checks = scene.many_groups(Crowd(testbed, stack, groups=20, members=2), limit=0.5)
        assert_outcomes(checks, "has not heard of", PAST_LIMIT, PAST_LIMIT)
