import json
import subprocess
import sys
from functools import partial

import pytest

from flowhelm.core.errors import InputError
from tests.programs import commands
from tests.programs.support import EXAMPLES, command

RING = EXAMPLES / "ring.stp"
run, records = partial(commands.run, "multicast"), partial(commands.records, "multicast")


def write_stp(path, nodes, edges, terminals):
    lines = ["SECTION Graph", f"Nodes {nodes}", *(f"E {a} {b} {cost}" for a, b, cost in edges), "END"]
    path.write_text("\n".join([*lines, "SECTION Terminals", *(f"T {node}" for node in terminals), "END"]))
    return path


@pytest.mark.slow
def test_each_file_gets_its_line_or_its_error(tmp_path):
    apart = write_stp(tmp_path / "apart.gr", 4, [(1, 2, 1), (3, 4, 1)], [1, 4])
    result = command("flowhelm", "multicast", "tree", apart, RING, "--time-limit", "0.5", "--json", status=1)
    assert result.stderr.endswith(f"flowhelm: {apart}: no path joins 1 to terminal 4\n")
    record = json.loads(result.stdout)
    assert (record["file"], record["cost"], record["optimal"]) == (str(RING), 19, True)
    assert sorted(record["edges"]) == [[1, 5], [5, 2], [5, 6], [6, 3], [6, 4]] and record["seconds"] > 0


def test_a_bad_file_exits_2(tmp_path):
    negative = write_stp(tmp_path / "a.gr", 2, [(1, 2, -1)], [1, 2])
    assert "line 3: the weight -1 is negative" in run("tree", negative, status=2).stderr
    assert "No such file" in run("tree", tmp_path / "absent.stp", status=2).stderr
    assert "has no delays" in run("tree", RING, "--max-delay", "1ms", status=2).stderr


@pytest.mark.parametrize("option", [("--time-limit", "0"), ("--time-limit", "nan"), ("--solver", "best")])
def test_a_bad_option_is_refused(option):
    with pytest.raises(InputError, match=option[1]):
        run("tree", RING, *option)


def test_a_huge_cost_is_exact(tmp_path):
    path = write_stp(tmp_path / "a.gr", 3, [(1, 2, 2**63 + 1), (2, 3, 2)], [1, 3])
    assert records("tree", path)[0]["cost"] == 2**63 + 3


def test_exact_says_when_it_has_no_proof(tmp_path):
    cube = [
        (node + 1, (node | bit) + 1, 1) for node in range(128) for bit in (1, 2, 4, 8, 16, 32, 64) if not node & bit
    ]
    path = write_stp(tmp_path / "cube.gr", 128, cube, [node + 1 for node in range(128) if node.bit_count() % 2])
    result = run("tree", path, "--solver", "exact", "--time-limit", "50ms", status=1)
    assert "cost" in result.stdout and "optimal" not in result.stdout and "no proof within 50ms" in result.stderr


def test_a_delay_bound_on_a_topology_costs_links():
    group = "tree", "sndlib/geant", "--source", "h1", *(f"--member=s{number}" for number in (4, 9, 13, 18, 21))
    (free,), (quickest,) = records(*group), records(*group, "--solver", "spt", "--cost", "delay")
    (bounded,) = records(*group, "--max-delay", f"{quickest['delay']}s")
    assert free["delay"] > bounded["delay"] == pytest.approx(quickest["delay"])
    assert free["cost"] <= bounded["cost"] <= len(quickest["edges"]) and bounded["edges"][0][0] == "at1.at"
    assert "within 1ms" in run(*group, "--max-delay", "1ms", status=1).stderr


def test_a_users_solver_plugs_in_and_is_checked(tmp_path):
    assert records("tree", RING, "--solver", f"{EXAMPLES}/kou_solver.py:kou")[0]["cost"] == 22
    (tmp_path / "bad.py").write_text("def idle(problem, seconds): return []\ndef broken(problem, seconds): 1 / 0\n")
    assert "does not reach" in run("tree", RING, "--solver", f"{tmp_path}/bad.py:idle", status=1).stderr
    assert "bad.py, line 2" in run("tree", RING, "--solver", f"{tmp_path}/bad.py:broken", status=1).stderr


def test_trees_are_drawn_with_their_names(tmp_path):
    alone = write_stp(tmp_path / "$alone$.gr", 2, [], [1])
    run("tree", RING, "ba:200", alone, "--solver", "fast", "--plot", tmp_path / "trees.svg")
    drawing = (tmp_path / "trees.svg").read_text()
    assert all(title in drawing for title in ("ring.stp: cost 22", "ba:200: cost 199", "$alone$.gr: cost 0"))


@pytest.mark.slow
def test_evaluate_covers_the_four_settings_and_the_context(tmp_path):
    found = records("evaluate", "--graphs", 3, "--jobs", 1)
    assert [r["setting"] for r in found if r["solver"] == "default" and not r["gap"]] == ["30%", "50%", "70%", "random"]
    assert {r["solver"] for r in found if "context_gain" in r} == {"pearl", "pearl-paper"}
    text = run("evaluate", "--graphs", 2, "--jobs", 1, "--topology", "ba:12", "--plot", tmp_path / "a.svg").stdout
    assert "before" in text and "pearl-paper" not in text and "ba:12" in (tmp_path / "a.svg").read_text()


def test_checking_a_solvers_name_compiles_nothing():
    code = "import sys; from controller_apps.multicast.policies import *; SOLVERS.checked('pearl'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in modules and not {"numba", "torch"} & set(modules)


@pytest.mark.slow
def test_a_bound_that_is_a_numpy_number_is_printed_as_json(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy\nfrom controller_apps.multicast.steiner.problem import Answer\n"
        "def solve(problem, seconds):\n    return Answer([0], numpy.float64(2))"
    )
    file = write_stp(tmp_path / "pair.stp", 2, [(1, 2, 3)], [1, 2])
    (line,) = records("tree", file, "--solver", f"{tmp_path}/mine.py:solve")
    assert (line["optimal"], line["lower_bound"]) == (False, 2)
