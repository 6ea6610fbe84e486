"""A reload takes the edited code of users' policies, and a refused one keeps the old."""

import os
import shutil
import sys
from concurrent.futures import Future

import numpy as np
import pytest

from controller_apps.elephants.elephants import Elephants
from controller_apps.elephants.settings import Settings as ElephantSettings
from controller_apps.elephants.upkeep import Upkeep
from controller_apps.multicast.pearl.forms import GRAPH, PAPER
from controller_apps.multicast.settings import Settings as MulticastSettings
from controller_apps.multicast.worker import Job, Solution, Task, Worker
from controller_apps.slicing.policies import make_policy
from controller_apps.slicing.settings import Settings as SlicingSettings
from flowhelm.core.config import Config
from flowhelm.core.errors import InputError, RefusedError
from switch_models.flows.records import HEAD
from tests.logic.world import World
from tests.multicast.test_trees import long_way_round

REFUSER = """from controller_apps.slicing.policy import Policy
{}
class Mine(Policy):
    def object_to(self, offer, substrate):
        return WORD
"""


@pytest.fixture(autouse=True)
def private_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)


def write(path, text):
    """Always with the same time, as for two edits within a second, which Python's bytecode cache takes for one."""
    path.write_text(text)
    os.utime(path, (1e9, 1e9))


def configure(folder, text):
    (folder / "config.yaml").write_text(text)
    return Config(folder / "config.yaml")


def reload(config):
    config.adopt(config.reread())


def slicing(folder, code):
    write(folder / "mine.py", REFUSER.format(code))
    world, config = World([(1, 2)], capacity=10**8), configure(folder, "slicing: {policy: 'mine.py:Mine'}")
    config.follow(SlicingSettings, world.slices.intake.configure)

    def objection():
        with pytest.raises(RefusedError) as caught:
            world.ask()
        return str(caught.value).removeprefix("price: ")

    return config, objection


def test_an_edited_admission_policy_takes_over_at_the_reload(tmp_path):
    config, objection = slicing(tmp_path, "WORD = 'old'")
    write(tmp_path / "mine.py", REFUSER.format("WORD = 'new'"))
    assert objection() == "old"
    reload(config)
    assert objection() == "new"


def test_so_does_an_edited_module_beside_it(tmp_path):
    write(tmp_path / "my_words.py", "WORD = 'old'")
    config, objection = slicing(tmp_path, "from my_words import WORD")
    write(tmp_path / "my_words.py", "WORD = 'new'")
    reload(config)
    assert objection() == "new"


@pytest.mark.parametrize("code", ["WORD = (", "1 / 0", "raise SystemExit", "import absent_module"])
def test_a_broken_policy_is_refused_and_loads_once_mended(tmp_path, code):
    config, objection = slicing(tmp_path, "WORD = 'old'")
    write(tmp_path / "mine.py", REFUSER.format(code))
    for _ in range(2):
        with pytest.raises(InputError, match=r"mine\.py, line \d"):
            reload(config)
    assert objection() == make_policy(f"{tmp_path}/mine.py:Mine").object_to(None, None) == "old"
    write(tmp_path / "mine.py", REFUSER.format("WORD = 'new'"))
    reload(config)
    assert objection() == "new"


def test_an_edited_flow_classifier_takes_over_only_at_a_reload_that_succeeds(tmp_path):
    code = "import numpy\ndef judge(heads):\n    return numpy.full(len(heads), {})"
    write(tmp_path / "mine.py", code.format(0.25))
    config = configure(tmp_path, good := "elephants: {classifier: 'mine.py:judge'}")
    upkeep = Upkeep(elephants := Elephants(World([(1, 2)]).fabric))
    config.follow(ElephantSettings, elephants.configure)

    def score():
        upkeep.work()
        return elephants.classifier.scores(np.zeros(1, HEAD), elephants.decisions).item()

    assert score() == 0.25
    write(tmp_path / "mine.py", code.format(0.75))
    config.path.write_text(f"{good}\nslicing: {{window: never}}")
    with pytest.raises(InputError, match="window"):
        reload(config)
    assert score() == 0.25
    config.path.write_text(good)
    reload(config)
    assert score() == 0.75


def solve(worker, config):
    """The worker's tree on a triangle, under the config that is in force."""
    solver = config.section(MulticastSettings).solver_snapshot
    job = Job(solver.name, 0.01, 3, [(0, 1), (1, 2), (0, 2)], [1, 1, 5], [0] * 3, [Task(0, [2], None)], solver.files)
    (solution,) = worker.submit(job).result()
    return solution.failure or sorted(solution.edges)


@pytest.mark.slow
def test_the_solvers_process_runs_the_code_of_the_last_reload_that_succeeded(tmp_path):
    write(tmp_path / "mine.py", "import my_edges\ndef solve(problem, seconds):\n    return my_edges.EDGES")
    write(tmp_path / "my_edges.py", "EDGES = [0, 1]")
    config, worker = configure(tmp_path, "multicast: {solver: 'mine.py:solve'}"), Worker()
    write(tmp_path / "my_edges.py", "EDGES = [")
    with pytest.raises(InputError, match=r"my_edges\.py, line 1"):
        reload(config)
    assert solve(worker, config) == [0, 1]
    write(tmp_path / "my_edges.py", "EDGES = [2]")
    reload(config)
    assert solve(worker, config) == [2]


@pytest.mark.slow
def test_the_solvers_process_keeps_a_model_whose_broken_file_was_refused(tmp_path):
    shutil.copy(GRAPH.shipped_model, tmp_path / "mine.onnx")
    config = configure(tmp_path, "multicast: {solver: mine.onnx}")
    write(tmp_path / "mine.onnx", "half a model")
    with pytest.raises(InputError, match="not an ONNX model"):
        reload(config)
    assert solve(Worker(), config) in ([0, 1], [2])


def test_a_solver_class_that_cannot_be_made_is_refused(tmp_path):
    write(tmp_path / "mine.py", "class Mine:\n    def __init__(self):\n        1 / 0")
    with pytest.raises(InputError, match=r"mine\.py, line 3"):
        configure(tmp_path, "multicast: {solver: 'mine.py:Mine'}")


def test_running_streams_go_before_an_edited_solver(tmp_path):
    jobs = []

    def submit(job):
        jobs.append(job)
        (result := Future()).set_result([Solution([], failure="no tree")] * len(job.tasks))
        return result

    write(tmp_path / "mine.py", "solve = min")
    config = configure(tmp_path, "multicast: {solver: 'mine.py:solve'}")
    world = long_way_round(submit=submit)
    config.follow(MulticastSettings, world.groups.configure)
    world.run(5)
    jobs.clear()
    for code in ("solve = min", "solve = max"):
        write(tmp_path / "mine.py", code)
        reload(config)
        world.run(5)
    assert [list(job.files.values()) for job in jobs] == [[b"solve = max"]]


@pytest.mark.slow
def test_the_solvers_process_gets_a_replaced_model_at_the_reload(tmp_path):
    shutil.copy(GRAPH.shipped_model, tmp_path / "mine.onnx")
    config = configure(tmp_path, "multicast: {solver: mine.onnx}")
    shutil.copy(PAPER.shipped_model, tmp_path / "mine.onnx")
    for model in (GRAPH.shipped_model, PAPER.shipped_model):
        assert config.section(MulticastSettings).solver_snapshot.files == {tmp_path / "mine.onnx": model.read_bytes()}
        reload(config)
