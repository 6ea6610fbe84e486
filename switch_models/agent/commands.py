"""`flowhelm agent`."""

import logging
import signal
from contextlib import suppress
from typing import Annotated

import typer

from flowhelm.core.errors import NotFoundError
from switch_models.agent.bridges import bridges_with_agent_ports

MAX_TABLE_SIZE = 2**16
MAX_INSERTIONS = 10**6

agent = typer.Typer(add_completion=False)


@agent.command("agent")
def run_agent(
    bridges: Annotated[list[str] | None, typer.Argument(help="Default: all that have an agent port.")] = None,
    table_size: Annotated[int, typer.Option(min=1, max=MAX_TABLE_SIZE, help="Entries on each switch.")] = 1024,
    insertions: Annotated[
        int, typer.Option(min=1, max=MAX_INSERTIONS, help="The most new entries a second, on each switch. Others wait.")
    ] = 1000,
    policy: Annotated[str, typer.Option(help="Who is evicted from a full table: a cache policy.")] = "default",
    model: Annotated[
        str, typer.Option(help="The pre-classifier. An ONNX file is loaded again whenever it changes.")
    ] = "default",
) -> None:
    """Watch new flows at this machine's Open vSwitch bridges, and report likely elephants to the controller."""
    found = bridges_with_agent_ports()
    if not found or not set(bridges or ()) <= set(found):
        which = next((f"no bridge {name!r}" for name in bridges or () if name not in found), "no bridge")
        raise NotFoundError(f"there is {which} with an agent port here: `flowhelm testbed attach` adds them")

    from switch_models.agent.agent import Options
    from switch_models.agent.models import LiveClassifier
    from switch_models.agent.serving import Server
    from switch_models.cache.policies import POLICIES
    from switch_models.flows.preclassifier import PRECLASSIFIERS

    logging.basicConfig(level=logging.INFO, format="%(asctime)s.%(msecs)03d %(name)s: %(message)s", datefmt="%H:%M:%S")
    options = Options(LiveClassifier(PRECLASSIFIERS, model), POLICIES.find(policy), table_size, insertions)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        Server(list(dict.fromkeys(bridges or ())), options).run()
