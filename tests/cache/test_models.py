from dataclasses import replace

import numpy as np
import onnx
import pytest

from flowhelm.core.errors import InputError
from flowhelm.learning.models import Model
from switch_models.cache.compiling import kernel
from switch_models.cache.learned.lanes import LANES, load, store
from switch_models.cache.learned.model import load_forecast, shipped_model
from switch_models.cache.learned.network import descend, forward, new_network, sigmoid
from switch_models.cache.learned.spans import EDGES, span_of
from switch_models.cache.paper.explain import Step, climb
from switch_models.cache.paper.state import ACCESS_WIDTH, FEATURES, INPUTS, LINE_WIDTH
from switch_models.cache.policies import MODEL_KIND, POLICIES, SHIPPED_AGENT
from switch_models.cache.requests import Access
from switch_models.cache.simulate import gap_closed, plan, play, simulate
from switch_models.cache.traces import read_trace
from switch_models.cache.workloads import make_up
from tests.cache.support import misses, run_of


@kernel
def run_network(network, inputs, step, outputs):
    logits = forward(network, load(inputs))
    store(outputs[0], logits)
    store(outputs[1], sigmoid(logits))
    descend(network, load(step))


def gradient(forecast, inputs, step):
    """Of `step @ logits` by each weight, by the chain rule."""
    values, given, found = (inputs - forecast.scaling[0]) * forecast.scaling[1], [], []
    for layer in forecast.layers:
        given.append(np.append(values, 1))
        values = (given[-1] @ layer).clip(0)
    for layer, values in zip(forecast.layers[::-1], given[::-1], strict=True):
        found.insert(0, np.outer(values, step))
        step = (layer @ step * (values > 0))[:LANES]
    return np.array(found)


@pytest.mark.parametrize("of_packets", [True, False])
def test_the_compiled_network_agrees_with_onnxruntime_and_follows_the_gradient(of_packets):
    model, rng = shipped_model(of_packets), np.random.default_rng(0)
    forecast = load_forecast(model)
    for inputs in rng.uniform(0, 6, (20, LANES)).astype(np.float32):
        network = new_network(forecast.layers, forecast.scaling)
        step, outputs = rng.normal(0, 0.1, LANES).astype(np.float32), np.zeros((2, LANES), np.float32)
        run_network(network, inputs, step, outputs)
        (expected,) = model(inputs[None])[0]
        assert outputs[0] == pytest.approx(expected, abs=1e-3)
        assert outputs[1] == pytest.approx(1 / (1 + np.exp(-expected.clip(-30))), abs=2e-3)
        assert np.allclose(network.layers - forecast.layers, gradient(forecast, inputs, step), atol=1e-3)


def test_each_age_is_in_the_span_between_its_edges():
    assert [span_of(edge) for edge in EDGES] == list(range(len(EDGES)))
    assert [span_of(edge - 0.01) for edge in EDGES[1:]] == list(range(len(EDGES) - 1))


def drifting_keys(length):
    """LRU is the best that can be done: each key is one of the latest few."""
    return np.arange(length) // 4 + np.random.default_rng(0).integers(60, size=length)


def test_default_gives_way_to_lru_when_its_model_is_wrong_and_takes_over_again():
    good = load_forecast(shipped_model(of_packets=False))
    layers = np.zeros_like(good.layers)
    layers[-1, LANES] = np.linspace(-3000, 3000, LANES)  # The longer a key has waited, the surer it is to come.
    wrong, keys = replace(good, layers=layers), drifting_keys(40_000)
    result = simulate(run_of(keys, 64), wrong)
    assert result.misses <= 1.02 * misses("lru", keys, 64)
    assert result.fallbacks > 0.9 * result.evictions

    # On a loop that belief is right.
    longer = np.concatenate([keys, np.tile(np.arange(80) + 10**6, 500)])
    assert misses(wrong, longer, 64) < 0.8 * misses("lru", longer, 64)


def test_default_learns_as_it_runs():
    shipped = load_forecast(shipped_model(of_packets=False))
    layers = np.random.default_rng(0).normal(0, 0.1, shipped.layers.shape).astype(np.float32)
    rng = np.random.default_rng(1)
    keys = np.where(rng.random(60_000) < 0.5, rng.integers(90, size=60_000), 1000 + np.arange(60_000))
    lru, belady = misses("lru", keys, 100), misses("belady", keys, 100)
    assert gap_closed(misses(replace(shipped, layers=layers), keys, 100), lru, belady) > 0.8


def test_default_is_safe_and_beats_s3fifo_on_made_up_traces_that_it_was_not_trained_on():
    totals = np.zeros(3)
    for seed in range(12):
        size = 20 * (seed + 1)
        keys = make_up(np.random.default_rng(seed), 20_000, size)
        lru, s3fifo, default = counts = [misses(policy, keys, size) for policy in ("lru", "s3fifo", "default")]
        assert default <= 1.02 * lru
        totals += counts
    lru, s3fifo, default = totals
    assert default < min(lru, s3fifo)


@pytest.mark.slow
@pytest.mark.parametrize(("is_polled", "target"), [(False, 0.5), (True, 0.3)])
def test_default_closes_the_gap_on_the_second_half_of_uni1(shared_data, is_polled, target):
    trace = read_trace(shared_data / "caches/flows/uni1_flowkeys.csv.xz")
    (run,) = plan(trace, [234], is_polled=is_polled, warm_up=len(trace.requests) // 2)
    assert gap_closed(*(simulate(run, policy).misses for policy in ("default", "lru", "belady"))) >= target


def test_the_papers_agent_describes_its_set_and_evicts_as_onnxruntime_would():
    keys = [*range(16), 3, 3, 99]
    accesses = [*[Access.LOAD] * 16, Access.STORE, Access.PREFETCH, Access.WRITEBACK]
    table, (outcomes,) = play(run_of(keys, 16, access=accesses, offset=5), "agent")
    (state,) = table.policy.replay.states
    (values,) = Model(SHIPPED_AGENT, MODEL_KIND, INPUTS)(state[None])[0]
    assert table.policy.network.values == pytest.approx(values, abs=1e-4)
    assert outcomes["victim"][-1] == values.argmax()

    def scaled(*counts):
        return np.log2(1 + np.array(counts)) / 8

    offset, never = [1, 0, 1, 0, 0, 0], 4096
    assert len(state) == 334
    assert state[:ACCESS_WIDTH] == pytest.approx([*offset, *scaled(never), 0, 0, 0, 1, 0, *scaled(19, 3)])
    line = [*offset, 1, *scaled(1, 15, 1), 0, 0, 1, 0, *scaled(1, 1, 1, 0, 2), 1]
    assert state[ACCESS_WIDTH + 3 * LINE_WIDTH :][:LINE_WIDTH] == pytest.approx(line)


def test_the_papers_reward_comes_from_belady():
    from switch_models.cache.paper.train import reward

    lines = np.array([[10, 20, 30]] * 3)
    assert reward(lines[0], lines, inserted=np.array([15, 15, 15])).tolist() == [-1, 0, 1]


def test_hill_climbing_adds_the_best_feature_until_none_helps():
    savings = {FEATURES[4]: 30, FEATURES[9]: 50}

    def misses_with(chosen):
        return 100 - sum(savings.get(feature, 0) for feature in chosen)

    assert climb(misses_with, most=5) == [Step(FEATURES[9], 50), Step(FEATURES[4], 20)]


def test_a_model_whose_graph_is_more_than_its_weights_is_refused(tmp_path):
    graph = onnx.load(shipped_model(of_packets=True).path)
    next(node for node in graph.graph.node if node.op_type == "Relu").op_type = "Tanh"
    onnx.save(graph, tmp_path / "tanh.onnx")
    with pytest.raises(InputError, match="ReLU"):
        POLICIES.find(str(tmp_path / "tanh.onnx"))
