import pytest
from hypothesis import given, settings

from controller_apps.slicing import bound
from controller_apps.slicing.bound import hindsight_bound
from controller_apps.slicing.demand import Blueprint, Demand, Part
from controller_apps.slicing.scenarios import Network, Workload
from controller_apps.slicing.setups import Setup
from controller_apps.slicing.substrate import Node
from tests.admission.brute_force import most_profit
from tests.admission.support import figures, workloads


@pytest.mark.slow
@settings(max_examples=30)
@given(workloads(nodes=3, functions=2, requests=3))
def test_no_way_of_admitting_and_embedding_earns_more_than_the_bound(workload):
    best = most_profit(workload)
    assert best <= hindsight_bound(workload) + 1e-6
    assert figures(workload, "default")["profit"] * (workload.end - workload.start) <= best + 1e-6


def test_where_the_relaxation_gives_nothing_away_the_bound_is_the_optimum():
    whole_node = Blueprint([Part("f", 10, ["core"])], [])
    arrivals = [(0, 4, 3), (1, 1, 9), (2, 3, 4), (4, 9, 2), (5, 1, 5), (6, 1, 1)]
    windows = [(time, [Demand("", "embb", whole_node, duration, price=price)]) for time, duration, price in arrivals]
    workload = Workload(Network([Node("s1", "core", 10)], []), windows, 1, 8)
    assert hindsight_bound(workload) == pytest.approx(most_profit(workload)) == 9 + 3 * 4 + 5 + 1


def test_an_overloaded_paper_network_is_bounded_by_what_its_cpu_sells_for():
    """40 URLLC slices fill the edge, and 16 mMTC slices the rest of the core."""
    workload = Setup.of(windows=20).workload(40, 0, "test")
    assert hindsight_bound(workload) / 20 == pytest.approx(40 * 207.5 + 16 * 25)


def test_cutting_a_long_run_into_periods_only_loosens_the_bound(monkeypatch):
    workload = Setup.of("market", windows=60).workload(10, 0, "test")
    whole = hindsight_bound(workload)
    monkeypatch.setattr(bound, "_REQUESTS_A_PERIOD", 200)
    assert whole < hindsight_bound(workload) < 1.1 * whole
