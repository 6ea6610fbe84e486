"""What `flowhelm testbed run` and `up` do, from the empty sandbox to the exit status."""

import importlib
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import networkx as nx
from mininet.log import setLogLevel

from flowhelm.core.errors import FlowhelmError, InputError
from flowhelm.core.output import note, print_json
from mininet_scripts import registry
from mininet_scripts.prompt import Prompt
from mininet_scripts.sandbox import run_sandboxed
from mininet_scripts.scenes.check import Check
from mininet_scripts.system import require_root_and_tools
from mininet_scripts.testbed import Testbed
from topologies.model import Topology

# A scene has to fill links, which software switches on a small machine can do at this rate. A scene may
# state its own `CAPACITY`, and in `APPS` what the controller runs for it besides slicing.
SCENE_CAPACITY = 20_000_000


def run_scenes(scenes: Sequence[str], topology: Topology, as_json: bool) -> int:
    if len(topology.attached_hosts) < 2 or not nx.is_connected(topology.graph):
        raise InputError("scenes need a connected topology with at least two hosts")
    require_root_and_tools()
    statuses = []
    for scene in scenes:
        with registry.testbed_folder() as folder:
            status = run_sandboxed(partial(_play, scene, topology, folder, as_json), folder / registry.PID_FILE)
            if status > 128:
                return status
            if status:
                note(f"Scene {scene} failed. Its logs and flow dumps are in {registry.keep_logs(folder)}")
            statuses.append(status)
    if not any(statuses):
        note("Every check passed.")
    return max(statuses)


def stay_up(topology: Topology, capacity: int, apps: Sequence[str]) -> int:
    require_root_and_tools()
    is_interactive = sys.stdin.isatty()

    def serve() -> int:
        testbed = _start(topology, folder, capacity, None, apps)
        note(f"Testbed {folder.name} is up, and its controller logs to {testbed.controller.log_file}")
        note("In another terminal, try `flowhelm flows s1` or `flowhelm testbed exec h1 -- ping 10.0.0.2`.")
        setLogLevel("output")
        if is_interactive:
            Prompt(testbed.net)
            return 0
        # Lines on standard input are commands too. Without `exit`, it stays up until it is stopped.
        prompt = Prompt(testbed.net, script="/dev/null")
        if not any(prompt.onecmd(line) for line in sys.stdin):
            while True:
                signal.pause()
        return 0

    with registry.testbed_folder() as folder:
        return run_sandboxed(serve, folder / registry.PID_FILE, keep_ctrl_c=is_interactive)


def _start(topology: Topology, folder: Path, capacity: int, ceiling: int | None, apps: Sequence[str] = ()) -> Testbed:
    note(f"Starting {len(topology.switches)} switches and {len(topology.attached_hosts)} hosts ...")
    testbed = Testbed(topology, folder, capacity, ceiling, apps)
    (folder / registry.READY_FILE).touch()
    return testbed


def _play(scene: str, topology: Topology, folder: Path, as_json: bool) -> int:
    script = importlib.import_module(f"mininet_scripts.scenes.{scene}")
    capacity = getattr(script, "CAPACITY", SCENE_CAPACITY)
    testbed = _start(topology, folder, capacity, capacity, getattr(script, "APPS", ()))
    note(f"Scene {scene}, on the {testbed.datapath} datapath:")
    failed = False
    for check in _checks(script.play, testbed):
        if as_json:
            print_json({"scene": scene, **check._asdict()})
        else:
            print(check.line(scene), flush=True)
        if not check.passed and not failed:
            failed = True
            testbed.save_tables(scene)
    return int(failed)


def _checks(play: Callable[[Testbed], Iterator[Check]], testbed: Testbed) -> Iterator[Check]:
    try:
        yield from play(testbed)
    except (FlowhelmError, OSError) as error:
        yield Check(f"the scene runs to its end: {error}", False, None, "", None)
