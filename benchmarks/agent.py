"""The switch agent and steering on Open vSwitch: the `elephants` scene's figures, from longer runs.

Every permutation is carried three times, with the same sizes of mice: hashed by the fabric, on static routes that
share no link, and steered.
"""

import random
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from flowhelm.core.output import note, print_table
from flowhelm.learning.intervals import interval
from mininet_scripts.agents import Agents
from mininet_scripts.contest import Outcome, draw_permutation, race, routed_statically
from mininet_scripts.sandbox import run_sandboxed
from mininet_scripts.scenes import elephants as scene
from mininet_scripts.system import require_root_and_tools
from mininet_scripts.testbed import Testbed
from topologies.catalogue import load_topology


def measure(topology: str, permutations: int, seconds: float, congestion_control: str | None, folder: Path) -> int:
    testbed = Testbed(load_topology(topology), folder, scene.CAPACITY, scene.CAPACITY, scene.APPS)
    chance, outcomes = random.Random(1), defaultdict(list)
    with Agents(testbed.controller) as agents:
        checks = [*scene.check_verdicts(testbed, agents, scene.send_mixed_flows(testbed, seconds=5))]
        for turn in range(permutations):
            note(f"Permutation {turn + 1} of {permutations}")
            routes = draw_permutation(testbed, chance)
            run = partial(race, [*routes], seconds=seconds, congestion_control=congestion_control, seed=turn)
            ports = [scene.port_for(3 * turn + way) for way in range(3)]
            testbed.configure(elephants={"steer": False})
            outcomes["hashed"].append(run(ports[0], warm_up=1))
            with routed_statically(testbed, routes, ports[1]):
                outcomes["collision-free"].append(run(ports[1], warm_up=1))
            testbed.configure()
            outcomes["steered"].append(run(ports[2], warm_up=3))
        checks += scene.check_new_flows(testbed, agents, seconds=5)
    print_table(["", "figure"], ([check.check, check.figure(check.value)] for check in checks))
    print_table(
        ["routes", "total goodput, Mbit/s", "of collision-free", "of hashed", "mice: median, ms", "p99, ms"],
        ([name, *summary(found, outcomes["collision-free"], outcomes["hashed"])] for name, found in outcomes.items()),
    )
    return 0


def summary(outcomes: list[Outcome], *references: list[Outcome]) -> list[str]:
    totals = [sum(outcome.goodputs) / 1e6 for outcome in outcomes]
    ratios = [scene.mean_goodput(outcomes) / scene.mean_goodput(reference) for reference in references]
    mice = 1000 * np.percentile([seconds for outcome in outcomes for seconds in outcome.mice], [50, 99])
    return [f"{interval(totals):.1f}", *(f"{ratio:.3f}" for ratio in ratios), *(f"{time:.0f}" for time in mice)]


def main(
    topology: str = "fattree:4",
    permutations: Annotated[int, typer.Option(min=1)] = 6,
    seconds: Annotated[float, typer.Option(min=1, help="Measured in each run, after a warm-up.")] = 3,
    congestion_control: Annotated[str | None, typer.Option(help="Default: the kernel's.")] = None,
) -> None:
    require_root_and_tools()
    with tempfile.TemporaryDirectory() as folder:
        raise typer.Exit(
            run_sandboxed(partial(measure, topology, permutations, seconds, congestion_control, Path(folder)))
        )


if __name__ == "__main__":
    typer.run(main)
