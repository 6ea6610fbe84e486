import csv
import gzip
import re

import numpy as np
import pytest

from controller_apps.elephants.datasets import split
from controller_apps.elephants.evaluate import evaluate_ready
from controller_apps.elephants.fingerprints import has_learned
from controller_apps.elephants.policies import CLASSIFIERS
from switch_models.flows.captures import read_packets
from switch_models.flows.extraction import read_flows
from switch_models.flows.records import flow_keys

pytestmark = pytest.mark.slow


@pytest.fixture
def captures(shared_data):
    return shared_data / "captures"


def test_uni1_gives_the_reference_flows(captures):
    with gzip.open(captures / "uni1/reference_flows.csv.gz", "rt") as file:
        reference = list(csv.reader(file))[1:]

    def described(packets):
        heads, sizes, _ = read_flows(captures / "uni1/univ1_pt8_dev.pcap.gz", packets)
        forward = heads["forward"][:, :packets]
        numbers = np.column_stack([sizes, forward["size"], np.diff(forward["at"])]).tolist()
        flows = zip(heads["start"].tolist(), flow_keys(heads), numbers, strict=True)
        return sorted([f"{at / 1e9:.6f}", *map(str, [*key, *rest])] for at, key, rest in flows if ":" not in key.src)

    assert described(1) == sorted([row[0], *row[2:7], *row[8:10]] for row in reference)
    assert described(5) == sorted([row[0], *row[2:7], *row[8:]] for row in reference if int(row[7]) >= 5)


def test_every_other_capture_gives_its_published_counts(captures):
    rows = re.findall(
        r"^\| (\S+\.pcap\S*) .* (\d+) \| (\d+) \| (\d+) \| (\d+) \|$", (captures / "SOURCES.md").read_text(), re.M
    )
    expected = {name: list(map(int, counts)) for name, *counts in rows if name != "ppp.pcap"}
    found = {}
    for name in expected:
        (path,) = captures.glob(f"*/{name}")
        sizes = read_flows(path).sizes
        packets = sum(map(len, read_packets(path)))
        found[name] = [packets, len(read_flows(path, 1).sizes), len(sizes), int((sizes > 10_000).sum())]
    assert len(found) > 30 and found == expected


def test_the_shipped_default_beats_the_baselines_on_flows_that_it_never_saw(captures):
    results = evaluate_ready([captures / "uni1/univ1_pt8_dev.pcap.gz"], ["default", "trees", "threshold"], None)
    default, trees, threshold = (result.metrics for result in results if result.stage == "both")
    assert default["mcc"].mean > trees["mcc"].mean > threshold["mcc"].mean > 0.6
    assert default["recall"].mean > 0.89


@pytest.mark.parametrize("name", ["default", "resam", "trees"])
def test_a_shipped_model_knows_the_flows_that_it_learned_from(captures, name):
    heads = read_flows(captures / "uni1/univ1_pt8_dev.pcap.gz").heads
    model, learned = CLASSIFIERS.find(name), split(heads, "random", 0)[0]
    assert np.array_equal(has_learned(model, heads), learned)
    assert np.array_equal(has_learned(model, heads[100:900]), learned[100:900])
