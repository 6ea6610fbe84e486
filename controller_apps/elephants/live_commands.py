"""`flowhelm elephants list`."""

from collections import defaultdict
from typing import Annotated, Any

import typer

from flowhelm.core.client import Client
from flowhelm.core.output import AsJson, note, print_list, some
from flowhelm.core.units import format_rate

_SWITCHES_NAMED = 4


def list_elephants(
    limit: Annotated[int, typer.Option(min=1, help="The most flows to show.")] = 100, as_json: AsJson = False
) -> None:
    """List the steered flows and those lately reported, each with its stage, score and path."""
    client = Client.find()
    flows = client.get("/elephants", limit=limit + 1)
    print_list(flows[:limit], _row, "No flow has been reported in the last 10 s.", as_json)
    if len(flows) > limit:
        note(f"There are more than {limit}: raise --limit to see them.")

    troubled = defaultdict(list)
    for agent in client.get("/agents"):
        if agent["problem"]:
            troubled[agent["problem"]].append(agent["switch"])
    for problem, switches in troubled.items():
        note(f"{some(switches, _SWITCHES_NAMED)}: {problem}.")


def _row(flow: dict[str, Any]) -> dict[str, object]:
    return {
        "flow": flow["name"],
        "stage": flow["stage"],
        "score": "-" if flow["score"] is None else f"{flow['score']:.2f}",
        "bytes": flow["bytes"],
        "rate": format_rate(flow["rate"]) if flow["rate"] else "-",
        "by": "rule" if flow["steered"] else "hash",
        "path": " > ".join(flow["path"]),
    }
