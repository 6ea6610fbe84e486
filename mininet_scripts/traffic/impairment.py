"""Delays and loses what a host sends: with netem where the kernel has it, and with VDE's wirefilter elsewhere."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from flowhelm.core.errors import SetupError
from mininet_scripts.shaping import redirect_commands
from mininet_scripts.system import has_tool, run, run_batch, wait_until

_NETEM_PACKETS = 100_000


@contextmanager
def impaired(host: Any, delay: float = 0, loss: float = 0) -> Iterator[None]:
    device = str(host.defaultIntf())
    netem = f"netem delay {delay * 1000}ms loss {loss * 100}% limit {_NETEM_PACKETS}"
    with ExitStack() as stack:
        try:
            _tc(host, f"qdisc add dev {device} root {netem}")
            stack.callback(_tc, host, f"qdisc del dev {device} root")
        except SetupError:
            stack.enter_context(_through_wirefilter(host, device, delay, loss))
        yield


@contextmanager
def _through_wirefilter(host: Any, device: str, delay: float, loss: float) -> Iterator[None]:
    """Frames are turned aside into one tap device, and come back out of another to leave as they would have."""
    if not (has_tool("vde_switch") and has_tool("wirefilter")):
        raise SetupError("this kernel has no netem, so delay needs the packages vde-switch and vde-wirefilter")
    with ExitStack() as stack:
        hub = stack.enter_context(tempfile.TemporaryDirectory()) + "/hub"
        for tap in ("wire-in", "wire-out"):
            setup = f"tuntap add {tap} mode tap", f"link set {tap} addrgenmode none", f"link set {tap} up"
            run_batch("ip", "-netns", host.name, lines=setup)
            stack.callback(run, "ip", "-netns", host.name, "link", "del", tap)
        # Of wirefilter's two ends, only the second can be a tap.
        stack.enter_context(_attached(host, "wire-in", "vde_switch", "--hub", "--tap", "wire-in", "--sock", hub))
        options = "-d", f"{delay * 1000}", "-l", f"{loss * 100}"
        stack.enter_context(_attached(host, "wire-out", "wirefilter", "-v", f"{hub}:tap://wire-out", *options))
        _tc(host, *redirect_commands("wire-out", "ingress", device))
        add_hook, divert = redirect_commands(device, "egress", "wire-in")
        let_pass = f"filter add dev {device} egress pref 1 protocol all u32 match u32 0 0 indev wire-out classid 1:1"
        _tc(host, add_hook, let_pass, divert)
        stack.callback(_tc, host, f"qdisc del dev {device} clsact")
        yield


@contextmanager
def _attached(host: Any, tap: str, *command: str) -> Iterator[None]:
    """Runs a program from when it has opened its tap. It stands for a cable, so it does not wait its turn."""
    inside = "nsenter", f"--net=/proc/{host.pid}/ns/net"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*inside, "nice", "-n", "-10", *command], stdin=subprocess.PIPE, **quiet) as process:  # type: ignore[call-overload]
        try:
            if not wait_until(lambda: "LOWER_UP" in run(*inside, "ip", "link", "show", tap), seconds=5):
                raise SetupError(f"{command[0]} did not start")
            yield
        finally:
            process.kill()


def _tc(host: Any, *lines: str) -> None:
    run_batch("tc", "-netns", host.name, lines=lines)
