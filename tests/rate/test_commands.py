import json
import random
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

from controller_apps.rate_control import default, evolution, policies, train
from controller_apps.rate_control.trials import HIDDEN, infer
from flowhelm.core.errors import InputError
from flowhelm.learning.export import save_network
from flowhelm.learning.training import Attempt
from mininet_scripts.system import wait_until
from tests.programs import commands
from tests.programs.support import BIN, EXAMPLES, free_port

run, rows_of = partial(commands.run, "rate"), partial(commands.records, "rate")


@pytest.mark.slow
def test_simulate_compares_policies_on_a_trace_and_plots_them(tmp_path):
    own = f"{EXAMPLES}/keep_queue.py:KeepQueue"
    names, link = ["default", "Cubic", own], ["--trace", EXAMPLES / "radio.trace", "--rtt", "40ms"]
    rows = rows_of("simulate", *link, "--plot", tmp_path / "p.svg", *(f"--policy={name}" for name in names))
    assert [row["policy"] for row in rows] == names
    assert all(set(row) == {"policy", "utilisation", "p95_queue_ms", "loss"} for row in rows)
    assert rows[0]["p95_queue_ms"] < rows[1]["p95_queue_ms"] / 2 and rows[1]["utilisation"] > 0.9
    assert "capacity" in (tmp_path / "p.svg").read_text()
    assert rows_of("simulate", "--policy", own, "--duration", "10s")[0]["utilisation"] > 0.8


def test_each_of_several_traces_gets_its_rows(tmp_path):
    (tmp_path / "steady").write_text("1\n2\n")
    traces = [str(EXAMPLES / "radio.trace"), str(tmp_path / "steady")]
    options = "simulate", "--policy=cubic", "--duration=2s"
    both = rows_of(*options, *(f"--trace={trace}" for trace in traces))
    assert both == [rows_of(*options, "--trace", trace)[0] | {"trace": trace} for trace in traces]


def test_aurora_follows_the_papers_switching_link():
    (row,) = rows_of("simulate", "--capacity", "20Mbit,40Mbit", "--duration", "20s", "--policy", "aurora")
    assert row["utilisation"] > 0.85


def test_sweeps_cover_each_property():
    rows = rows_of("evaluate", "sweeps", "--policy", "cubic", "--duration", "5s", "--seeds", 2, "--jobs", 1)
    losses = [row["utilisation"] for row in rows if row["sweep"] == "loss"]
    assert {row["sweep"] for row in rows} == {"bandwidth", "latency", "queue", "loss"} and losses[0] > 5 * losses[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("simulate --rtt 40", "--rtt: '40' is not a time"),
        ("simulate --rtt 0ms", "--rtt must be from"),
        ("simulate --loss 5", "--loss: '5' is not a share"),
        ("simulate --capacity 0", "--capacity must be from"),
        ("simulate --capacity 100Gbit --rtt 5s", "more than the limit"),
        ("simulate --capacity 10Gbit --duration 1d", "shorten --duration"),
        ("simulate --flows 3 --duration 3s", "would start after the end"),
        ("simulate --policy bbr", "runs only live"),
        ("simulate --policy reno", "there is no rate policy 'reno'"),
        ("simulate --policy builtins:object", "the policy builtins:object failed"),
        ("send 127.0.0.1", "is not HOST:PORT"),
        ("send 127.0.0.1:PORT no-such-file", "No such file"),
        ("send 127.0.0.1:PORT --udp --policy cubic", "cannot run over UDP"),
        ("send 127.0.0.1:PORT --udp --raw", "--raw is for TCP"),
        ("receive 70000", "is not PORT or HOST:PORT"),
        ("receive 127.0.0.1:PORT no/such/folder", "cannot write"),
        ("proxy PORT 127.0.0.1:PORT", "to itself"),
    ],
)
def test_bad_input_names_its_cause(arguments, message, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(InputError, match=message):
        run(*arguments.replace("PORT", str(free_port())).split())


@pytest.mark.slow
@pytest.mark.parametrize("transport", [[], ["--udp"]])
def test_send_and_receive_move_a_file_and_load_nothing_heavy(tmp_path, transport):
    data, address = random.Random(0).randbytes(2_000_000), f"127.0.0.1:{free_port()}"
    (tmp_path / "in").write_bytes(data)
    with subprocess.Popen([BIN / "flowhelm", "rate", "receive", address, tmp_path / "out", *transport]) as receiver:
        sender = [sys.executable, "-X", "importtime", "-m", "flowhelm.cli", "rate", "send", address, tmp_path / "in"]
        try:
            result = subprocess.run([*sender, "--json", *transport], capture_output=True, text=True, timeout=60)
            assert result.returncode == receiver.wait(20) == 0
        finally:
            receiver.kill()
    assert (tmp_path / "out").read_bytes() == data and json.loads(result.stdout)["bytes"] == len(data)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in loaded and not loaded & {"torch", "numba", "os_ken", "controller_apps.fabric"}


@pytest.mark.slow
def test_udp_goes_on_when_its_policy_hangs(tmp_path):
    (tmp_path / "stuck.py").write_text("import time\nclass Stuck:\n    def decide(self, interval): time.sleep(99)\n")
    (tmp_path / "in").write_bytes(data := random.Random(0).randbytes(200_000))
    address, program = f"127.0.0.1:{free_port()}", [BIN / "flowhelm", "rate"]
    with subprocess.Popen([*program, "receive", address, tmp_path / "out", "--udp"]) as receiver:
        try:
            sender = [*program, "send", address, "in", "--udp", "--policy=stuck.py:Stuck", "--json"]
            assert (
                "no answer within" in json.loads(subprocess.check_output(sender, cwd=tmp_path, timeout=60))["fallback"]
            )
            assert receiver.wait(20) == 0
        finally:
            receiver.kill()
    assert (tmp_path / "out").read_bytes() == data


@pytest.mark.slow
def test_a_sender_that_is_killed_leaves_no_file(tmp_path):
    address, program = f"127.0.0.1:{free_port()}", [BIN / "flowhelm", "rate"]
    with subprocess.Popen([*program, "receive", address, tmp_path / "out"], stderr=subprocess.PIPE) as receiver:
        try:
            with subprocess.Popen([*program, "send", address, "-"], stdin=subprocess.PIPE, bufsize=0) as sender:
                sender.stdin.write(b"the first half")
                assert wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob(".*out")), 20)
                sender.kill()
                sender.wait()
            assert b"broke off" in receiver.communicate(timeout=20)[1]
        finally:
            receiver.kill()
    assert receiver.returncode == 1 and not list(tmp_path.glob("*out"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [["aurora", "--steps=1", "--history=3"], ["default", "--generations=2", f"--trace={EXAMPLES}/radio.trace"]],
)
def test_trained_models_plug_in_by_name(tmp_path, monkeypatch, arguments):
    monkeypatch.setattr(evolution, "PAIRS", 8)
    monkeypatch.setattr(train, "_TUNING_EPISODES", 8)
    said = run("train", *arguments, "--seeds=2", "--jobs=1", "--out", out := tmp_path / "own.onnx").stderr
    assert f"Kept seed {policies.load_model(out).card.seed}." in said
    assert policies.load_model(out).card.command.startswith(f"flowhelm rate train {arguments[0]}")
    assert rows_of("simulate", "--policy", out, "--duration", "2s")[0]["utilisation"] > 0.01


def test_the_exported_network_is_the_one_that_was_scored(tmp_path):
    generator = np.random.default_rng(0)
    weights = generator.standard_normal(evolution.first_weights(generator).shape, np.float32)
    features = generator.standard_normal(len(default.FEATURES))
    exported = evolution.Network(weights)(torch.tensor(features[None], dtype=torch.float32))[0].tolist()
    assert exported == pytest.approx(infer.py_func(weights, tuple(features), np.empty(HIDDEN, np.float32)), abs=1e-4)
    card = {"kind": policies.KIND, "features": default.FEATURES, "scaling": "", "data": ""}
    save_network(evolution.Network(weights), ("in", "out"), Attempt(0, tmp_path / "m.onnx"), **card)
    weights[-2:, HIDDEN:] = 0  # Unused.
    assert np.array_equal(evolution.weights_of(policies.load_model(tmp_path / "m.onnx")), weights)
