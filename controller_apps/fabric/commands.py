"""`flowhelm flows` and `flowhelm trace`."""

from typing import Annotated, Any

import typer

from flowhelm.core.client import Client
from flowhelm.core.errors import RefusedError
from flowhelm.core.output import AsJson, note, print_json, print_table

Host = Annotated[str, typer.Argument(help="A host's name, IP address or MAC address.")]

flows = typer.Typer(add_completion=False)
trace = typer.Typer(add_completion=False)


@flows.command("flows")
def show_flows(
    switch: Annotated[str | None, typer.Argument(help="A name, alias or dpid. All switches if left out.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the flow tables that the switches hold now, with names, owners and counters."""
    switches = Client.find().get("/flows", switch=switch)
    if not switches:
        note("No switch has connected yet.")
    for tables in switches:
        if not tables["answered"]:
            continue
        if as_json:
            print_json(*({"switch": tables["switch"], **e} for e in tables["rules"] + tables["groups_and_meters"]))
            continue
        print(f"switch {tables['switch']}")
        columns = ("table", "priority", "owner", "packets", "bytes")
        rows = ([*(rule[column] for column in columns), _behaviour(rule)] for rule in tables["rules"])
        print_table([*columns, "rule"], rows)
        for other in tables["groups_and_meters"]:
            print(f"{other['entry']}  ({other['owner']})")
        print()
    if silent := [tables["switch"] for tables in switches if not tables["answered"]]:
        raise RefusedError(f"no answer from {', '.join(silent)}: not connected")


@trace.command("trace")
def show_trace(
    src: Host,
    dst: Annotated[str, typer.Argument(help="Another host, or a multicast group.")],
    proto: Annotated[str | None, typer.Option(help="icmp, tcp or udp. Default: icmp, or tcp with a port.")] = None,
    sport: Annotated[int | None, typer.Option(help="Source port, 40000 by default. It sways the path.")] = None,
    dport: Annotated[int | None, typer.Option(help="Destination port, 5201 by default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the way that a packet takes, and the rule behind each hop. Exits 1 if it does not arrive."""
    proto = proto.lower() if proto else "icmp" if sport is None and dport is None else "tcp"
    result = Client.find().get("/trace", src=src, dst=dst, proto=proto, sport=sport, dport=dport)
    if as_json:
        print_json(result)
    else:
        print(result["packet"])
        for hop in result["hops"]:
            out = ", ".join(map(str, hop["out_ports"])) or "none"
            print(f"{hop['switch']}: in on port {hop['in_port']} from {hop['came_from']}, out on {out}")
            for rule in hop["rules"]:
                print(f"    {rule['table']:<12} {_behaviour(rule)}  ({rule['owner']})")
        print(result["verdict"])
    raise typer.Exit(0 if result["delivered"] else 1)


def _behaviour(rule: dict[str, Any]) -> str:
    return f"{rule['match']} -> {rule['actions']}"
