"""`flowhelm dashboard`."""

from typing import Annotated

import typer

from flowhelm.core.client import Client
from flowhelm.core.output import note

dashboard = typer.Typer(add_completion=False)


@dashboard.command("dashboard")
def open_dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback. Default: any free one.")] = 0,
) -> None:
    """Print a link to the dashboard, and keep it open until Ctrl-C. It also reaches into a testbed."""
    from controller_apps.api.relay import relay
    from flowhelm.core.sockets import bind

    client = Client.find()
    client.get("/decisions")  # Says how to start a controller, if none runs.
    listener = bind("127.0.0.1", port, "serve the dashboard")
    # A browser never sends what follows the `#`, so the token is in no log.
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/#{client.token()}", flush=True)
    note("Open that in a browser. The link holds the token, so keep it to yourself. Ctrl-C closes it.")
    relay(listener, client.connect)
