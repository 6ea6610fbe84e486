import pytest

from mininet_scripts.campaign import run_campaign
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs


def test_every_kind_of_fault_is_mended(tmp_path):
    (tmp_path / "disk").mkdir()
    faults = set()
    for outcome in run_campaign(load_topology("ba:6"), tmp_path / "disk", rounds=1, seed=0):
        assert outcome.broken == [], (outcome.fault, (tmp_path / "disk/controller.log").read_text()[-3000:])
        faults.add(outcome.fault)
    assert len(faults) == 12
