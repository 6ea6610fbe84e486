"""`flowhelm check` and `flowhelm reload`."""

from pathlib import Path
from typing import Annotated

import typer

from flowhelm.core.client import Client

check = typer.Typer(add_completion=False)
reload = typer.Typer(add_completion=False)


@check.command("check")
def check_config(file: Annotated[Path, typer.Argument(help="What you would give to `ryu-manager --config`.")]) -> None:
    """Check a config file, and load the apps, topology, keys, models and policies that it names."""
    from flowhelm.cli.ryu.loading import check_apps
    from flowhelm.core.config import Config, ControllerSettings
    from flowhelm.core.tls import server_context
    from topologies.catalogue import load_topology

    config = Config(file)
    controller = config.section(ControllerSettings)
    check_apps(controller.apps)
    if controller.topology:
        load_topology(controller.topology)
    if tls := controller.tls:
        server_context(tls.key, tls.certificate, tls.authority)
    print(f"The config is good. Its sections: {', '.join(config.sections) or 'none'}.")


@reload.command("reload")
def reload_config() -> None:
    """Have the running controller read its config file again. If that is bad, the old one stays."""
    Client.find().request("POST", "/config/reload")
    print("Reloaded.")
