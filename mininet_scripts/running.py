"""What `flowhelm testbed run` does, from the empty sandbox to the exit status."""

import importlib
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import networkx as nx

from flowhelm.core.errors import FlowhelmError, InputError
from flowhelm.core.files import writing
from flowhelm.core.output import note, print_json
from flowhelm.core.units import format_rate
from mininet_scripts import registry
from mininet_scripts.kernels import Kernel
from mininet_scripts.recording import Recorder, Recording
from mininet_scripts.scenes.check import Check
from mininet_scripts.system import is_guest
from mininet_scripts.testbed import Testbed
from topologies.catalogue import load_topology
from topologies.model import Topology

# A scene has to fill links, which software switches on a small machine can do at this rate. A scene may
# state its own `CAPACITY` and `TOPOLOGY`, and in `APPS` what the controller runs for it besides slicing.
SCENE_CAPACITY = 20_000_000
_RECORDING_FILE = "recording.json"


def run_scenes(
    scenes: Sequence[str], topology: Topology | None, kernel: Kernel, as_json: bool, report: Path | None
) -> int:
    if topology and (len(topology.attached_hosts) < 2 or not nx.is_connected(topology.graph)):
        raise InputError("scenes need a connected topology with at least two hosts")
    kernel.require()
    # Or a scene would measure the network while numba takes the CPU.
    subprocess.run([sys.executable, "-P", "-m", "flowhelm.cli", "compile"], check=False)
    statuses, recordings = [], []
    with writing(report) if report else nullcontext() as draft:
        for scene in scenes:
            with registry.testbed_folder() as folder:
                play = partial(_play, scene, topology, folder, as_json, with_tables=bool(report))
                if (status := kernel.run_sandboxed(play, folder)) > 128:
                    sys.exit(status)
                if status:
                    note(f"Scene {scene} failed. Its logs and flow dumps are in {registry.keep_logs(folder)}")
                statuses.append(status)
                recordings.append(_read_recording(scene, folder))
        if draft:
            from mininet_scripts.report import write_report

            write_report(recordings, draft)
            note(f"The report is in {report}")
    if not any(statuses):
        note("Every check passed.")
    return max(statuses)


def _play(scene: str, topology: Topology | None, folder: Path, as_json: bool, with_tables: bool) -> int:
    script = importlib.import_module(f"mininet_scripts.scenes.{scene}")
    topology = topology or load_topology(getattr(script, "TOPOLOGY", Kernel.current().default_topology))
    capacity = getattr(script, "CAPACITY", SCENE_CAPACITY)
    note(f"Starting {len(topology.switches)} switches and {len(topology.attached_hosts)} hosts ...")
    testbed = Testbed(topology, folder, capacity, capacity, getattr(script, "APPS", ()))
    if not is_guest():
        registry.announce(folder, testbed.namespaces())
    note(f"Scene {scene}, on the {testbed.datapath} datapath:")
    size = (
        f"{len(topology.switches)} switches, {len(topology.attached_hosts)} hosts and links of {format_rate(capacity)}"
    )
    links = [link["ends"][::way] for link in testbed.api.get("/network")["links"] for way in (1, -1)]
    recording = Recording(scene=scene, setting=f"{size}, on the {testbed.datapath} datapath.")
    recorder = Recorder(
        recording, {testbed.interface(receiver): f"{sender} → {receiver}" for sender, receiver in links}
    )

    def record_tables() -> None:
        with suppress(FlowhelmError):  # The controller may be what failed.
            if with_tables and not recording.tables:
                recording.tables = testbed.api.get("/flows")

    failed = False
    for check in _checks(script.play, testbed):
        recorder.add(check)
        if as_json:
            print_json({"scene": scene, **check.as_json()})
        else:
            print(check.line(scene), flush=True)
        if not check.passed and not failed:
            failed = True
            testbed.save_tables(folder / f"{scene}-flows.txt")
            record_tables()
    recorder.stop()
    record_tables()
    (folder / _RECORDING_FILE).write_text(recording.model_dump_json())
    return int(failed)


def _read_recording(scene: str, folder: Path) -> Recording:
    if (folder / _RECORDING_FILE).exists():
        return Recording.model_validate_json((folder / _RECORDING_FILE).read_bytes())
    unfinished = Check.failed("the testbed starts, and the scene runs to its end", "see its logs")
    return Recording(scene=scene, checks=[(0, unfinished)])


def _checks(play: Callable[[Testbed], Iterator[Check]], testbed: Testbed) -> Iterator[Check]:
    try:
        yield from play(testbed)
    except (FlowhelmError, OSError) as error:
        yield Check.failed("the scene runs to its end", str(error))
