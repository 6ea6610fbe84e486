import gzip

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from controller_apps.elephants import boosting, datasets, resam
from controller_apps.elephants.evaluate import evaluate_methods, evaluate_ready
from controller_apps.elephants.metrics import best_cut, measure
from controller_apps.elephants.policies import CLASSIFIERS, MODELS, Cascade
from controller_apps.elephants.recipes import METHODS, Recipe
from controller_apps.elephants.reports import plot_results
from controller_apps.elephants.train import train
from flowhelm.core.errors import InputError
from flowhelm.learning.export import save_model
from switch_models.flows import collected, preclassifier
from switch_models.flows.classifiers import find_fault
from switch_models.flows.extraction import extract, read_flows
from switch_models.flows.records import CUT, HEAD
from switch_models.flows.tracker import FlowTracker
from tests.flows.making import EXAMPLE, frame, packets_of

SHIPPED = [Cascade.find(name) for name in METHODS]


@pytest.fixture(scope="module")
def data():
    return datasets.load([EXAMPLE], 5)


def heads_of(frames):
    return extract([packets_of(frames)], FlowTracker()).heads


@pytest.mark.parametrize("cascade", SHIPPED, ids=list(METHODS))
def test_shipped_classifiers_know_an_offloaded_transfer_from_a_closed_exchange(cascade):
    exchange = [frame(step / 100, flags=flags) for step, flags in enumerate([0x02, 0x10, 0x10, 0x11, 0x10])]
    scores = cascade(heads_of([*exchange, *[frame(sport=2, payload=64_000)] * 5]))
    assert (scores >= CUT).tolist() == [False, True]


@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(st.binary(min_size=HEAD.itemsize, max_size=HEAD.itemsize))
def test_any_bytes_in_a_report_get_a_valid_score(content):
    for cascade in SHIPPED:
        for stage in (cascade.pre, cascade.fine):
            assert find_fault(stage(np.frombuffer(content, HEAD)), 1) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": ("size_1", "colour")}, "no feature 'colour'"),
        ({"features": ("size_1", "size_2")}, "does not take the 2 features"),
        ({"kind": preclassifier.KIND}, "a model for pre-classifying flows"),
        ({"details": {"packets": 9}}, "packets"),
    ],
)
def test_a_model_with_the_wrong_features_is_refused(tmp_path, change, message):
    card = CLASSIFIERS.find("trees").card.model_copy(update=change)
    save_model(onnx.load(MODELS / "trees.onnx"), card, tmp_path / "wrong.onnx")
    with pytest.raises(InputError, match=message):
        CLASSIFIERS.find(str(tmp_path / "wrong.onnx"))


@pytest.mark.parametrize("answer", [lambda heads: [1] * len(heads), lambda heads: heads["start"], lambda heads: 1 / 0])
def test_a_faulty_classifier_is_named(data, answer):
    with pytest.raises(InputError, match="the classifier mine failed"):
        Cascade("mine", SHIPPED[0].pre, SHIPPED[0].fine)._replace(pre=answer)(data.flows.heads)


def test_the_metrics_are_scikit_learns():
    chance = np.random.default_rng(0)
    truth = chance.random(300) < 0.3
    scores = (0.3 * truth + 0.7 * chance.random(300)).round(1)
    names = "precision_score", "recall_score", "accuracy_score", "f1_score", "matthews_corrcoef"
    *first, mcc = (getattr(reference, name)(truth, scores >= CUT) for name in names)
    assert list(measure(scores, truth, CUT)) == pytest.approx([*first, (scores[~truth] >= CUT).mean(), mcc])
    assert measure(scores, truth, best_cut(scores, truth, 0.95)).recall >= 0.95
    assert measure(scores, truth, best_cut(scores, truth)).mcc == measure(scores, truth, np.unique(scores)).mcc.max()


@pytest.mark.parametrize("how", ["random", "time"])
def test_a_split_keeps_each_connection_on_one_side(how):
    ends = [({"sport": port, "src": "10.0.0.1"}, {"sport": 80, "src": "10.0.0.2"}) for port in range(1000, 1200)]
    frames = [
        frame(number + later, **one, dst=other["src"], dport=other["sport"])
        for number, pair in enumerate(ends)
        for later, (one, other) in ((0, pair), (10, pair[::-1]), (20, pair))
    ]
    heads = heads_of(sorted(frames * 5))
    ports = np.maximum(heads["key"][:, 4] & 0xFFFF, heads["key"][:, 4] >> 16 & 0xFFFF)
    learned, tested = datasets.split(heads, how, 3)
    assert not set(ports[learned]) & set(ports[tested])
    assert learned.mean() > 0.6 and tested.mean() > 0.1
    assert (heads["start"][learned].max() <= heads["start"][tested].min()) == (how == "time")


def test_the_losses_are_the_papers():
    logits, elephant, mouse = torch.tensor([[1.0, -1.0]]), torch.tensor([1]), torch.tensor([0])
    wrong, right = np.log1p(np.exp([2, -2]))
    assert resam.cost_sensitive_loss(logits, elephant) == pytest.approx(5.5 * wrong)
    assert resam.cost_sensitive_loss(-logits, mouse) == pytest.approx(wrong)
    assert resam.cost_sensitive_loss(-logits, elephant) == pytest.approx(right)
    assert resam.additive_margin_loss(30 * torch.tensor([[0.5, 0.75]]), elephant) == pytest.approx(np.log(2))


@pytest.mark.slow
def test_exported_trees_score_as_scikit_learns_do(data, tmp_path):
    heads, sizes, _ = data.flows
    noisy = np.where(np.random.default_rng(0).random(len(sizes)) < 0.2, 50_000, sizes)
    train(data._replace(flows=data.flows._replace(sizes=noisy)), sizes > 0, Recipe(), tmp_path / "model.onnx")
    matrix = boosting.columns(heads, boosting.RICH)
    members, cut = boosting.fit_ensemble(
        matrix, boosting.RICH, noisy > 10_000, datasets.lots(heads, 0, "folds"), Recipe()
    )
    expected = 1 / (1 + np.exp(cut - boosting.log_odds(members, matrix)))
    assert CLASSIFIERS.find(str(tmp_path / "model.onnx"))(heads) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_methods_learn_what_bytes_cannot_tell_and_are_plotted(monkeypatch, tmp_path):
    monkeypatch.setattr(resam, "_FOREST_TREES", 10)
    recipes = [Recipe("resam", packets=3, epochs=12), *(Recipe("trees", packets=count) for count in (3, 5))]
    results = evaluate_methods([EXAMPLE], [*recipes, Recipe("threshold")], "time", jobs=1, scheduler=None)
    mcc = {result[:3]: result.metrics["mcc"].mean for result in results}
    assert mcc["resam", 3, "fine"] == mcc["trees", 3, "both"] == 1
    assert mcc["threshold", 5, "both"] == 0
    plot_results(results, tmp_path / "plot.svg")
    assert "packets seen" in (tmp_path / "plot.svg").read_text()


def test_a_model_is_not_tested_on_what_it_learned_from(data, tmp_path):
    learned, tested = datasets.split(data.flows.heads, "random", 4)
    train(data, learned, Recipe("trees", seed=4), tmp_path / "model.onnx")
    results = evaluate_ready([EXAMPLE], [str(tmp_path / "model.onnx"), "threshold"], None)
    assert [len(result.trials[0].scores) for result in results] == [tested.sum()] * 2


def test_a_model_for_three_packets_ignores_the_others(data, tmp_path):
    train(datasets.load([EXAMPLE], 3), data.flows.sizes > 0, Recipe("trees", packets=3), tmp_path / "model.onnx")
    classifier, changed = CLASSIFIERS.find(str(tmp_path / "model.onnx")), data.flows.heads.copy()
    changed["forward"]["size"][:, 3:] = 60_000
    assert np.array_equal(classifier(changed), classifier(data.flows.heads))


def test_too_few_elephants_are_refused(data, tmp_path):
    with pytest.raises(InputError, match="0 connections have one over 1,000,000 bytes"):
        train(data, data.flows.sizes > 0, Recipe(elephant_bytes=10**6), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["flows.csv", "flows.csv.gz"])
def test_collected_flows_come_back_whole(tmp_path, name):
    heads, sizes, _ = read_flows(EXAMPLE)
    heads[0] = heads_of([frame(src="2001:db8::1", dst="fe80::ffff:0:0:2", seq=2**32 - 1)] * 5)[0]
    heads["start"] += 123
    for part in np.array_split(np.arange(len(heads)), 3):
        collected.append(tmp_path / name, heads[part], sizes[part])
    flows = datasets.load([tmp_path / name], 5).flows
    assert (flows.heads.tobytes(), flows.sizes.tolist()) == (heads.tobytes(), sizes.tolist())


def test_collected_flows_survive_joining_and_a_cut_but_not_a_bad_cell(data, tmp_path):
    collected.append(path := tmp_path / "flows.csv", data.flows.heads[:3], data.flows.sizes[:3])
    text, warnings = path.read_text(), []
    path.write_bytes(gzip.compress((text + text)[:-50].encode())[:-8])
    assert len(collected.read(path, warnings.append).heads) == 5
    assert "line 8 is cut off" in warnings[0]
    path.write_text(text.replace(",8080,", ",80800,"))
    with pytest.raises(InputError, match=r"line 2: sport cannot be '80800'"):
        collected.read(path)
