"""`flowhelm testbed` and `doctor`. Mininet and networkx are imported only by the commands that use them."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson, print_json, print_table
from flowhelm.core.units import format_rate, parse_rate
from mininet_scripts import registry
from mininet_scripts.kernels import Kernel
from mininet_scripts.system import require_root_and_tools
from switch_models.agent.commands import MAX_INSERTIONS, MAX_TABLE_SIZE

SCENES = ("fabric", "slicing", "multicast", "elephants", "cache", "rate", "together")
_TOPOLOGY_HELP = "fattree:4, leafspine:2,4, ba:16, waxman:20, topozoo/Abilene, or a YAML, GraphML or GML file."

WhichTestbed = Annotated[str | None, typer.Option("--testbed", help="Which one, if several are up.")]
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
    topology: Annotated[
        str | None,
        typer.Option(help=f"{_TOPOLOGY_HELP} Default: the config's, or fattree:4 (on the guest, leafspine:2,2)."),
    ] = None,
    capacity: Capacity = "50Mbit",
    kernel: OnKernel = Kernel.HOST,
    config: Annotated[Path | None, typer.Option(help="The controller's config file.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="As in slicing.policy=dsara. Repeatable.")
    ] = None,
    app: Annotated[list[str] | None, typer.Option(help="An app of your own for the controller. Repeatable.")] = None,
    only: Annotated[bool, typer.Option("--only", help="Run just the named apps, with none of Flowhelm's.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Return once it is up. `testbed down` ends it.")] = False,
    keep: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the logs and last flow tables here.")] = None,
    agent: Annotated[bool, typer.Option(help="Run the switch agent, if the elephants app runs.")] = True,
    agent_policy: Annotated[str | None, typer.Option(help="Its --policy, as for `flowhelm agent`.")] = None,
    agent_model: Annotated[str | None, typer.Option(help="Its --model.")] = None,
    agent_table_size: Annotated[int | None, typer.Option(min=1, max=MAX_TABLE_SIZE, help="Its --table-size.")] = None,
    agent_insertions: Annotated[int | None, typer.Option(min=1, max=MAX_INSERTIONS, help="Its --insertions.")] = None,
) -> None:
    """Start a network, a controller with every app and the switch agent, and stay up, with Mininet's prompt."""
    from flowhelm.core.config import Config, ControllerSettings
    from mininet_scripts.controller import users_arguments
    from mininet_scripts.up import Setup, stay_up, stay_up_detached
    from topologies.catalogue import load_topology

    stated = Config(config, settings or ()).section(ControllerSettings)
    if stated.tls:
        raise InputError(f"{config}: the testbed's switches speak no TLS, so leave out controller.tls")
    if only and not (app or stated.apps):
        raise InputError("--only runs just the named apps: name one with --app")
    given = {
        "policy": agent_policy,
        "model": agent_model,
        "table-size": agent_table_size,
        "insertions": agent_insertions,
    }
    agent_options = [f"--{name}={value}" for name, value in given.items() if value is not None]
    if agent_options and not agent:
        raise InputError("--no-agent leaves nothing for the agent's options to set")
    setup = Setup(
        load_topology(topology or stated.topology or kernel.default_topology),
        _parse_capacity(capacity),
        users_arguments(config, settings or (), [*_flowhelms_apps(only, [*stated.apps, *(app or ())]), *(app or ())]),
        agent_options if agent else None,
        keep,
    )
    kernel.require()
    raise typer.Exit((stay_up_detached if detach else stay_up)(setup, kernel))


@testbed.command()
def down(name: WhichTestbed = None) -> None:
    """End the testbed that is up, and return when nothing is left of it."""
    folder = registry.find_testbed(name)
    registry.stop(folder)
    print(f"Testbed {folder.name} is down.")


@testbed.command("exec")
def execute(
    words: Annotated[list[str], typer.Argument(metavar="[HOST] -- COMMAND", help="HOST is h1, say, or s1-upf.")],
    name: WhichTestbed = None,
) -> None:
    """Run a command in the testbed that is up: on a host, or else beside the switches."""
    # The parser drops the `--`, so only the raw arguments say where the command starts.
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    if not command or len(words) > len(command) + 1:
        raise InputError("expected `flowhelm testbed exec [HOST] -- COMMAND`")
    folder = registry.find_testbed(name)
    if len(words) > len(command):
        command = ["ip", "netns", "exec", registry.namespace_of(folder, words[0]), *command]
    kernel = Kernel.GUEST if (folder / registry.GUEST_FOLDER).exists() else Kernel.HOST
    kernel.require()
    raise typer.Exit(kernel.execute(command, folder))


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


def _flowhelms_apps(only: bool, named: Sequence[str]) -> Sequence[str]:
    """One that is named brings the API along, by which the testbed knows that the network is ready."""
    from mininet_scripts.controller import ALL_APPS

    is_named = any(name.replace("/", ".").startswith("controller_apps.") for name in named)
    return ["controller_apps.api"] * is_named if only else ALL_APPS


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
