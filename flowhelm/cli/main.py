"""The `flowhelm` command. Each app brings its own subcommands, and only the one that is typed is imported."""

import pkgutil
import signal
import sys
from importlib.metadata import version

import typer

from flowhelm.core.errors import FlowhelmError
from flowhelm.core.output import note

COMMANDS = {
    "testbed": ("mininet_scripts.commands:testbed", "Run Mininet and Open vSwitch in private namespaces."),
    "flows": ("controller_apps.fabric.commands:flows", "Show flow tables, with names, owners and counters."),
    "trace": ("controller_apps.fabric.commands:trace", "Show the way that a packet takes."),
    "slices": ("controller_apps.slicing.commands:slices", "Add, list, show and remove 5G slices."),
}


def main() -> None:
    name, *arguments = sys.argv[1:] or [""]
    try:
        if name in COMMANDS:
            pkgutil.resolve_name(COMMANDS[name][0])(arguments, prog_name=f"flowhelm {name}")
        elif name == "--version":
            print(f"flowhelm {version('flowhelm')}")
        else:
            _overview()(prog_name="flowhelm")
    except FlowhelmError as error:
        note(f"flowhelm: {error}")
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _overview() -> typer.Typer:
    """Serves `--help`, and suggests a command for a mistyped one."""
    overview = typer.Typer(
        help="Flowhelm's testbed, and the way to ask a running controller.", no_args_is_help=True, add_completion=False
    )
    for name, (_, summary) in COMMANDS.items():
        overview.command(name, help=summary)(lambda: None)
    return overview
