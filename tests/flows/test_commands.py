import json
from functools import partial

import numpy as np
import onnx
import pytest

from flowhelm.core.errors import InputError
from switch_models.flows import collected
from switch_models.flows.extraction import read_flows
from switch_models.flows.preclassifier import PRECLASSIFIERS
from tests.flows.making import EPOCH, EXAMPLE, pcap, traffic
from tests.programs import commands
from tests.programs.support import EXAMPLES, command

lines = partial(commands.records, "elephants")


@pytest.mark.slow
def test_a_model_trained_on_collected_flows_predicts_a_capture(tmp_path):
    heads, sizes, _ = read_flows(EXAMPLE)
    collected.append(tmp_path / "flows.csv", heads, sizes)
    model = tmp_path / "mine.onnx"
    tested = lines("train", tmp_path / "flows.csv", "--threshold", 9000, "--out", model)
    assert [row["stage"] for row in tested if row["mcc"] > 0.6] == ["pre", "fine", "both"]
    assert PRECLASSIFIERS.find(str(model)).details.elephant_bytes == 9000

    (tmp_path / "other.pcap").write_bytes(pcap(traffic(12, seed=2)))
    flows = lines("predict", tmp_path / "other.pcap", "--policy", model)
    assert [flow["elephant"] for flow in flows[3:]] == [True, False, False] * 3
    expected = {"src": "10.0.0.2", "sport": 80, "dport": 40001, "proto": 6, "start": EPOCH + 0.5}
    assert flows[1].items() >= expected.items()


@pytest.mark.slow
def test_several_seeds_are_chosen_among_on_flows_that_are_neither_learned_nor_tested(tmp_path):
    options = "train", EXAMPLE, "--threshold=9000", "--method=trees", "--jobs=1", "--out", tmp_path / "m.onnx"
    (tmp_path / "m.pre.onnx").touch()
    with pytest.raises(InputError, match="too few flows for --seeds"):
        lines(*options, "--seeds=2")
    options += ("--seed=2",)
    (alone,), (chosen,) = lines(*options), lines(*options, "--seeds=2")
    assert 0 < chosen["flows"] < alone["flows"]
    assert lines("evaluate", EXAMPLE, "--policy", tmp_path / "m.onnx")[0]["flows"] == alone["flows"]
    assert not (tmp_path / "m.pre.onnx").exists()


def test_the_example_classifier_is_evaluated_beside_a_baseline():
    mine = f"{EXAMPLES / 'service_history.py'}:by_service"
    rows = lines("evaluate", EXAMPLE, "--policy", mine, "--policy", "threshold")
    assert [(row["policy"], row["flows"], row["elephants"]) for row in rows] == [(mine, 90, 30), ("threshold", 90, 30)]
    assert rows[0]["mcc"] > 0.7 > rows[1]["mcc"]


@pytest.mark.slow
def test_a_cut_off_capture_is_predicted_and_another_file_refused(tmp_path):
    (tmp_path / "cut.pcap").write_bytes(pcap(traffic(3))[:-10])
    result = command("flowhelm", "elephants", "predict", tmp_path / "cut.pcap")
    assert result.stdout.count("tcp 10.0.0.") == 3 and "cut off" in result.stderr
    assert "not a capture" in command("flowhelm", "elephants", "predict", __file__, status=2).stderr


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model of the example capture, and how many of its flows were kept for testing."""
    model = tmp_path_factory.mktemp("trained") / "m.onnx"
    (tested,) = lines("train", EXAMPLE, "--threshold=9000", "--method=trees", "--jobs=1", "--out", model)
    return model, tested["flows"]


def evaluated(model, folder, *parts):
    """The number of flows that are tested on, and the notes. Each part is a file's heads and sizes."""
    files = [folder / f"{len(list(folder.iterdir()))}-{number}.csv" for number in range(len(parts))]
    for file, part in zip(files, parts, strict=True):
        collected.append(file, *part)
    result = commands.run("elephants", "evaluate", *files, "--policy", model, "--jobs=1", "--json")
    return json.loads(result.stdout)["flows"], result.stderr


def elsewhere(heads):
    """Other hosts' flows, at the same times."""
    heads = heads.copy()
    heads["key"][:, 1] += 256
    return heads


@pytest.mark.slow
def test_only_the_flows_that_were_learned_are_left_out(trained, tmp_path):
    (model, tested), (heads, sizes, _) = trained, read_flows(EXAMPLE)
    assert evaluated(model, tmp_path, (elsewhere(heads), sizes)) == (90, "")
    assert evaluated(model, tmp_path, (heads[:45], sizes[:45]), (heads[45:], sizes[45:]))[0] == tested
    assert evaluated(model, tmp_path, (np.append(heads, elsewhere(heads)), np.tile(sizes, 2)))[0] == tested + 90


@pytest.mark.slow
def test_a_card_with_no_fingerprints_knows_its_own_file_and_doubts_others_of_that_time(trained, tmp_path):
    (model, tested), (heads, sizes, _) = trained, read_flows(EXAMPLE)
    graph = onnx.load(model)
    card = json.loads(graph.metadata_props[0].value)
    card["details"].pop("fingerprints", None)
    graph.metadata_props[0].value = json.dumps(card)
    onnx.save(graph, old := tmp_path / "old.onnx")
    other = elsewhere(heads)
    other["start"] += 1000
    flows, notes = evaluated(old, tmp_path, (heads, sizes), (other, sizes))
    assert flows == tested + 90 and notes.count("train it again") == 1
