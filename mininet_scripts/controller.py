"""A `ryu-manager` process, started as a user would."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from flowhelm.core.client import Client
from flowhelm.core.errors import SetupError
from mininet_scripts.emulation import OPENFLOW_PORT
from mininet_scripts.system import is_guest, start_logged, wait_until

APPS = ("controller_apps.fabric", "controller_apps.slicing", "controller_apps.api")
ALL_APPS = (*APPS, "controller_apps.multicast", "controller_apps.elephants", "controller_apps.rate_control")
_PATIENCE_SECONDS = 180 if is_guest() else 60
_STARTED = b"ryu-manager: listening for switches"


def users_arguments(config: Path | None, settings: Sequence[str], apps: Sequence[str]) -> list[str]:
    """For a testbed's controller, which listens where the bridges dial whatever the config says."""
    return [
        *("--ofp-listen-host=127.0.0.1", f"--ofp-tcp-listen-port={OPENFLOW_PORT}"),
        *([f"--config={config.absolute()}"] if config else []),
        *(f"--set={setting}" for setting in settings),
        *apps,
    ]


class Controller:
    def __init__(self, folder: Path, *arguments: str) -> None:
        self._command = [
            sys.executable,
            "-P",
            "-m",
            "flowhelm.cli.ryu",
            "--state-dir",
            str(folder),
            *(arguments or APPS),
        ]
        self.log_file = folder / "controller.log"
        self.api = Client(folder)
        self.start()

    def start(self) -> None:
        self._logged_before = self.log_file.stat().st_size if self.log_file.exists() else 0
        self.process = start_logged(self._command, self.log_file)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def log(self) -> str:
        return self.log_file.read_text()

    def wait_until_listening(self) -> None:
        """Then every app has started, and the API listens if it is one of them."""

        def has_started() -> bool:
            return _STARTED in self.log_file.read_bytes()[self._logged_before :]

        wait_until(lambda: has_started() or self.process.poll() is not None, _PATIENCE_SECONDS)
        if not has_started():
            raise SetupError(f"the controller did not start: {self.log().strip().rpartition(chr(10))[2]}")

    def wait_until_settled(self, switches: int, links: int) -> None:
        """Waits for this many connected switches and working links, with every change installed."""

        def is_settled() -> bool:
            state = self.api.get("/network")
            counts = sum(s["connected"] for s in state["switches"]), sum(link["up"] for link in state["links"])
            return bool(state["settled"]) and counts == (switches, links)

        self.wait_until_listening()
        self.wait_until(is_settled, f"settle with {switches} switches and {links} links")

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        if not wait_until(condition, _PATIENCE_SECONDS, interval=0.1):
            raise SetupError(f"the controller did not {what} within {_PATIENCE_SECONDS} s")
