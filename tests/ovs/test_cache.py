import numpy as np
import pytest

from mininet_scripts.agents import Agents
from mininet_scripts.emulation import ovs_ofctl
from mininet_scripts.scenes import cache as scene
from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.replay import replay
from mininet_scripts.traffic.streams import Stream, unreached
from switch_models.agent.bridges import agent_port_name
from switch_models.cache.requests import make_requests
from tests.programs.support import EXAMPLES
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs

MBIT = 1_000_000


def start_testbed(folder):
    return Testbed(load_topology("leafspine:2,2"), folder, 5 * MBIT, apps=scene.APPS)


@pytest.mark.both_kernels
def test_the_switch_misses_as_the_simulator_does_under_default_and_a_users_policy(tmp_path):
    testbed = start_testbed(tmp_path)
    testbed.configure(elephants={"steer": False})
    bridge = testbed.bridges[testbed.switch_of(testbed.farthest_hosts()[0])]
    for policy in "default", f"{EXAMPLES}/least_used.py:LeastUsed":
        played = scene.play_round(testbed, scene.mixed_flows(scene.SECONDS), policy, scene.TABLE_SIZE)
        assert played.counted == pytest.approx(played.simulated, rel=0.1)
        assert played.evictions > 50
        assert (played.wrong, played.others_changed) == (0, 0)
        # LeastUsed holds on to flows that have ended. In a replay of over 5 s those expire, and leave free entries.
        may_expire = policy != "default" and scene.SECONDS > 5
        assert 0 < played.entries <= scene.TABLE_SIZE if may_expire else played.entries == scene.TABLE_SIZE
    assert "cookie=0x7" in ovs_ofctl("dump-flows", bridge, "table=24")


def test_an_elephant_keeps_its_path_while_it_is_evicted_again_and_again(tmp_path):
    testbed = start_testbed(tmp_path)
    source, destination = testbed.farthest_hosts()
    assert not unreached([(source, destination)])
    churn = make_requests(np.arange(750) // 5, time=np.arange(750) / 500)

    def steered():
        flows = testbed.api.get("/elephants", limit=1000)
        return [(flow["links"], flow["moves"]) for flow in flows if flow["dport"] == stream.port and flow["steered"]]

    with (
        Agents(testbed.controller, "--table-size", 1, "--policy", "default") as agents,
        Stream.at_rate(source, destination, 2 * MBIT) as stream,
    ):
        assert wait_until(steered, 10)
        testbed.wait_until_settled()
        before = steered()
        with Capture() as capture:
            assert replay(churn, source, destination).wrong == 0
        # Each brief flow takes the one entry, and the elephant takes it back.
        assert agents.statistics()[testbed.switch_of(source)]["evictions"] > 200
        assert steered() == before
    ((links, _),) = before
    crossed = {packet.interface for packet in capture.to_port(stream.port)}
    first_ports = source.defaultIntf().link.intf2.name, agent_port_name(testbed.bridges[testbed.switch_of(source)])
    assert crossed == {*first_ports, *(testbed.interface(far) for _, far in links)}
    assert stream.lost == 0
