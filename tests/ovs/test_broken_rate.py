"""The rate scene's checks fail when the behaviour that they judge is broken."""

import pytest

from controller_apps.rate_control import default, shim
from controller_apps.rate_control.transport.tcp import Throttle
from mininet_scripts.running import SCENE_CAPACITY
from mininet_scripts.scenes import rate
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.bottleneck import Bottleneck
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs


def test_ignored_hints_a_missing_cap_and_the_wrong_control_each_fail(tmp_path):
    testbed = Testbed(load_topology("leafspine:1,2"), tmp_path, SCENE_CAPACITY, apps=rate.APPS)
    bottleneck, decide = Bottleneck(testbed), default.Default.decide
    with bottleneck.probes, bottleneck.delayed():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                default.Default, "decide", lambda policy, interval: decide(policy, interval._replace(share=0))
            )
            alone, (fair, held) = rate.with_hints(testbed, bottleneck)
        assert not held.passed and held.value > held.limit.most
        assert not fair.passed and "hint" in fair.reason
        assert alone.flows[0].within_hint < 0.9

        with bottleneck.lossy(0.01):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(Throttle, "_set", lambda *_: None)
                patch.setattr(default.Default, "decide", lambda *_: default.Pace(500))
                uncapped = rate.under_loss(bottleneck)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(shim, "CONTROLS_BENEATH", ["cubic"])
                on_cubic = rate.under_loss(bottleneck)
    assert not uncapped.passed and "faster than the policy's rate" in uncapped.reason
    assert not on_cubic.passed and on_cubic.value < on_cubic.limit.least
