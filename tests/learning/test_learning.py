import math
import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from flowhelm.core.errors import InputError, SetupError
from flowhelm.learning.decisions import KEPT, Decisions
from flowhelm.learning.export import save_model, to_onnx
from flowhelm.learning.intervals import interval
from flowhelm.learning.models import Card, Model
from flowhelm.learning.plots import draw_curves, panels
from flowhelm.learning.policies import Catalogue
from flowhelm.learning.seeding import stream
from flowhelm.learning.sweeps import sweep
from tests.learning.cases import meet

CARD = Card(kind="sorting", features=("a", "b"), scaling="none", command="none", seed=1, data="made up")


@pytest.fixture
def trained(tmp_path):
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh())
    save_model(to_onnx(network, {"features": torch.zeros(1, 2)}, ["scores"]), CARD, tmp_path / "m.onnx")
    return network, tmp_path / "m.onnx"


def test_a_model_file_answers_as_its_network_did(trained):
    network, path = trained
    model, rows = Model(path, "sorting", ["a", "b"]), np.random.default_rng(0).random((5, 2), np.float32)
    assert np.allclose(model(rows)[0], network(torch.from_numpy(rows)).detach(), atol=1e-6)
    assert np.array_equal(model.weights["0.weight"], network[0].weight.detach())
    assert model.card == CARD
    assert os.fsencode(os.path.dirname(torch.__file__)) not in path.read_bytes()  # noqa: PTH120


@pytest.mark.parametrize(
    ("kind", "features", "message"),
    [
        ("sorting", ["b", "a"], "number 1 is 'a', where 'b' is expected"),
        ("sorting", ["a", "b", "c"], "it has 2, where 3 are expected"),
        ("pacing", ["a", "b"], "a model for sorting, not for pacing"),
    ],
)
def test_the_wrong_model_is_refused(trained, kind, features, message):
    with pytest.raises(InputError, match=message):
        Model(trained[1], kind, features)


def test_running_a_model_starts_no_telemetry(tmp_path):
    """onnxruntime's would keep a device ID and its unsent events in the home folder."""
    script = "from controller_apps.rate_control.policies import POLICIES; POLICIES.find('aurora')()"
    script += "; import sys; assert 'onnxruntime' in sys.modules"
    subprocess.run([sys.executable, "-c", script], env={"HOME": tmp_path}, check=True)
    assert list(tmp_path.rglob("*")) == []


def test_a_file_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "m.onnx").write_text("hello")
    with pytest.raises(InputError, match="not an ONNX model"):
        Model(tmp_path / "m.onnx", "sorting", None)


def test_policies_are_found_by_name_model_and_code(tmp_path):
    catalogue = Catalogue("rule", {"least": min, "root": "math:sqrt"}, lambda path: path.name)
    (tmp_path / "mine.py").write_text("def double(x):\n    return 2 * x\n")
    assert [catalogue.find(name) for name in ("Least", "root", "a/m.onnx")] == [min, math.sqrt, "m.onnx"]
    assert catalogue.find("math:floor") is math.floor
    assert catalogue.find(f"{tmp_path}/mine.py:double")(4) == 8
    with pytest.raises(InputError, match="there is no rule 'most': choose from least, root"):
        catalogue.find("most")


def test_broken_code_is_named_by_line_and_loads_once_mended(tmp_path):
    catalogue, file = Catalogue("rule", {}, str), tmp_path / "flawed.py"
    file.write_text("\n1 / 0\n")
    with pytest.raises(InputError, match=r"ZeroDivisionError.*flawed.py, line 2"):
        catalogue.find(f"{file}:rule")
    file.write_text("rule = abs\n")
    assert catalogue.find(f"{file}:rule") is abs


def test_streams_repeat_and_keep_apart():
    keys = [(seed, split, purpose) for seed in (0, 1) for split in ("train", "tune", "test") for purpose in ("", "x")]
    draws = [stream(*key).random() for key in keys]
    assert len(set(draws)) == len(keys)
    assert draws == [stream(*key).random() for key in keys]


def test_a_bad_answer_falls_back_and_is_counted():
    decisions = Decisions()

    def consult(ask):
        return decisions.consult("mine", ask, lambda answer: "negative" if answer < 0 else None, lambda: 0)

    assert [consult(ask) for ask in (lambda: 5, lambda: 1 / 0, lambda: None, lambda: -1)] == [5, 0, 0, 0]
    assert (decisions.fallbacks, decisions.last_failure) == ({"mine": 3}, {"mine": "negative"})
    for number in range(KEPT + 1):
        decisions.record("mine", f"flow {number}", "kept", "small", size=number)
    assert (len(decisions.recent), decisions.made["mine"]) == (KEPT, KEPT + 1)


def test_a_sweep_gives_the_same_in_any_number_of_processes():
    assert sweep(math.sqrt, [9, 4, 1], "roots", jobs=2) == sweep(math.sqrt, [9, 4, 1], "roots", jobs=1) == [3, 2, 1]
    assert sweep(math.sqrt, [], "roots") == []


@pytest.mark.slow
def test_a_short_sweep_stays_in_this_process_and_a_long_one_gets_help(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    with monkeypatch.context() as patch:
        patch.setattr("flowhelm.learning.sweeps._SECONDS_ALONE", 600)
        assert sweep(lambda _: os.getpid(), range(3), "pids") == [os.getpid()] * 3
    assert all(sweep(meet, [tmp_path] * 2, "meetings"))
    assert (tmp_path / str(os.getpid())).exists()


def test_a_failed_case_ends_the_others():
    with pytest.raises(ValueError, match="non-negative"):
        sweep(time.sleep, [3600, -1], "naps", jobs=2)
    with pytest.raises(SetupError, match="a worker process was killed"):
        sweep(os._exit, [1, 1], "exits", jobs=2)


def test_an_interval_is_students():
    assert f"{interval([1, 2, 3, 4, 5]):.3f}" == "3.000 ± 1.963"
    assert f"{interval([0.5]):.0%}" == "50%"


def test_a_plot_is_written_whole_or_not_at_all(tmp_path):
    with panels(tmp_path / "good.svg") as (axes,):
        draw_curves(axes, [1, 10], {r"$\mine$": [interval([1, 2]), interval([3])]}, "load", "profit", log_x=True)
    with pytest.raises(KeyboardInterrupt), panels(tmp_path / "bad.png"):
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["good.svg"]
    assert r"$\mine$" in (tmp_path / "good.svg").read_text()
