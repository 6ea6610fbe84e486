"""The switch agent and steering on Open vSwitch: the `elephants` scene's figures, from longer runs.

Every permutation is carried three times, with the same sizes of mice: hashed by the fabric, on static routes that
share no link, and steered.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.table import Places, Row, sandboxed
from flowhelm.core.output import note, print_table
from flowhelm.learning.intervals import interval
from mininet_scripts.agents import Agents
from mininet_scripts.scenes import elephants as scene
from mininet_scripts.scenes.check import Check
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.contest import Contest, Outcome, Outcomes, compare
from topologies.catalogue import load_topology
from topologies.model import Topology


def measure(topology: Topology, contest: Contest, seconds: float, folder: Path) -> Iterator[Check | Outcomes]:
    """Flows of all sizes and new flows each come for so many seconds."""
    testbed = Testbed(topology, folder, scene.CAPACITY, scene.CAPACITY, scene.APPS)
    with Agents(testbed.controller) as agents:
        note("Flows of all sizes ...")
        yield from scene.check_verdicts(testbed, agents, scene.send_mixed_flows(testbed, seconds))
        note(f"{contest.permutations} permutations, three ways each ...")
        outcomes = compare(testbed, contest)
        note("New flows ...")
        yield from scene.check_new_flows(testbed, agents, seconds)
    if outcomes:
        yield from scene.check_steering(outcomes)
        yield outcomes


def rows(_places: Places) -> Iterator[Row]:
    name, hashing = "fattree:4", "the fabric's hashing"
    *checks, (steered, hashed, static) = sandboxed(partial(measure, load_topology(name), Contest(2, 1, seed=1), 2))
    for start, what in ("fifth packet", "fifth packet to verdict"), ("new flows", "new flows classified"):
        check = next(check for check in checks if check.check.startswith(start))
        yield Row(f"elephants: {what}", "OpenFlow", name, check.value, check.unit)
    for peer, other in (hashing, hashed), ("collision-free routes", static):
        ours, theirs = steered.goodput / 1e6, other.goodput / 1e6
        yield Row("elephants: a flow's goodput", "sockets", name, ours, "Mbit/s", peer, theirs, more_is_better=True)
    ours, theirs = (1000 * outcome.mice_percentile(99) for outcome in (steered, hashed))
    yield Row("elephants: p99 time of mice", "sockets", name, ours, "ms", hashing, theirs)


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
    contest = Contest(permutations, permutations, seconds, warm_up, congestion_control, seed=1)
    results = sandboxed(partial(measure, load_topology(topology), contest, 5))
    print_table(["", "figure"], ([one.check, one.figure(one.value)] for one in results if isinstance(one, Check)))
    if isinstance(outcomes := results[-1], Outcomes):
        header = ["routes", "total goodput, Mbit/s", "mice", "their median, ms", "p99, ms"]
        print_table(header, ([name, *summary(outcome)] for name, outcome in outcomes._asdict().items()))


if __name__ == "__main__":
    typer.run(main)
