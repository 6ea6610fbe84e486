"""`flowhelm multicast groups`."""

from collections.abc import Iterator
from ipaddress import ip_address
from typing import Annotated, Any

import typer

from flowhelm.core.client import Client
from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson, note, print_list, print_one, print_removed, some
from flowhelm.core.units import format_time

Address = Annotated[str, typer.Argument(metavar="GROUP", help="A multicast address, such as 239.1.1.1 or ff15::1.")]

_NAMES_SHOWN = 6

groups = typer.Typer(add_completion=False)


@groups.callback(invoke_without_command=True)
def list_groups(context: typer.Context, as_json: AsJson = False) -> None:
    """List the groups, with their members and sources. Or show, add or remove one."""
    if context.invoked_subcommand:
        return
    client = Client.find()
    print_list(client.get("/groups"), _row, "There are no groups.", as_json)
    for usage in client.get("/groups/usage"):
        if usage["ignored_joins"]:
            note(f"{usage['port']} reached its limit of {usage['max_joins']} joins, and more were ignored.")
        if usage["streams"] >= usage["max_streams"]:
            note(f"{usage['port']} is at its limit of {usage['max_streams']} streams, and more get no tree.")


@groups.command()
def show(context: typer.Context, group: Address, as_json: AsJson = False) -> None:
    """Show a group's members and trees."""
    print_one(Client.find().get(_path(group)), _fields, _wants_json(context, as_json))


@groups.command()
def add(
    context: typer.Context,
    group: Address,
    members: Annotated[
        list[str] | None, typer.Argument(help="Hosts, or ports such as s1:3, that get the group without joining.")
    ] = None,
    source: Annotated[
        list[str] | None, typer.Option(help="A host whose tree stands ready. The members then get no other source.")
    ] = None,
    max_delay: Annotated[str | None, typer.Option(help="From a source to each member, such as 20ms.")] = None,
    as_json: AsJson = False,
) -> None:
    """Set a static group, in place of any with its address. Exits 1, with the reason, if it is refused."""
    request = {"group": group, "members": members or [], "sources": source or [], "max_delay": max_delay}
    print_one(Client.find().request("POST", "/groups", request), _fields, _wants_json(context, as_json))


@groups.command()
def remove(context: typer.Context, group: Address, as_json: AsJson = False) -> None:
    """Remove a static group. Hosts that have joined it stay."""
    Client.find().request("DELETE", _path(group))
    print_removed(group, _wants_json(context, as_json))


def _wants_json(context: typer.Context, as_json: bool) -> bool:
    """`--json` may also stand right after `groups`."""
    return as_json or bool(context.parent and context.parent.params["as_json"])


def _path(group: str) -> str:
    try:
        return f"/groups/{ip_address(ip_address(group.strip()).packed)}"
    except ValueError:
        raise InputError(f"{group[:50]!r} is not a multicast address, such as 239.1.1.1 or ff15::1") from None


def _row(group: dict[str, Any]) -> dict[str, object]:
    members = [_member_name(member) for member in group["members"]]
    states = sorted({_state(stream) for stream in group["streams"]}) or ["no source yet"]
    sources = [stream["source"] for stream in group["streams"]]
    state = "; ".join(["static", *states] if group["static"] else states)
    names = {"group": group["name"], "members": _some(members), "sources": _some(sources)}
    return {**names, "links": len(group["links"]), "state": state}


def _member_name(member: dict[str, Any]) -> str:
    return str(member["port" if " " in member["host"] else "host"])


def _some(names: list[str]) -> str:
    return some(names, _NAMES_SHOWN, ",") or "-"


def _state(stream: dict[str, Any]) -> str:
    troubles = {"no path to": stream["unreached"], "too slow to": stream["late"]}
    return ", ".join([stream["state"], *(f"{what} {_some(where)}" for what, where in troubles.items() if where)])


def _fields(group: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "group", group["name"] + (", static" if group["static"] else "")
    if group["max_delay"] is not None:
        yield "max delay", format_time(group["max_delay"])
    for member in group["members"]:
        which = "only from" if member["mode"] == "include" else "not from"
        sources = f", {which} {' '.join(member['sources'])}" if member["sources"] else ""
        yield "member", f"{member['host']} on {member['port']}{', static' if member['static'] else ''}{sources}"
    for stream in group["streams"]:
        figures = f", cost {stream['cost']:.4g}, delay {format_time(stream['delay'])}" if stream["links"] else ""
        yield "source", f"{stream['source']} on {stream['port']}: {_state(stream)}{figures}"
        yield from (("", f"{sender} > {receiver}") for sender, receiver in stream["links"])
