import subprocess
import sys

import pytest

CALLER = """
from callee import step
from flowhelm.learning.kernels import compiled

@compiled()
def run():
    return step()

print(run(), sum(run.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_a_cached_loop_follows_a_change_in_what_it_calls(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)

    def run_with(value):
        (tmp_path / "callee.py").write_text(f"import numba\nstep = numba.njit(lambda: {value})")
        return subprocess.check_output([sys.executable, tmp_path / "caller.py"], text=True).split()

    assert [run_with(1), run_with(1), run_with(22)] == [["1", "0"], ["1", "1"], ["22", "0"]]
