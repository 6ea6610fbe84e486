"""How fast a controller connects a plain Mininet, and how much traffic its restart or a link failure costs.

Each controller is measured from outside, at the hosts' sockets, with OpenFlow 1.3 switches that dial as soon
as it listens. Loss is that of a 1 kHz UDP stream, so a packet is a millisecond.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from flowhelm.core.output import note, print_table
from mininet_scripts import emulation
from mininet_scripts.sandbox import run_sandboxed
from mininet_scripts.system import require_root_and_tools, run, wait_until
from mininet_scripts.traffic.streams import Stream, unreached
from topologies.catalogue import load_topology
from topologies.model import Topology

Launcher = Callable[[Any, Path], subprocess.Popen[bytes]]

PATIENCE_SECONDS = 90
STEADY_SECONDS = 2


def launch_flowhelm(_net: Any, folder: Path) -> subprocess.Popen[bytes]:
    command = [Path(sys.executable).with_name("ryu-manager"), "--state-dir", folder, "controller_apps.fabric"]
    return subprocess.Popen(command, stderr=(folder / "controller.log").open("a"))


def launch_faucet(venv: Path, net: Any, folder: Path) -> subprocess.Popen[bytes]:
    """One stack with one VLAN, and Faucet's own defaults otherwise."""
    datapaths = {switch.name: {"dp_id": int(switch.dpid, 16), "interfaces": {}} for switch in net.switches}
    datapaths[net.switches[0].name]["stack"] = {"priority": 1}
    for link in net.links:
        for near, far in permutations((link.intf1, link.intf2)):
            if near.node in net.switches:
                stack = {"stack": {"dp": far.node.name, "port": far.node.ports[far]}}
                interface = stack if far.node in net.switches else {"native_vlan": "all"}
                datapaths[near.node.name]["interfaces"][near.node.ports[near]] = interface
    (folder / "faucet.yaml").write_text(yaml.safe_dump({"vlans": {"all": {"vid": 100}}, "dps": datapaths}))
    environment = os.environ | {
        "PATH": f"{venv / 'bin'}:{os.environ['PATH']}",
        "FAUCET_CONFIG": str(folder / "faucet.yaml"),
        "FAUCET_LOG": str(folder / "faucet.log"),
        "FAUCET_EXCEPTION_LOG": str(folder / "exception.log"),
    }
    log = (folder / "controller.log").open("a")
    return subprocess.Popen([venv / "bin/faucet"], env=environment, stdout=log, stderr=log)


def is_listening() -> bool:
    sockets = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(fields[1].endswith(f":{emulation.OPENFLOW_PORT:04X}") and fields[3] == "0A" for fields in sockets)


def wait_until_steady(stream: Stream, seconds: float = STEADY_SECONDS) -> None:
    """Until the stream has run for that long, from now on, with no gap."""
    first = stream.sent

    def is_steady() -> bool:
        recent = stream.arrivals[-int(1000 * seconds) :]
        is_whole = len(recent) == 1000 * seconds and recent[-1].number - recent[0].number < len(recent) + 5
        return is_whole and recent[0].number >= first

    if not wait_until(is_steady, PATIENCE_SECONDS, interval=0.2):
        note("  the stream did not recover: its loss is a lower bound")


def measure(launch: Launcher, topology: Topology, launch_only: bool, folder: Path) -> int:
    net = emulation.build_network(topology, emulation.start_open_vswitch(folder), protocols="OpenFlow13")
    net.controllers.clear()
    net.start()
    target = f"tcp:127.0.0.1:{emulation.OPENFLOW_PORT}"

    started = time.monotonic()
    controller = launch(net, folder)
    wait_until(is_listening, PATIENCE_SECONDS, interval=0.005)
    run("ovs-vsctl", *(word for switch in net.switches for word in ("--", "set-controller", switch, target)))
    if missing := unreached(permutations(net.hosts, 2), seconds=PATIENCE_SECONDS, retry=0.25):
        note(f"  {len(missing)} pairs never reached each other: the launch time is a lower bound")
    figures = {"launch": [time.monotonic() - started], "restart": [], "cut": [], "return": []}

    if not launch_only:
        with Stream(net.hosts[0], net.hosts[len(net.hosts) // 2]) as stream:
            wait_until_steady(stream)
            controller.kill()
            controller.wait()
            controller = launch(net, folder)
            wait_until_steady(stream, seconds=12)  # Long enough for every switch to have dialled again.
        figures["restart"].append(stream.lost)

        host_on = {link.intf2.node: link.intf1.node for link in net.links if link.intf1.node in net.hosts}
        for link in net.links:
            ends = link.intf1, link.intf2
            if all(end.node in host_on for end in ends):
                hosts = [host_on[end.node] for end in ends]
                with ExitStack() as failure:
                    with Stream(*hosts) as stream:
                        wait_until_steady(stream, seconds=1)
                        failure.enter_context(emulation.cut(*(end.name for end in ends)))
                        wait_until_steady(stream)
                    figures["cut"].append(stream.lost)
                    with Stream(*hosts) as stream:
                        failure.close()
                        wait_until_steady(stream)
                    figures["return"].append(stream.lost)
                note(f"  {link}: {figures['cut'][-1]} ms lost going down, {figures['return'][-1]} ms coming back")
    (folder / "figures.json").write_text(json.dumps(figures))
    return 0


def summary(values: list[float], unit: str) -> str:
    return f"{statistics.median(values):.5g} {unit} (worst {max(values):.5g}, n={len(values)})" if values else "-"


def main(
    faucet: Annotated[Path | None, typer.Option(help="A virtual environment with Faucet in it.")] = None,
    topology: Annotated[
        str, typer.Option(help="One in which no link is the only way, with a host a switch.")
    ] = "topozoo/Abilene",
    runs: Annotated[int, typer.Option(help="Of the launch. The failures are measured in the first.")] = 3,
    launch_only: Annotated[bool, typer.Option("--launch-only")] = False,
) -> None:
    require_root_and_tools()
    launchers = {"Flowhelm": launch_flowhelm} | (
        {"Faucet": partial(launch_faucet, faucet.absolute())} if faucet else {}
    )
    results = {name: {"launch": [], "restart": [], "cut": [], "return": []} for name in launchers}
    for number in range(runs):
        for name, launch in launchers.items():
            note(f"{name}, run {number + 1} of {runs}")
            with tempfile.TemporaryDirectory() as folder:
                if run_sandboxed(
                    partial(measure, launch, load_topology(topology), launch_only or number > 0, Path(folder))
                ):
                    raise typer.Exit(1)
                for key, values in json.loads(Path(folder, "figures.json").read_text()).items():
                    results[name][key] += values
    rows = {
        "launch": ("launch until all hosts reach each other", "s"),
        "restart": ("lost when the controller is killed and restarted", "ms"),
        "cut": ("lost when a link goes down", "ms"),
        "return": ("lost when it comes back", "ms"),
    }
    print_table(
        [f"{topology}: medians", *results],
        (
            [label, *(summary(figures[key], unit) for figures in results.values())]
            for key, (label, unit) in rows.items()
        ),
    )


if __name__ == "__main__":
    typer.run(main)
