"""The `flowhelm` command. Each app brings its own subcommands, and only the one that is typed is imported."""

import pkgutil
import signal
import sys
from typing import Any

import typer
from typer.core import TyperGroup
from typer.exceptions import TyperException

from flowhelm.core.errors import FlowhelmError
from flowhelm.core.output import note

COMMANDS = {
    "testbed": ("mininet_scripts.commands:testbed", "Run Mininet and Open vSwitch in private namespaces."),
    "flows": ("controller_apps.fabric.commands:flows", "Show flow tables, with names, owners and counters."),
    "trace": ("controller_apps.fabric.commands:trace", "Show the way that a packet takes."),
    "dashboard": ("controller_apps.api.commands:dashboard", "Open the running controller to this machine's browser."),
    "slices": ("controller_apps.slicing.commands:slices", "Ask for 5G slices, and simulate and train their admission."),
    "multicast": ("controller_apps.multicast.commands:multicast", "Show groups, and build multicast trees."),
    "elephants": ("controller_apps.elephants.commands:elephants", "Find elephant flows, in a capture or live."),
    "agent": ("switch_models.agent.commands:agent", "Run the switch agent, which spots elephants at the switches."),
    "cache": ("switch_models.cache.commands:cache", "Simulate, train and explain cache replacement."),
    "rate": ("controller_apps.rate_control.commands:rate", "Pace transfers, and simulate and train rate policies."),
    "check": ("flowhelm.cli.configuring:check", "Check a config file."),
    "reload": ("flowhelm.cli.configuring:reload", "Have the controller read its config file again."),
    "doctor": ("mininet_scripts.commands:doctor", "Say what this machine lacks, and how to get it."),
    "compile": ("flowhelm.cli.compiling:compile_loops", "Compile the hot loops now, and not at their first use."),
}


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        from importlib.metadata import version

        print(f"flowhelm {version('flowhelm')}")
        return
    try:
        sys.exit(_overview()(prog_name="flowhelm", standalone_mode=False))
    except FlowhelmError as error:
        note(f"flowhelm: {error}")
        sys.exit(error.exit_status)
    except TyperException as error:
        message, context = error.format_message(), getattr(error, "ctx", None)
        is_help = message.startswith("Usage:")  # A group was typed with no command.
        note(message if is_help or not context else f"{context.command_path}: {message}\nTry --help.")
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def load_command(name: str) -> Any:
    app = pkgutil.resolve_name(COMMANDS[name][0])
    app.rich_markup_mode = None  # Rich takes longer to import than all the rest.
    return typer.main.get_command(app)


class _LazyGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and load_command(name), rest


def _overview() -> typer.Typer:
    """Knows the commands by name alone, which is enough for `--help`, for completion and to mend a typo."""
    overview = typer.Typer(
        cls=_LazyGroup,
        help="Flowhelm's testbed and simulators, and the way to ask a running controller.",
        no_args_is_help=True,
        rich_markup_mode=None,
    )
    for name, (_, summary) in COMMANDS.items():
        overview.command(name, help=summary)(lambda: None)
    return overview
