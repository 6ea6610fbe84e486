import pytest

from controller_apps.multicast import worker
from controller_apps.multicast.worker import Job, Task, Worker

SOLVER = """
import os, time

def solve(problem, seconds):
    if problem.source == 1:
        os._exit(1)
    while problem.source == 2:
        time.sleep(1)
    return [0, 1]
"""


@pytest.mark.slow
def test_a_solver_that_crashes_or_hangs_fails_its_job_and_the_next_one_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_GRACE_SECONDS", 0.5)
    (tmp_path / "moody.py").write_text(SOLVER)
    solver = Worker()

    def run(*roots):
        tasks = [Task(root, [0, 1, 2], None) for root in roots]
        job = Job(f"{tmp_path}/moody.py:solve", 0.01, 3, [(0, 1), (1, 2)], [1, 1], [0, 0], tasks)
        return [solution.failure or solution.edges for solution in solver.submit(job).result()]

    assert run(0, 1, 0) == [[0, 1], "its process ended", "its process ended"]
    assert run(0, 2) == [[0, 1], "it ran far past its time limit"]
