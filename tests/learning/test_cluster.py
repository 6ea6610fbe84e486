import shutil

import pytest

from flowhelm.core.errors import SetupError
from flowhelm.learning.sweeps import sweep
from tests.learning.cases import draw
from tests.programs.commands import records, run
from tests.programs.support import EXAMPLES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scheduler():
    """With two threads in each worker, as `dask worker` has by default on two cores."""
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster:
        yield cluster.scheduler_address


def test_a_cluster_that_loses_a_worker_gives_the_same_results(tmp_path, scheduler):
    (tmp_path / "fuse").touch()
    cases = [(seed, str(tmp_path / "fuse") if seed == 3 else "") for seed in range(8)]
    results = sweep(draw, cases, "draws", scheduler=scheduler)
    assert not (tmp_path / "fuse").exists()
    assert results == sweep(draw, cases, "draws", jobs=1)


def test_a_command_prints_the_same_on_a_cluster_which_finds_the_users_files(tmp_path, monkeypatch, scheduler):
    shutil.copy(EXAMPLES / "keep_queue.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    command = "rate", "evaluate", "sweeps", "--policy=keep_queue.py:KeepQueue", "--duration=1s", "--seeds=2"
    assert records(*command, "--scheduler", scheduler) == records(*command, "--jobs=1")


def test_seeds_train_the_same_model_on_a_cluster(tmp_path, scheduler):
    own = f"--topology={EXAMPLES}/campus.yaml", f"--requests={EXAMPLES}/campus-requests.csv", "--window=1min"
    command, outcomes = ("slices", "train", *own, "--steps=150", "--seeds=3", "--out", tmp_path / "m.onnx"), []
    for where in f"--scheduler={scheduler}", "--jobs=1":
        scores = run(*command, where).stderr.partition("on tuning data")[2].splitlines()[0]
        outcomes.append((scores, (tmp_path / "m.onnx").read_bytes()))
    assert outcomes[0] == outcomes[1]


def test_an_address_that_is_none_is_named():
    pytest.importorskip("distributed")
    with pytest.raises(SetupError, match="no Dask scheduler answers at nonsense://"):
        sweep(draw, [(1, "")], "draws", scheduler="nonsense://127.0.0.1:1")
