"""`flowhelm slices add`, `list`, `show` and `remove`."""

import time
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from flowhelm.core.client import Client
from flowhelm.core.errors import InputError, NotFoundError, RefusedError
from flowhelm.core.output import AsJson, print_json, print_list, print_one, print_removed
from flowhelm.core.units import format_rate, format_time

Name = Annotated[str, typer.Argument(help="The slice's name.")]

live = typer.Typer()


@live.command()
def add(
    slice_type: Annotated[str | None, typer.Argument(metavar="TYPE", help="embb, urllc or mmtc.")] = None,
    src: Annotated[str | None, typer.Argument(metavar="SRC", help="A host's name, IP address or MAC address.")] = None,
    dst: Annotated[str | None, typer.Argument(metavar="DST", help="The other endpoint.")] = None,
    name: Annotated[str | None, typer.Option(help="Made from the type if left out.")] = None,
    bandwidth: Annotated[str | None, typer.Option(help="Each way. Default: 10Mbit, 2Mbit or 1Mbit, by type.")] = None,
    duration: Annotated[str | None, typer.Option(help="Such as 30s or 10min. Default: 1h.")] = None,
    max_delay: Annotated[str | None, typer.Option(help="A bound on the one-way delay, such as 5ms.")] = None,
    price: Annotated[
        float | None, typer.Option(help="What it earns each second. A busy network may want more.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="Carry only TCP and UDP to this port of DST, and the replies.")
    ] = None,
    sst: Annotated[int | None, typer.Option(help="The S-NSSAI's service type. Default: 1, 2 or 3, by type.")] = None,
    sd: Annotated[str | None, typer.Option(help="The S-NSSAI's differentiator: six hexadecimal digits.")] = None,
    file: Annotated[
        Path | None, typer.Option(help="A whole request in YAML or JSON. What you type overrides it.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check whether it would be admitted now.")] = False,
    as_json: AsJson = False,
) -> None:
    """Ask for a slice between two hosts. Exits 1, with the reason, if it is refused."""
    if not (dst or (file and not src)):
        raise InputError("give a type and two hosts, as in `flowhelm slices add embb h1 h2`, or a --file")
    request = _read_request(file) if file else {}
    endpoints = [src, dst] if dst else None
    request |= _given(type=slice_type, endpoints=endpoints, name=name, port=port)
    request |= _given(bandwidth=bandwidth, duration=duration, max_delay=max_delay, price=price)
    if snssai := _given(sst=sst, sd=sd):
        request["snssai"] = request.get("snssai", {}) | snssai
    try:
        admitted = Client.find().request("POST", "/slices", request, dry_run=dry_run)
    except RefusedError as refusal:
        if as_json:
            print_json({"state": "refused", "reason": str(refusal)})
        raise RefusedError(f"refused: {refusal}") from None
    except InputError as error:
        raise InputError(f"{file}: {error}" if file and not isinstance(error, NotFoundError) else error) from None
    print_one(admitted, _lines, as_json)


@live.command("list")
def list_slices(as_json: AsJson = False) -> None:
    """List the slices."""
    print_list(Client.find().get("/slices"), _row, "There are no slices.", as_json)


@live.command()
def show(name: Name, as_json: AsJson = False) -> None:
    """Show a slice, with its path and the nodes of its functions."""
    print_one(Client.find().get(_path(name)), _lines, as_json)


@live.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Remove a slice, and free what it holds."""
    Client.find().request("DELETE", _path(name))
    print_removed(name, as_json)


def _read_request(file: Path) -> dict[str, Any]:
    from flowhelm.core.documents import read_mapping  # Slow to import, and seldom needed.

    request = read_mapping(file)
    if not isinstance(request.get("snssai", {}), dict):
        raise InputError(f"{file}: snssai: expected the keys sst and sd")
    return request


def _given(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


def _path(name: str) -> str:
    if not name.strip(".") or "/" in name:
        raise NotFoundError(f"there is no slice {name!r}")
    return f"/slices/{quote(name)}"


def _row(slice_: dict[str, Any]) -> dict[str, str]:
    fields = _fields(slice_)
    return {key: fields[key] for key in ("name", "type", "s-nssai", "endpoints", "bandwidth", "expires", "state")}


def _lines(slice_: dict[str, Any]) -> list[tuple[str, str]]:
    return [*_fields(slice_).items(), *(("note", text) for text in slice_["notes"])]


def _fields(slice_: dict[str, Any]) -> dict[str, str]:
    bound = "" if slice_["max_delay"] is None else f" (at most {format_time(slice_['max_delay'])})"
    return {
        "name": slice_["name"],
        "type": slice_["type"],
        "s-nssai": "-".join(str(part) for part in slice_["snssai"].values() if part is not None),
        "state": f"{slice_['state']}, {slice_['service']}" + (f": {slice_['reason']}" if slice_["reason"] else ""),
        "endpoints": " ".join(slice_["endpoints"]) + (f" port {slice_['port']}" if slice_["port"] else ""),
        "bandwidth": format_rate(slice_["bandwidth"]),
        "expires": f"in {format_time(max(slice_['expires'] - time.time(), 0))}",
        "price": "" if slice_["price"] is None else f"{slice_['price']:g} a second",
        "path": " > ".join(slice_["path"]),
        "delay": "" if slice_["delay"] is None else format_time(slice_["delay"]) + bound,
        "functions": ", ".join(f"{function} on {node}" for function, node in slice_["functions"].items()),
    }
