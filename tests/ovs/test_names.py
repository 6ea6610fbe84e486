"""Names in a testbed of a real network."""

import pytest

from mininet_scripts.testbed import Testbed
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs


def test_switches_and_silent_hosts_have_their_names(tmp_path):
    testbed = Testbed(load_topology("topozoo/Abilene"), tmp_path, 50_000_000)
    hosts = {host["name"]: host["port"] for host in testbed.api.get("/network")["hosts"]}
    assert list(hosts) == [f"h{number}" for number in range(1, 12)]
    assert (hosts["h1"], hosts["h4"]) == ("New York:1", "Seattle:1")
    for name in "New York", "s1":
        assert [tables["switch"] for tables in testbed.api.get("/flows", switch=name)] == ["New York"]
    assert testbed.api.get("/trace", src="h1", dst="h4")["verdict"] == "delivered to h4 on Seattle:1"
    assert testbed.interface(hosts["h4"]) == "s4-eth1"
