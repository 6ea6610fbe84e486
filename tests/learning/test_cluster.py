import os
import signal
from pathlib import Path

import pytest

from flowhelm.core.errors import SetupError
from flowhelm.learning.seeding import stream
from flowhelm.learning.sweeps import sweep


def draw(case):
    """The first worker to meet a case with a fuse dies of it."""
    seed, fuse = case
    if fuse and Path(fuse).exists():
        Path(fuse).unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return stream(seed, "test").random()


def test_a_cluster_that_loses_a_worker_gives_the_same_results(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "fuse").touch()
    cases = [(seed, str(tmp_path / "fuse") if seed == 3 else "") for seed in range(8)]
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster:
        results = sweep(draw, cases, "draws", scheduler=cluster.scheduler_address)
    assert not (tmp_path / "fuse").exists()
    assert results == sweep(draw, cases, "draws", jobs=1)


def test_an_address_that_is_none_is_named():
    pytest.importorskip("distributed")
    with pytest.raises(SetupError, match="no Dask scheduler answers at nonsense://"):
        sweep(draw, [(1, "")], "draws", scheduler="nonsense://127.0.0.1:1")
