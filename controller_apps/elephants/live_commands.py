"""`flowhelm elephants list`."""

from collections import defaultdict
from typing import Annotated, Any

import typer

from flowhelm.core.client import Client
from flowhelm.core.errors import NotFoundError, SetupError
from flowhelm.core.output import AsJson, note, print_json, print_table
from flowhelm.core.units import format_rate

_SWITCHES_NAMED = 4


def list_elephants(
    limit: Annotated[int, typer.Option(min=1, help="The most flows to show.")] = 100, as_json: AsJson = False
) -> None:
    """List the steered flows and those lately reported, each with its stage, score and path."""
    client = Client.find()
    try:
        flows = client.get("/elephants", limit=limit + 1)
    except NotFoundError:
        raise SetupError("the controller does not run controller_apps.elephants") from None
    if as_json:
        print_json(*flows[:limit])
    elif flows:
        print_table(["flow", "stage", "score", "bytes", "rate", "by", "path"], map(_row, flows[:limit]))
    else:
        note("No flow has been reported in the last 10 s.")
    if len(flows) > limit:
        note(f"There are more than {limit}: raise --limit to see them.")

    troubled = defaultdict(list)
    for agent in client.get("/agents"):
        if agent["problem"]:
            troubled[agent["problem"]].append(agent["switch"])
    for problem, switches in troubled.items():
        more = f" and {len(switches) - _SWITCHES_NAMED} more" if len(switches) > _SWITCHES_NAMED else ""
        note(f"{', '.join(switches[:_SWITCHES_NAMED])}{more}: {problem}.")


def _row(flow: dict[str, Any]) -> list[object]:
    score = "-" if flow["score"] is None else f"{flow['score']:.2f}"
    rate = format_rate(flow["rate"]) if flow["rate"] else "-"
    chooser = "rule" if flow["steered"] else "hash"
    return [flow["name"], flow["stage"], score, flow["bytes"], rate, chooser, " > ".join(flow["path"])]
