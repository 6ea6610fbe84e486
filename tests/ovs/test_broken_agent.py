"""The checks of the `cache` and `elephants` scenes fail when what they stand for is broken."""

import pytest

from mininet_scripts.agents import Agents
from mininet_scripts.emulation import ovs_ofctl
from mininet_scripts.scenes import cache, elephants
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.contest import Contest, compare
from switch_models.pipeline import Table
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs


def start_testbed(folder, topology="leafspine:1,2"):
    return Testbed(load_topology(topology), folder, elephants.CAPACITY, apps=elephants.APPS)


def assert_failed(checks, *titles):
    failed = [check.check for check in checks if not check.passed]
    assert all(any(title in check for check in failed) for title in titles), [check.line("") for check in checks]


def test_a_default_that_is_plain_lru(tmp_path):
    testbed = start_testbed(tmp_path)
    packets = cache.mixed_flows(2)
    rounds = {name: cache.play_round(testbed, packets, "lru", cache.TABLE_SIZE) for name in ("lru", "default")}
    checks = [*cache.check_rounds(rounds)]
    assert_failed(checks, "capacity misses")
    assert sum(not check.passed for check in checks) == 1


def test_a_table_that_outgrows_its_size_on_a_switch_that_drops_flows(tmp_path):
    testbed = start_testbed(tmp_path)
    last_switch = testbed.bridges[testbed.switch_of(testbed.farthest_hosts()[1])]
    ovs_ofctl("add-flow", last_switch, "priority=1000,cookie=7,udp,tp_src=1030,actions=drop")
    played = cache.play_round(testbed, cache.mixed_flows(1), "lru", cache.TABLE_SIZE + 1)
    checks = [*cache.check_rounds({"lru": played, "default": played})]
    assert_failed(checks, "lost or misrouted", "entries in the switch's table")
    assert played.wrong and played.evictions


def test_classifiers_that_always_give_one_answer_and_flows_that_no_agent_sees(tmp_path):
    (tmp_path / "stubborn.py").write_text(
        "import numpy as np\n"
        "def mouse(heads): return np.zeros(len(heads))\n"
        "def elephant(heads): return np.ones(len(heads))\n"
    )
    testbed = start_testbed(tmp_path)
    with Agents(testbed.controller, "--model", "all", "--policy", "lru") as agents:
        for answer, mistaken in ("mouse", "elephants"), ("elephant", "mice"):
            testbed.configure(elephants={"classifier": f"{tmp_path}/stubborn.py:{answer}"})
            checks = [*elephants.check_verdicts(testbed, agents, elephants.send_mixed_flows(testbed, 1))]
            assert_failed(checks, f"{mistaken} that were taken for such")

        # One flow in 64 is kept from the rule that copies.
        rule = f"table={Table.AGENT:d},priority=200,cookie=7,udp,tp_src=0/63,actions=drop"
        ovs_ofctl("add-flow", testbed.bridges[testbed.switch_of(testbed.net.hosts[0])], rule)
        assert_failed([*elephants.check_new_flows(testbed, agents, seconds=0.1)], "flows left unclassified")


def test_no_steering(tmp_path):
    """With no agent, no flow is reported. The hash makes eight flows collide on four spines."""
    testbed = start_testbed(tmp_path, "leafspine:4,2,4")
    checks = [*elephants.check_steering(compare(testbed, Contest(1, 1, seconds=1, warm_up=0.5, mice_a_second=20)))]
    assert_failed(checks, "a rule of their own", "collision-free", "the fabric's hashing", "mice", "moved")
