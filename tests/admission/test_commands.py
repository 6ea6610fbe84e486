import json
import subprocess
import sys

import pytest

from controller_apps.slicing.weights import FEATURES, KIND
from flowhelm.core.errors import InputError
from flowhelm.learning.models import Model
from tests.programs import commands
from tests.programs.support import EXAMPLES

OWN = f"--topology {EXAMPLES}/campus.yaml --requests {EXAMPLES}/campus-requests.csv"


def run(line):
    return commands.run("slices", *line.split()).stdout


def simulate(options):
    return [json.loads(line) for line in run(f"simulate --json --jobs 1 {options}").splitlines()]


@pytest.mark.slow
def test_json_has_a_line_for_each_policy_and_a_seed_repeats_it():
    own = f"{EXAMPLES}/short_stays.py:ShortStays"
    first, again, other = (simulate(f"--rate 8 --windows 20 --seed {n} --policy NR --policy {own}") for n in (1, 1, 2))
    assert [line["policy"] for line in first] == ["NR", own]
    assert first[0]["profit"] == again[0]["profit"] != other[0]["profit"]
    assert first[0]["refused"]["price"] == 0 < first[1]["refused"]["price"]
    for line in first:
        assert 0 < line["profit"] < line["bound"] and 0 < line["utilisation"] < 1 and line["embed_ms"] > 0
        assert line["acceptance"] + sum(line["refused"].values()) == pytest.approx(1)
        for figure in ("profit", "utilisation"):
            assert sum(line[kind][figure] for kind in ("embb", "urllc", "mmtc")) == pytest.approx(line[figure])


@pytest.mark.slow
def test_several_seeds_and_rates_give_intervals_and_a_plot(tmp_path):
    options = "--rate 1 --rate 4 --windows 10 --seeds 2 --policy aar --floor mMTC=20%"
    lines = simulate(f"{options} --plot {tmp_path}/load.svg")
    assert [line["rate"] for line in lines] == [1, 4] and lines[0]["margins"]["profit"] > 0
    assert "hindsight bound" in (tmp_path / "load.svg").read_text()
    table = run(f"simulate --jobs 1 {options}")
    assert f"{lines[1]['profit']:,.1f} ± {lines[1]['margins']['profit']:,.1f}" in table and "urllc" in table


def test_a_users_network_and_requests():
    nr, default = simulate(f"{OWN} --policy nr --policy default")
    assert nr["profit"] < default["profit"] < default["bound"]
    assert default["refused"]["delay bound"] > 0 and default["refused"]["price"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "features"), [("sara", 3), ("dsara", 6)])
def test_training_writes_the_same_model_for_a_seed_and_it_runs_as_a_policy(tmp_path, agent, features):
    pytest.importorskip("stable_baselines3")
    model, contents = tmp_path / "mine.onnx", set()
    for _ in range(2):
        run(f"train --agent {agent} {OWN} --window 1min --steps 110 --out {model}")
        contents.add(model.read_bytes())
    assert len(contents) == 1
    command = Model(model, KIND, FEATURES[:features]).card.command
    assert "--topology campus.yaml" in command and "/" not in command
    (line,) = simulate(f"{OWN} --policy {model}")
    assert line["profit"] > 0 and line["fallbacks"] == 0


@pytest.mark.slow
def test_the_controllers_policies_load_neither_torch_nor_numba():
    program = "from tests.admission.test_live import *; import sys; one_link(policy='dsara'); ask(one_link(), 1)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{program}; print(*sys.modules)"], cwd=EXAMPLES.parent, text=True
    )
    assert "onnxruntime" in loaded.split() and {"torch", "numba", "scipy"}.isdisjoint(loaded.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scenario moon", "there is no scenario 'moon'"),
        ("--policy best", "there is no admission policy 'best'"),
        ("--rate 0", "--rate must be"),
        ("--rate nan", "--rate must be"),
        ("--rate 1e9", "over 500,000 requests"),
        ("--rate 1e-9", "no request came"),
        ("--nodes 0", "at least 3 switches"),
        ("--floor video=1", "expected embb, urllc or mmtc"),
        ("--floor mmtc=2", "less than or equal to 1"),
        (f"--requests {EXAMPLES}/campus-requests.csv", "give --topology"),
        (f"{OWN} --seeds 3", "neither --seeds nor --plot"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        simulate(options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "body", "message"),
    [
        ("object_to", "1 / 0", r"ZeroDivisionError.*mine\.py, line 5"),
        ("object_to", "substrate.footprint(None)", r"mine\.py, line 5"),
        ("object_to", "raise SystemExit", r"mine\.py, line 5"),
        ("object_to", "raise errors.RefusedError('no')", r"mine\.py, line 5"),
        ("object_to", "return 7", "it objected with 7"),
        ("prioritise", "1 / 0", r"mine\.py, line 5"),
        ("observe", "1 / 0", r"mine\.py, line 5"),
    ],
)
def test_a_policy_that_fails_gets_no_figures(tmp_path, method, body, message):
    (tmp_path / "mine.py").write_text(
        "from controller_apps.slicing.policy import Policy; from flowhelm.core import errors\n"
        f"class Mine(Policy):\n  uses_windows = learns = True\n  def {method}(self, _, substrate):\n    {body}"
    )
    with pytest.raises(InputError, match=f"mine.py:Mine failed: .*{message}"):
        simulate(f"--windows 5 --policy {tmp_path}/mine.py:Mine")
