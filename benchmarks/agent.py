"""The switch agent and steering on Open vSwitch: the `elephants` scene's figures, from longer runs.

Every permutation is carried three times, with the same sizes of mice: hashed by the fabric, on static routes that
share no link, and steered.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from flowhelm.core.output import note, print_table
from flowhelm.learning.intervals import interval
from mininet_scripts.agents import Agents
from mininet_scripts.sandbox import run_sandboxed
from mininet_scripts.scenes import elephants as scene
from mininet_scripts.system import require_root_and_tools
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.contest import Contest, Outcome, compare
from topologies.catalogue import load_topology
from topologies.model import Topology


def measure(topology: Topology, contest: Contest, folder: Path) -> int:
    testbed = Testbed(topology, folder, scene.CAPACITY, scene.CAPACITY, scene.APPS)
    with Agents(testbed.controller) as agents:
        note("Flows of all sizes ...")
        checks = [*scene.check_verdicts(testbed, agents, scene.send_mixed_flows(testbed, seconds=5))]
        note(f"{contest.permutations} permutations, three ways each ...")
        outcomes = compare(testbed, contest)
        note("New flows ...")
        checks += scene.check_new_flows(testbed, agents, seconds=5)
    checks += scene.check_steering(outcomes) if outcomes else ()
    print_table(["", "figure"], ([check.check, check.figure(check.value)] for check in checks))
    if outcomes:
        header = ["routes", "total goodput, Mbit/s", "mice", "their median, ms", "p99, ms"]
        print_table(header, ([name, *summary(outcome)] for name, outcome in outcomes._asdict().items()))
    return 0


def summary(outcome: Outcome) -> list[object]:
    total = interval([sum(goodputs) / 1e6 for goodputs in outcome.goodputs])
    return [f"{total:.1f}", len(outcome.mice), *(round(1000 * outcome.mice_percentile(p)) for p in (50, 99))]


def main(
    topology: str = "fattree:4",
    permutations: Annotated[int, typer.Option(min=1)] = 6,
    seconds: Annotated[float, typer.Option(min=1, help="Measured in each run, after the warm-up.")] = 3,
    warm_up: Annotated[float, typer.Option(min=0, help="In seconds.")] = 2,
    congestion_control: str = "cubic",
) -> None:
    require_root_and_tools()
    contest = Contest(permutations, permutations, seconds, warm_up, congestion_control, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        raise typer.Exit(run_sandboxed(partial(measure, load_topology(topology), contest, Path(folder))))


if __name__ == "__main__":
    typer.run(main)
