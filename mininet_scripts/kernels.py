"""The two kernels that a testbed can run on."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

from mininet_scripts import registry
from mininet_scripts.sandbox import run_sandboxed
from mininet_scripts.system import GUEST_PACKAGES, PACKAGES, require_root_and_tools, require_tools


class Kernel(StrEnum):
    HOST = "host"
    GUEST = "guest"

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
