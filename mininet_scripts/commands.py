"""`flowhelm testbed` and `doctor`. Mininet and networkx are imported only by the commands that use them."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from flowhelm.core.errors import InputError, NotFoundError
from flowhelm.core.output import AsJson, print_json, print_table
from flowhelm.core.units import format_rate, parse_rate
from mininet_scripts import registry
from mininet_scripts.kernels import Kernel
from mininet_scripts.sandbox import NAMESPACE_PREFIX, OVS_ENVIRONMENT
from mininet_scripts.system import require_root_and_tools

SCENES = ("fabric", "slicing", "multicast", "elephants", "cache", "rate", "together")
_TOPOLOGY_HELP = "fattree:4, leafspine:2,4, ba:16, waxman:20, topozoo/Abilene, or a YAML, GraphML or GML file."

TopologyName = Annotated[str, typer.Option("--topology", help=_TOPOLOGY_HELP)]
Capacity = Annotated[str, typer.Option(help="For each link that the topology gives no capacity.")]
OnKernel = Annotated[
    Kernel, typer.Option(case_sensitive=False, help="`guest` is a stock Linux kernel of its own, and needs no root.")
]

testbed = typer.Typer(
    help="Run Mininet and Open vSwitch in private namespaces.", no_args_is_help=True, add_completion=False
)
doctor = typer.Typer(add_completion=False)


@testbed.command()
def run(
    scenes: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(SCENES)}. Default: all.")] = None,
    topology: Annotated[str | None, typer.Option(help=f"{_TOPOLOGY_HELP} Default: each scene's own.")] = None,
    kernel: OnKernel = Kernel.HOST,
    report: Annotated[Path | None, typer.Option(help="Write the checks, plots and flow tables as HTML.")] = None,
    as_json: AsJson = False,
) -> None:
    """Play scenes with real traffic, and print each check. Exits 1, and keeps the logs, if one fails."""
    from mininet_scripts.running import run_scenes
    from topologies.catalogue import load_topology

    if unknown := [scene for scene in scenes or () if scene not in SCENES]:
        raise InputError(f"there is no scene {unknown[0]!r}: choose from {', '.join(SCENES)}")
    raise typer.Exit(
        run_scenes(scenes or SCENES, load_topology(topology) if topology else None, kernel, as_json, report)
    )


@testbed.command()
def up(
    topology: TopologyName = "fattree:4",
    capacity: Capacity = "50Mbit",
    app: Annotated[list[str] | None, typer.Option(help="An app of your own for the controller. Repeatable.")] = None,
) -> None:
    """Start a network, a controller with every app and the switch agent, and stay up, with Mininet's prompt."""
    from mininet_scripts.running import stay_up
    from topologies.catalogue import load_topology

    raise typer.Exit(stay_up(load_topology(topology), _parse_capacity(capacity), app or ()))


@testbed.command("exec")
def execute(
    words: Annotated[list[str], typer.Argument(metavar="[HOST] -- COMMAND", help="HOST is h1, say, or s1-upf.")],
    name: Annotated[str | None, typer.Option("--testbed", help="Which one, if several are up.")] = None,
) -> None:
    """Run a command in the testbed that is up: on a host, or else beside the switches."""
    # The parser drops the `--`, so only the raw arguments say where the command starts.
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    if not command or len(words) > len(command) + 1:
        raise InputError("expected `flowhelm testbed exec [HOST] -- COMMAND`")
    host = words[0] if len(words) > len(command) else None
    require_root_and_tools()
    folder = registry.find_testbed(name)
    pid = (folder / registry.PID_FILE).read_text()
    enter = ["nsenter", f"--target={pid}", "--net", "--mount", "--pid", f"--wd=/proc/{pid}/root{Path.cwd()}", "--"]
    if host:
        namespaces = {
            path.name.removeprefix(NAMESPACE_PREFIX): path.name
            for path in Path(f"/proc/{pid}/root/run/netns").iterdir()
        }
        if host not in namespaces:
            raise NotFoundError(f"the testbed has no host {host!r}")
        enter += ["ip", "netns", "exec", namespaces[host]]
    os.execvpe("nsenter", enter + command, {**os.environ, **OVS_ENVIRONMENT, "FLOWHELM_STATE_DIR": str(folder)})


@testbed.command()
def attach(
    topology: Annotated[str | None, typer.Option(help="The file that gives the links' capacities.")] = None,
    capacity: Capacity = "50Mbit",
    remove: Annotated[bool, typer.Option("--remove", help="Take away what was added.")] = False,
) -> None:
    """Add queues, UPF hosts and agent ports to your own running Mininet, for slices and `flowhelm agent`."""
    from mininet_scripts.equipment import equip, unequip
    from topologies.catalogue import load_topology

    loaded, rate = load_topology(topology) if topology else None, _parse_capacity(capacity)
    require_root_and_tools()
    if remove:
        unequip()
        print("Removed the queues, UPF hosts and agent ports.")
    else:
        bridges = equip(loaded, rate)
        print(f"Added queues and a UPF host to {len(bridges)} switches, and an agent port to those with hosts.")
        print(f"Links without a stated capacity now run at {format_rate(rate)}.")
        print("`flowhelm testbed attach --remove` takes them away, also after your Mininet has ended.")


def _parse_capacity(text: str) -> int:
    if not 10**5 <= (rate := parse_rate(text)) <= 10**11:
        raise InputError("--capacity must be from 100kbit to 100Gbit")
    return rate


@doctor.command("doctor")
def examine_machine(as_json: AsJson = False) -> None:
    """Say what this machine lacks, and how to get it. Exits 1 if the controller or the testbed cannot run."""
    from mininet_scripts.doctor import examine

    findings = list(examine())
    if as_json:
        print_json(*(finding._asdict() for finding in findings))
    else:
        rows = (
            ["ok", f.thing, ""]
            if f.present
            else ["absent" if f.optional else "MISSING", f.thing, f"{f.needed_for}: {f.remedy}"]
            for f in findings
        )
        print_table(["", "what", "for what, and how to get it"], rows)
    raise typer.Exit(0 if all(finding.present or finding.optional for finding in findings) else 1)
