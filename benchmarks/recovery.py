"""How fast a controller connects a plain Mininet, and how much traffic its restart or a link failure costs.

Each controller is measured from outside, at the hosts' sockets, with OpenFlow 1.3 switches that dial as soon
as it listens. Loss is that of a 1 kHz UDP stream, so a packet is a millisecond.
"""

import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import permutations, product
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from benchmarks.table import Places, Row, print_rows, sandboxed
from flowhelm.core.errors import SetupError
from flowhelm.core.output import note
from mininet_scripts import emulation
from mininet_scripts.system import run, wait_until
from mininet_scripts.traffic.streams import Stream, unreached
from topologies.catalogue import load_topology
from topologies.model import Topology

Launcher = Callable[[Any, Path], subprocess.Popen[bytes]]

PATIENCE_SECONDS = 90
STEADY_SECONDS = 2
_FIGURES = {
    "launch": ("launch until all hosts reach each other", "s"),
    "restart": ("lost when the controller restarts", "ms"),
    "cut": ("lost when a link goes down", "ms"),
    "return": ("lost when it comes back", "ms"),
}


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


def measure(launch: Launcher, topology: Topology, cuts: int, folder: Path) -> Iterator[tuple[str, float]]:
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
    yield "launch", time.monotonic() - started
    if not cuts:
        return

    with Stream(net.hosts[0], net.hosts[len(net.hosts) // 2]) as stream:
        wait_until_steady(stream)
        controller.kill()
        controller.wait()
        controller = launch(net, folder)
        wait_until_steady(stream, seconds=12)  # Long enough for every switch to have dialled again.
    yield "restart", stream.lost

    host_on = {link.intf2.node: link.intf1.node for link in net.links if link.intf1.node in net.hosts}
    cables = [(link.intf1, link.intf2) for link in net.links if {link.intf1.node, link.intf2.node} <= host_on.keys()]
    for ends in cables[:cuts]:
        hosts = [host_on[end.node] for end in ends]
        with ExitStack() as failure:
            with Stream(*hosts) as stream:
                wait_until_steady(stream, seconds=1)
                failure.enter_context(emulation.cut(*(end.name for end in ends)))
                wait_until_steady(stream)
            yield "cut", stream.lost
            with Stream(*hosts) as stream:
                failure.close()
                wait_until_steady(stream)
            yield "return", stream.lost


def compare(faucet: Path | None, topology: str, runs: int, cuts: int) -> Iterator[Row]:
    """The failures are measured in the first run."""
    ours, theirs = defaultdict(list), defaultdict(list)
    contenders = [(launch_flowhelm, ours), *([(partial(launch_faucet, faucet.absolute()), theirs)] if faucet else [])]
    for number, (launch, figures) in product(range(runs), contenders):
        for key, value in sandboxed(partial(measure, launch, load_topology(topology), 0 if number else cuts)):
            figures[key].append(value)
    for key, values in ours.items():
        label, unit = _FIGURES[key]
        for what, pick in ((f"median of {len(values)}", statistics.median), ("worst", max))[: 1 + (len(values) > 3)]:
            row = Row(f"{label}: {what}", "sockets", topology, pick(values), unit)
            yield row._replace(peer="Faucet", theirs=pick(theirs[key])) if faucet else row


def rows(places: Places) -> Iterator[Row]:
    has_faucet = (places.faucet / "bin/faucet").exists()
    yield from compare(places.faucet if has_faucet else None, "topozoo/Abilene", runs=1, cuts=1)
    if not has_faucet:
        raise SetupError(f"Faucet is not in {places.faucet}")


def main(
    faucet: Annotated[Path | None, typer.Option(help="A virtual environment with Faucet in it.")] = None,
    topology: Annotated[
        str, typer.Option(help="One in which no link is the only way, with a host a switch.")
    ] = "topozoo/Abilene",
    runs: Annotated[int, typer.Option(help="Of the launch.")] = 3,
    cuts: Annotated[int, typer.Option(help="The most links to cut. With 0, only the launch is measured.")] = 20,
) -> None:
    print_rows(list(compare(faucet, topology, runs, cuts)))


if __name__ == "__main__":
    typer.run(main)
