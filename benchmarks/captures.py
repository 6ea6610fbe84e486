"""Packets per CPU-second from a capture file to flow features, beside nfstream.

Both follow flows with a 5 s timeout, and keep the sizes and gaps of each one's first five packets. nfstream runs
with one meter and no dissection, which is its fastest. Imports are left out for both.
"""

import gzip
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from nfstream import NFStreamer

from flowhelm.core.files import read_bytes
from flowhelm.core.output import print_table
from switch_models.flows import features
from switch_models.flows.captures import MAX_CAPTURE_BYTES, read_packets
from switch_models.flows.extraction import read_flows

_BATCH_FLOWS = 2048


def flowhelm(path: Path) -> None:
    heads = read_flows(path).heads
    for batch in np.split(heads, range(_BATCH_FLOWS, len(heads), _BATCH_FLOWS)):
        features.compute(batch)


def nfstream(path: Path) -> None:
    for _ in NFStreamer(str(path), idle_timeout=5, n_dissections=0, splt_analysis=5, n_meters=1, decode_tunnels=False):
        pass


def predict(path: Path) -> None:
    command = [Path(sys.executable).with_name("flowhelm"), "elephants", "predict", path, "--json"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def cpu_seconds(job: Callable[[], None]) -> float:
    """With those of the processes that it starts."""

    def so_far() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    before = so_far()
    job()
    return so_far() - before


def main(capture: Path, runs: Annotated[int, typer.Option(min=1, help="The median is shown.")] = 3) -> None:
    flowhelm(capture)
    packets = sum(map(len, read_packets(capture)))
    with tempfile.TemporaryDirectory() as folder:
        plain, packed = Path(folder, "capture.pcap"), Path(folder, "capture.pcap.gz")
        plain.write_bytes(read_bytes(capture, MAX_CAPTURE_BYTES))
        packed.write_bytes(gzip.compress(plain.read_bytes(), compresslevel=6))
        jobs = {
            "nfstream": partial(nfstream, plain),
            "flowhelm": partial(flowhelm, plain),
            "flowhelm, gzip": partial(flowhelm, packed),
            "flowhelm elephants predict, with start-up and verdicts": partial(predict, plain),
        }
        seconds = {name: statistics.median(cpu_seconds(job) for _ in range(runs)) for name, job in jobs.items()}
    print_table(
        ["reader", "CPU-seconds", "TCP and UDP packets per CPU-second", "times nfstream"],
        (
            [name, f"{one:.2f}", f"{packets / one:,.0f}", f"{seconds['nfstream'] / one:.1f}"]
            for name, one in seconds.items()
        ),
    )


if __name__ == "__main__":
    typer.run(main)
