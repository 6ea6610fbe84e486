"""The CPU time of each reader of files, at the usual size and at ten times that."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import samples
from benchmarks.table import Places, Row, cpu_seconds
from controller_apps.multicast.steiner.instances import Wishes, load_instance
from controller_apps.rate_control import traces as link_traces
from controller_apps.slicing.setups import Setup
from switch_models.cache.traces import read_trace
from switch_models.flows import collected
from switch_models.flows.extraction import read_flows
from topologies.files import read_topology

READERS = {
    "a capture's flows": (samples.CAPTURE, read_flows),
    "collected flows": (samples.COLLECTED, collected.read),
    "a cache trace": (samples.KEYS, read_trace),
    "a link trace": (samples.LINK_TRACE, link_traces.read_trace),
    "an STP file": (samples.STEINER, lambda path: load_instance(str(path), Wishes())),
    "slice requests": (samples.SLICE_REQUESTS, lambda path: Setup.of(topology="fattree:4", requests=path)),
    "a YAML topology": (samples.YAML, read_topology),
    "a GraphML topology": (samples.GRAPHML, read_topology),
    "a GML topology": (samples.GML, read_topology),
}


def rows(_places: Places) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for what, (sample, read) in READERS.items():
            for times in 1, 10:
                path, content = sample.make(Path(folder), times)
                yield Row(f"read {what}", "Python", content, 1000 * cpu_seconds(partial(read, path)), "ms")
