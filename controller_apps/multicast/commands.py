"""`flowhelm multicast`."""

import typer

multicast = typer.Typer(help="Show groups, and build multicast trees.", no_args_is_help=True, add_completion=False)
