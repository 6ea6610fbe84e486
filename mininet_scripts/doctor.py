"""What this machine has of all that Flowhelm can use. The kernel is tried, not asked, in a sandbox."""

import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from flowhelm.core.errors import SetupError
from flowhelm.core.settings import make_private_dir, state_dir
from mininet_scripts.system import GUEST_PACKAGES, PACKAGES, has_tool

_VETH = "ip link add name near type veth peer name far"
_KERNEL_TRIALS = {
    "veth": _VETH,
    "ifb": "ip link add name near type ifb",
    "tun": "ip tuntap add name near mode tap",
    "sch_htb": f"{_VETH} && tc qdisc add dev near root htb",
    "sch_tbf": f"{_VETH} && tc qdisc add dev near root tbf rate 1gbit burst 9000 limit 9000",
    "act_mirred": f"{_VETH} && tc qdisc add dev near clsact && "
    "tc filter add dev near egress u32 match u32 0 0 action mirred egress redirect dev far",
}
_TCP_SYSCTLS = Path("/proc/sys/net/ipv4")
_EXTRAS = {"torch": ("train", "training"), "distributed": ("cluster", "--scheduler")}


class Finding(NamedTuple):
    thing: str
    present: bool
    needed_for: str
    remedy: str
    optional: bool = False


def examine() -> Iterator[Finding]:
    yield _state_folder()
    is_final = sys.version_info.releaselevel == "final"
    yield Finding("a final release of Python", is_final, "training", "use another Python", optional=True)
    for tool, package in PACKAGES.items():
        yield Finding(tool, has_tool(tool), "the testbed", f"sudo apt-get install {package}")
    has_guest = all(map(has_tool, GUEST_PACKAGES))
    remedy = "run it with sudo, and this too, to try the kernel; `--kernel guest` needs no root"
    yield Finding("root", os.geteuid() == 0, "the testbed on this machine's kernel", remedy, optional=has_guest)
    if os.geteuid() == 0 and has_tool("tc") and has_tool("unshare"):
        has_namespaces = _works("true")
        yield Finding("namespaces", has_namespaces, "the testbed", "run a container with --privileged")
        for module, trial in _KERNEL_TRIALS.items() if has_namespaces else ():
            remedy = f"sudo modprobe {module}; on Ubuntu it may be in linux-modules-extra"
            yield Finding(f"the kernel's {module}", _works(trial), "the testbed", remedy)
    for tool, package in GUEST_PACKAGES.items():
        yield Finding(tool, has_tool(tool), "--kernel guest", f"sudo apt-get install {package}", optional=True)
    yield _congestion_control()
    for module, (extra, purpose) in _EXTRAS.items():
        remedy = f"in Flowhelm's folder, pip install '.[{extra}]'"
        yield Finding(module, find_spec(module) is not None, purpose, remedy, optional=True)


def _state_folder() -> Finding:
    try:
        is_usable = os.access(make_private_dir(state_dir()), os.W_OK)
    except SetupError:
        is_usable = False
    return Finding(str(state_dir()), is_usable, "stored state", "set FLOWHELM_STATE_DIR to a folder you can write to")


def _congestion_control() -> Finding:
    """What runs beneath a plain user's paced sockets. It is read, since a trial by root would load BBR's module."""
    files = (_TCP_SYSCTLS / f"tcp_{name}congestion_control" for name in ("", "allowed_"))
    allowed = [name for file in files if file.exists() for name in file.read_text().split()]
    beneath = next((name for name in ("bbr", "cubic", *allowed) if name in allowed), "the default control")
    purpose = f"pacing that random loss does not slow, as it does on {beneath}" if beneath != "bbr" else "pacing"
    remedy = "sudo modprobe tcp_bbr, and see that net.ipv4.tcp_allowed_congestion_control has bbr"
    return Finding("bbr beneath paced TCP", beneath == "bbr", purpose, remedy, optional=True)


def _works(trial: str) -> bool:
    sandbox = ["unshare", "--net", "--mount", "--pid", "--fork"]
    return subprocess.run([*sandbox, "sh", "-c", trial], capture_output=True).returncode == 0
