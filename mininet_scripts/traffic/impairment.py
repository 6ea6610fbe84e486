"""Delays and loses what network devices send: with netem where the kernel has it, and else in `delay_line`."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from flowhelm.core.errors import SetupError
from mininet_scripts import delay_line
from mininet_scripts.delay_line import MOST_FRAMES_HELD, Impairment
from mininet_scripts.sandbox import in_network_namespace
from mininet_scripts.shaping import EVERY_PACKET, ifb_name, quietly_up, redirect_commands
from mininet_scripts.system import run_batch

_TUNSETIFF, _TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


@cache
def has_netem() -> bool:
    trial = ["unshare", "--net", "tc", "qdisc", "add", "dev", "lo", "root", "netem"]
    return subprocess.run(trial, capture_output=True).returncode == 0


@contextmanager
def impaired(host: Any, delay: float = 0, loss: float = 0) -> Iterator[None]:
    """For what a Mininet host sends."""
    namespace, undo = f"/proc/{host.pid}/ns/net", ExitStack()
    try:
        in_network_namespace(namespace, lambda: impair({str(host.defaultIntf()): Impairment(delay, loss=loss)}, undo))
        yield
    finally:
        in_network_namespace(namespace, undo.close)


def impair(devices: Mapping[str, Impairment], undo: ExitStack) -> None:
    """For devices of the caller's network namespace, until `undo` is closed."""
    if devices:
        (_add_netem if has_netem() else _add_delay_line)(devices, undo)


def _add_netem(devices: Mapping[str, Impairment], undo: ExitStack) -> None:
    def options(delay: float, jitter: float, loss: float) -> str:
        # With a rate, however high, netem keeps the order of packets.
        return f"delay {delay * 1e6:.0f}us {jitter * 1e6:.0f}us loss {loss:%} rate 1tbit limit {MOST_FRAMES_HELD}"

    run_batch("tc", lines=(f"qdisc add dev {name} root netem {options(*figures)}" for name, figures in devices.items()))
    undo.callback(run_batch, "tc", lines=[f"qdisc del dev {name} root" for name in devices])


def _add_delay_line(devices: Mapping[str, Impairment], undo: ExitStack) -> None:
    """A device's frames are turned aside into a tap, and come back from it to leave as they would have."""
    taps = {device: f"delay{socket.if_nametoindex(device)}" for device in devices}
    with ExitStack() as opened:
        figures = [(_open_tap(taps[device], opened), *impairment) for device, impairment in devices.items()]
        # It stands for cables, so it does not wait its turn.
        command = ["nice", "-n", "-15", sys.executable, "-I", "-S", delay_line.__file__]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = undo.enter_context(subprocess.Popen(command, pass_fds=[tap for tap, *_ in figures], **pipes))  # type: ignore[call-overload]
    undo.callback(process.kill)
    with process.stdin:
        process.stdin.write(json.dumps(figures).encode())
    if not process.stdout.readline():
        raise SetupError("the process that delays links did not start")
    run_batch("ip", lines=map(quietly_up, taps.values()))
    present = {name for _, name in socket.if_nameindex()}
    run_batch("tc", lines=(line for device, tap in taps.items() for line in _diverting(device, tap, present)))
    undo.callback(run_batch, "tc", lines=[f"filter del dev {name} egress pref {n}" for name in taps for n in (2, 1)])


def _diverting(device: str, tap: str, present: set[str]) -> Iterator[str]:
    queues = ifb_name(socket.if_nametoindex(device))
    onward = f"action mirred egress redirect dev {queues}" if queues in present else "classid 1:1"
    yield from redirect_commands(tap, "ingress", device)
    yield f"qdisc replace dev {device} clsact"
    yield f"filter add dev {device} egress pref 1 {EVERY_PACKET} indev {tap} {onward}"
    yield f"filter add dev {device} egress pref 2 {EVERY_PACKET} action mirred egress redirect dev {tap}"


def _open_tap(name: str, stack: ExitStack) -> int:
    """The device lasts as long as some process holds the descriptor."""
    tap = os.open("/dev/net/tun", os.O_RDWR)
    stack.callback(os.close, tap)
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TAP_WITHOUT_HEADER))
    return tap
