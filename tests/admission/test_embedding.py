import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller_apps.slicing import compiling, kernel
from controller_apps.slicing.arrays import Traffic
from controller_apps.slicing.compiling import Kernel, run_kernel
from controller_apps.slicing.demand import Blueprint, Demand, Part
from controller_apps.slicing.embedding import METHODS, embed
from controller_apps.slicing.policies import POLICIES
from controller_apps.slicing.setups import Setup
from controller_apps.slicing.simulate import Simulation
from controller_apps.slicing.substrate import Node, Span, Substrate
from flowhelm.core.errors import RefusedError
from tests.admission.brute_force import all_placements
from tests.admission.support import MBIT, admission, demands, networks, validate, workloads


def play_and_validate(workload, deciding):
    simulation, running, count = Simulation(workload, deciding), [], 0
    for time, batch in workload.windows:
        simulation.expire(time)
        admitted = simulation.decide(time, batch)
        running = [slice_ for slice_ in running if slice_[0] > time]
        running += [(time + demand.duration, demand, placement) for demand, placement in admitted]
        validate(workload.network, [slice_[1:] for slice_ in running])
        count += len(admitted)
    simulation.expire(np.inf)
    graph = simulation.substrate.graph
    assert (graph.free_cpu == graph.cpu).all() and (graph.free == graph.capacity).all(), "something leaked"
    assert not deciding.decisions.fallbacks
    return count


@settings(max_examples=20)
@given(workloads(), st.sampled_from([0, 0.5]))
def test_no_policy_oversubscribes_or_puts_a_backup_beside_its_primary(workload, floor):
    for policy in POLICIES.built_in:
        play_and_validate(workload, admission(policy, mmtc=floor))


@pytest.mark.parametrize("policy", ["nr", "dsara", "default"])
@pytest.mark.parametrize(("scenario", "rate"), [("market", 30), ("waxman", 0.3)])
def test_nor_does_one_in_an_overloaded_scenario(policy, scenario, rate):
    workload = Setup.of(scenario, nodes=20, windows=30).workload(rate, 0, "test")
    workload = workload._replace(windows=workload.windows[: 20 if scenario == "market" else 80])
    assert 5 < play_and_validate(workload, admission(policy)) < sum(len(batch) for _, batch in workload.windows)


@pytest.mark.slow
@settings(max_examples=80)
@given(st.data())
def test_on_an_idle_network_the_default_admits_just_what_is_feasible(data):
    network = data.draw(networks(4))
    demand = data.draw(demands(len(network.nodes), 3))
    try:
        validate(network, [(demand, admission("default").decide(demand, Substrate(*network), 0))])
    except RefusedError as refusal:
        assert not next(all_placements(network, demand), None), refusal
        assert str(refusal).startswith(("no capacity: ", "delay bound: ", "no path: "))


@settings(max_examples=40)
@given(st.data(), st.sampled_from(list(METHODS.values())))
def test_the_kernel_gives_the_same_compiled_and_as_python(data, method):
    """Only Python checks an index."""
    network = data.draw(networks())
    demand = data.draw(demands(len(network.nodes)))
    preferred = np.full((len(demand.blueprint.parts), 1), data.draw(st.integers(-1, 1)))
    arguments = Substrate(*network).graph, demand.blueprint.shape, demand.traffic, preferred, method
    run_kernel.compile()
    np.testing.assert_equal(tuple(run_kernel(*arguments)), tuple(kernel.embed(*arguments)))


@pytest.mark.slow
def test_a_busy_kernel_has_itself_compiled_and_goes_on_answering(monkeypatch):
    started = []
    monkeypatch.setattr(compiling, "_INTERPRETED_SECONDS", 0)
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread))
    busy, demand = Kernel(), Demand("", "embb", Blueprint([Part("f", 1, ["core"])], []), 1)
    arguments = line(1).graph, demand.blueprint.shape, demand.traffic, np.empty((1, 0), np.int64), kernel.COMPACT
    assert [busy(*arguments).verdict for _ in range(2)] == [kernel.PLACED] * 2
    assert len(started) == 1 and not busy.is_compiled
    started[0].run()
    assert busy.is_compiled and busy(*arguments).verdict == kernel.PLACED


def test_a_large_search_waits_for_the_compiler_but_its_request_does_not(monkeypatch):
    started = []
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread))
    shape = Blueprint([Part(name, 5, ["core"]) for name in "ab"], [("a", "b", MBIT)]).shape
    arguments = line(5, 0, 90, 0, 50, 20, *[0] * 1000).graph, shape, Traffic(), np.empty((2, 0), np.int64)
    assert Kernel()(*arguments, kernel.COMPACT).nodes.tolist() == [2, 4] and len(started) == 1


def line(*cpus):
    nodes = [Node(f"s{n}", "core", cpu) for n, cpu in enumerate(cpus)]
    return Substrate(nodes, [Span(f"l{n}", (n, n + 1), 10 * MBIT) for n in range(len(cpus) - 1)])


def test_each_method_places_in_its_own_way():
    pair = Demand("", "embb", Blueprint([Part(name, 5, ["core"]) for name in "ab"], [("a", "b", MBIT)]), 1)
    substrate = line(5, 0, 90, 0, 50, 20)
    assert embed(pair, substrate, "first").nodes.tolist() == [0, 2]
    assert embed(pair, substrate, "ranked").nodes.tolist() == [2, 4]
    assert sorted(embed(pair, substrate, "compact").nodes) == [4, 5]


def test_a_small_function_leaves_room_for_a_large_one():
    demand = Demand("", "embb", Blueprint([Part("large", 15, ["core"]), Part("small", 5, ["core"])], []), 1)
    assert sorted(embed(demand, line(15, 15, 10), "compact").nodes)[1] == 2
