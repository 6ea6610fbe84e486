"""`flowhelm rate send`, `receive`, `proxy` and `flows`."""

import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from controller_apps.rate_control.options import POLICY_HELP, time_between
from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson, note, print_json, print_list
from flowhelm.core.units import format_rate, format_time

PolicyName = Annotated[str, typer.Option("--policy", help=POLICY_HELP + " Over TCP also bbr.")]
Udp = Annotated[bool, typer.Option("--udp", help="Use UDP, where the policy alone sets the rate. Both ends need it.")]
Raw = Annotated[bool, typer.Option("--raw", help="Plain TCP, as netcat speaks it, with no length or digest.")]
Hints = Annotated[bool, typer.Option(help="Report to the controller, if there is one, and follow its hints.")]

live = typer.Typer()


@live.command()
def send(
    receiver: Annotated[str, typer.Argument(metavar="HOST:PORT", help="Where `flowhelm rate receive` listens.")],
    file: Annotated[Path | None, typer.Argument(help="Or - for standard input. Default: zeros, for 10s.")] = None,
    duration: Annotated[str | None, typer.Option(help="With no file: how long to send zeros, such as 30s.")] = None,
    policy: PolicyName = "default",
    udp: Udp = False,
    raw: Raw = False,
    hints: Hints = True,
    as_json: AsJson = False,
) -> None:
    """Send a file at a policy's rate. Exits 1 unless the receiver has it whole."""
    from controller_apps.rate_control.policies import Interruptible, Kernel, make_policy
    from controller_apps.rate_control.shim import control_beneath
    from controller_apps.rate_control.transport import datagrams, transfer
    from controller_apps.rate_control.transport.addresses import Endpoint
    from controller_apps.rate_control.transport.streams import Source

    _refuse_raw_udp(raw, udp)
    if file and duration:
        raise InputError("give a file or a --duration, not both: a file is sent whole")
    endpoint, seconds = Endpoint.parse(receiver), None if file else time_between("--duration", duration or "10s", 0.01)
    made = make_policy(policy)
    if udp and isinstance(made, Kernel):
        raise InputError(f"{policy} is the kernel's control for TCP, and cannot run over UDP")
    with closing(Source(file, seconds)) as source:
        if udp and not isinstance(made, Kernel):
            summary = datagrams.send_udp(endpoint, source, Interruptible(made), hints)
        else:
            control_beneath(made)  # So that one that is not allowed is refused before the receiver hears of us.
            summary = transfer.send_tcp(endpoint, source, lambda: made, hints, raw)
    figures: dict[str, Any] = {"policy": policy, **summary.figures(source.bytes)}
    if as_json:
        print_json(figures)
    else:
        print(
            f"sent {figures['bytes']:,} bytes in {format_time(figures['seconds'])}: {format_rate(figures['goodput'])}, "
            f"p95 queueing delay {figures['p95_queue_ms']:.1f}ms, loss {figures['loss']:.1%}, "
            + (f"with hints for {figures['hinted']:.0%} of the time" if figures["hinted"] else "with no hint")
            + (f", on the kernel's {summary.beneath}" if summary.beneath else "")
        )


@live.command()
def receive(
    listen: Annotated[str, typer.Argument(metavar="[HOST:]PORT", help="With no host, on every address.")],
    file: Annotated[
        Path | None, typer.Argument(help="Or - for standard output. Default: only count the bytes.")
    ] = None,
    udp: Udp = False,
    raw: Raw = False,
    as_json: AsJson = False,
) -> None:
    """Receive one transfer. The file appears only if all of it came."""
    import socket

    from controller_apps.rate_control.transport import datagrams, transfer
    from controller_apps.rate_control.transport.addresses import Endpoint
    from controller_apps.rate_control.transport.streams import Sink

    _refuse_raw_udp(raw, udp)
    endpoint = Endpoint.parse(listen, default_host="")
    if as_json and str(file) == "-":
        raise InputError("--json needs standard output, so give a file to write to")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with Sink(file) as sink, endpoint.listen(socket.SOCK_DGRAM if udp else socket.SOCK_STREAM) as listener:
        note(f"Listening on {'UDP' if udp else 'TCP'} {endpoint}")
        if udp:
            datagrams.receive_udp(listener, sink.write, sink.finish)
        else:
            transfer.receive_tcp(listener, sink.write, sink.finish, raw)
    if as_json:
        print_json({"bytes": sink.bytes})
    else:
        (note if str(file) == "-" else print)(f"received {sink.bytes:,} bytes")


@live.command()
def proxy(
    listen: Annotated[str, typer.Argument(metavar="[HOST:]PORT", help="With no host, on 127.0.0.1.")],
    target: Annotated[str, typer.Argument(metavar="HOST:PORT", help="Where each connection is passed on to.")],
    policy: PolicyName = "default",
    hints: Hints = True,
) -> None:
    """Pass TCP connections on, and pace what this host sends in them. Runs until it is stopped."""
    import asyncio

    from controller_apps.rate_control.policies import POLICIES, make_policy
    from controller_apps.rate_control.shim import control_beneath
    from controller_apps.rate_control.transport.addresses import Endpoint
    from controller_apps.rate_control.transport.proxy import Proxy

    here, there = Endpoint.parse(listen, default_host="127.0.0.1"), Endpoint.parse(target)
    beneath = control_beneath(make_policy(policy))  # A policy that cannot run is refused now.
    server = Proxy(there, POLICIES.find(policy), hints)
    with here.listen() as listener:
        server.refuse_loop(listener)
        note(f"Listening on TCP {here}, and passing connections on to {there}, paced on the kernel's {beneath}")
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        asyncio.run(server.serve(listener))


@live.command()
def flows(as_json: AsJson = False) -> None:
    """List the flows that the controller gives hints to."""
    from flowhelm.core.client import Client

    print_list(Client.find().get("/paced"), _row, "There are no paced flows.", as_json)


def _refuse_raw_udp(raw: bool, udp: bool) -> None:
    if raw and udp:
        raise InputError("--raw is for TCP: give it or --udp, not both")


def _row(flow: dict[str, Any]) -> dict[str, object]:
    return {
        "flow": flow["name"],
        "host": flow["host"],
        "rate": format_rate(flow["rate"]),
        "share": format_rate(flow["share"]) if flow["share"] else "unknown",
        "state": ", ".join(state for state in ("idle", "contested") if flow[state]) or "busy",
    }
