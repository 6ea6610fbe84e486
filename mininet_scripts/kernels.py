"""The two kernels that a testbed can run on."""

import os
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path

from mininet_scripts import registry
from mininet_scripts.sandbox import OVS_ENVIRONMENT, run_sandboxed
from mininet_scripts.system import GUEST_PACKAGES, PACKAGES, is_guest, require_root_and_tools, require_tools


class Kernel(StrEnum):
    HOST = "host"
    GUEST = "guest"

    @classmethod
    def current(cls) -> "Kernel":
        return cls.GUEST if is_guest() else cls.HOST

    @property
    def default_topology(self) -> str:
        """Probing the links of twenty switches would take most of the guest's one processor."""
        return "leafspine:2,2" if self is Kernel.GUEST else "fattree:4"

    def require(self) -> None:
        """Raises if this machine or this user cannot run a testbed on it."""
        if self is Kernel.HOST:
            require_root_and_tools()
        else:
            require_tools(PACKAGES | GUEST_PACKAGES)

    def run_sandboxed(self, body: Callable[[], int], folder: Path) -> int:
        """For the guest, the body must be one that can be pickled."""
        if self is Kernel.HOST:
            return run_sandboxed(body, folder / registry.PID_FILE)
        from mininet_scripts.guest.machine import boot

        with boot(folder) as guest:
            return guest.run_sandboxed(body, pid_file=folder / registry.PID_FILE)

    def execute(self, command: Sequence[str], folder: Path) -> int:
        """Runs a command in the namespaces of the testbed that is up in this folder, and returns its exit status."""
        state = folder if self is Kernel.HOST else folder / registry.GUEST_FOLDER
        pid = (state / registry.PID_FILE).read_text()
        enter = ["nsenter", f"--target={pid}", "--net", "--mount", "--pid", f"--wd=/proc/{pid}/root{Path.cwd()}", "--"]
        environment = {**os.environ, **OVS_ENVIRONMENT, "FLOWHELM_STATE_DIR": str(state)}
        if self is Kernel.HOST:
            os.execvpe("nsenter", [*enter, *command], environment)
        from mininet_scripts.guest.machine import SOCKET
        from mininet_scripts.guest.remote import run_remotely

        return run_remotely(folder / SOCKET, [*enter, *command], environment)
