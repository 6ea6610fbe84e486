"""Runs seeded faults against every app on real Open vSwitch, and prints how long each kind takes to mend."""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from flowhelm.core.output import note, print_table
from mininet_scripts.campaign import run_campaign
from mininet_scripts.sandbox import run_sandboxed
from mininet_scripts.system import require_root_and_tools, run
from topologies.catalogue import load_topology


def play(options: argparse.Namespace, folder: Path) -> int:
    outcomes = defaultdict(list)
    for outcome in run_campaign(load_topology(options.topology), folder, options.rounds, options.seed):
        outcomes[outcome.fault].append(outcome)
        note(f"{outcome.fault}: {'; '.join(outcome.broken) or f'mended in {outcome.seconds:.1f} s'}")
        if outcome.broken:
            note((folder / "controller.log").read_text()[-6000:])
            note(run("ovs-appctl", "dpctl/dump-flows"))
            break
    rows = []
    for fault, runs in sorted(outcomes.items()):
        seconds = [outcome.seconds for outcome in runs]
        failed = sum(bool(outcome.broken) for outcome in runs)
        rows.append([fault, len(runs), failed, f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"])
    print_table(["fault", "runs", "failed", "median s", "worst s"], rows)
    return int(any(row[2] for row in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topology", default="ba:6")
    parser.add_argument("--rounds", type=int, default=42, help="each has every kind of fault once")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    require_root_and_tools()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(run_sandboxed(lambda: play(arguments, Path(scratch))))
