"""Running the system's tools, and waiting for things to happen."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from flowhelm.core.errors import SetupError

PACKAGES = {
    "ovs-vswitchd": "openvswitch-switch",
    "mnexec": "mininet",
    "ifconfig": "net-tools",
    "tc": "iproute2",
    "ethtool": "ethtool",
    "unshare": "util-linux",
}
GUEST_PROGRAM = "linux.uml"
GUEST_PACKAGES = {GUEST_PROGRAM: "user-mode-linux", "modprobe": "kmod"}


def require_root_and_tools() -> None:
    if os.geteuid() != 0:
        raise SetupError("the testbed needs root to use network namespaces: run this with sudo, or `--kernel guest`")
    require_tools(PACKAGES)


def require_tools(packages: dict[str, str]) -> None:
    if missing := [package for tool, package in packages.items() if not has_tool(tool)]:
        raise SetupError(f"the testbed needs the packages {', '.join(missing)}: see `flowhelm doctor`")


@cache
def is_guest() -> bool:
    """Whether this is User-mode Linux, which has one processor and slow system calls, and so suits a light load."""
    return "User Mode Linux" in Path("/proc/cpuinfo").read_text()


def has_tool(name: str) -> bool:
    """Also puts the system's own folders on the path, which sudo or su may have left off."""
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    return shutil.which(name) is not None


def run(*command: object, stdin: str = "") -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise SetupError(f"`{' '.join(words)[:100]}` failed: {' '.join(result.stderr.split())}")
    return result.stdout


def run_batch(*tool: str, lines: Iterable[str]) -> None:
    """Many `ip` or `tc` commands in one process."""
    run(*tool, "-batch", "-", stdin="".join(f"{line}\n" for line in lines))


def start_logged(command: list[str], log_file: Path) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that Ctrl-C at Mininet's prompt does not reach it."""
    with log_file.open("a") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    keep_priority(process.pid)
    return process


def keep_priority(pid: int) -> None:
    """For a process in a session of its own. Linux may share the CPU among sessions, and then ignores its nice."""
    with suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text(str(os.getpriority(os.PRIO_PROCESS, pid)))


def wait_until(condition: Callable[[], object], seconds: float, interval: float = 0.02) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval)
    return True
