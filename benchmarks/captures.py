"""Packets per CPU-second from a capture file to flow features, beside nfstream.

Both follow flows with a 5 s timeout, and keep the sizes and gaps of each one's first five packets. nfstream runs
with one meter and no dissection, which is its fastest. Imports are left out for both.
"""

import gzip
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.table import Places, Row, cpu_seconds, peer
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
    options = {"idle_timeout": 5, "n_dissections": 0, "splt_analysis": 5, "n_meters": 1, "decode_tunnels": False}
    for _ in peer("nfstream").NFStreamer(str(path), **options):
        pass


def predict(path: Path) -> None:
    command = [Path(sys.executable).with_name("flowhelm"), "elephants", "predict", path, "--json"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def measure(capture: Path, runs: int) -> Iterator[tuple[str, float]]:
    """Each way's TCP and UDP packets per CPU-second, with nfstream's first."""
    peer("nfstream")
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
        for name, job in jobs.items():
            yield name, packets / cpu_seconds(job, runs)


def rows(places: Places) -> Iterator[Row]:
    theirs, *ours = (rate / 1e6 for _, rate in measure(places.find("captures/uni1/*.pcap.gz")[0], runs=1))
    ways = ("features", "Python", "UNI1"), ("features", "Python", "UNI1, gzip"), ("verdicts", "command", "UNI1")
    for (what, interface, given), rate in zip(ways, ours, strict=True):
        yield Row(f"elephants: capture to {what}", interface, given, rate, "M packets/s", "nfstream", theirs, True)


def main(capture: Path, runs: Annotated[int, typer.Option(min=1, help="The median is shown.")] = 3) -> None:
    rates = dict(measure(capture, runs))
    print_table(
        ["reader", "TCP and UDP packets per CPU-second", "times nfstream"],
        ([name, f"{rate:,.0f}", f"{rate / rates['nfstream']:.1f}"] for name, rate in rates.items()),
    )


if __name__ == "__main__":
    typer.run(main)
