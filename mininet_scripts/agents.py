"""A `flowhelm agent` process for all switches of a testbed, started as a user would."""

import sys
import time
from pathlib import Path
from typing import Any, Self

from flowhelm.core.errors import SetupError
from mininet_scripts.controller import Controller
from mininet_scripts.system import run, start_logged
from switch_models.agent.bridges import agent_port_name

# In milliseconds. Open vSwitch would bring its counters up to date only at every fifth poll, and would go through
# all flows of the last 10 s after each new entry.
_TUNING = "other_config:max-revalidator=100", "other_config:max-idle=500"


class Agents:
    """Runs inside a `with` block. The controller must run `controller_apps.elephants`."""

    def __init__(self, controller: Controller, *options: object) -> None:
        self._controller = controller
        self._command = [sys.executable, "-P", "-m", "flowhelm.cli", "agent", *map(str, options)]
        self.log_file = controller.log_file.with_name("agent.log")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def start(self) -> None:
        """Returns when the controller has heard from every switch's agent."""
        self.launch()
        self.statistics()

    def launch(self) -> None:
        run("ovs-vsctl", "set", "Open_vSwitch", ".", *_TUNING)
        self.process = start_logged(self._command, self.log_file)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def statistics(self) -> dict[str, dict[str, int]]:
        """By switch, from the agents' next reports, which takes up to a second."""
        asked = time.monotonic()
        found: list[Any] = []

        def are_fresh() -> bool:
            if self.process.poll() is not None:
                raise SetupError(f"the agent ended: {self.log_file.read_text().strip().rpartition(chr(10))[2]}")
            waited = time.monotonic() - asked
            found[:] = self._controller.api.get("/agents")
            return all(agent["statistics"] and agent["statistics_age"] < waited for agent in found)

        self._controller.wait_until(are_fresh, "hear from the agents")
        return {
            agent["switch"]: agent["statistics"]
            | {key: agent[key] for key in ("report_bytes", "reports_lost", "verdicts")}
            for agent in found
        }


def copies_made(bridge: str) -> int:
    """Counts the packets that a bridge has sent to its agent's port.

    The kernel counts them as received on either datapath, where OpenFlow's port counters differ in direction. The
    miss rule's counter would not do either: Open vSwitch credits a flow's latest misses to its new entry.
    """
    return int(Path(f"/sys/class/net/{agent_port_name(bridge)}/statistics/rx_packets").read_text())
