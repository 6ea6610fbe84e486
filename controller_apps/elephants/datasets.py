"""Labelled flows from captures and collected files, and the ways to split them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowhelm.core.files import read_start
from flowhelm.learning.seeding import stream
from switch_models.flows import collected
from switch_models.flows.captures import is_capture
from switch_models.flows.extraction import read_flows
from switch_models.flows.records import Flows, Records, shorten

Mask = NDArray[np.bool_]
Split = Literal["random", "time"]

TEST_SHARE = 0.15  # The paper's.
_LATE_SHARE = 0.3


class DataSet(NamedTuple):
    flows: Flows
    periods: tuple[tuple[int, int], ...]  # The first and last start in each file.


def load(paths: Sequence[Path], packets: int) -> DataSet:
    parts = [_read(path, packets) for path in paths]
    starts = [part.heads["start"] for part in parts if len(part.heads)]
    flows = Flows(*map(np.concatenate, zip(*parts, strict=True)))
    return DataSet(flows, tuple((int(start.min()), int(start.max())) for start in starts))


def _read(path: Path, packets: int) -> Flows:
    if is_capture(read_start(path)):
        return read_flows(path, packets)
    flows = collected.read(path)
    return flows._replace(heads=shorten(flows.heads, packets))


def lots(heads: Records, seed: int, purpose: str) -> NDArray[np.float64]:
    """A number from 0 to 1 for each connection, which both its directions and all its flows draw, in any file."""
    key = heads["key"].astype(np.uint64)
    salt = stream(seed, "test", purpose).integers(2**63, dtype=np.uint64)
    ends = []
    for address, port in ((key[:, :2], key[:, 4] >> 16), (key[:, 2:4], key[:, 4])):
        state = np.full(len(key), salt)
        for word in (*address.T, port & 0xFFFF, key[:, 4] >> 32, 0):
            state = (state ^ word) * 0x2545F4914F6CDD1D
            state ^= state >> 32
        ends.append(state)
    return (ends[0] + ends[1]) / 2.0**64


def split(heads: Records, how: Split, seed: int) -> tuple[Mask, Mask]:
    """The flows to learn from, and those to test on. No connection is in both."""
    connections = lots(heads, seed, "split")
    if how == "random":
        return connections >= TEST_SHARE, connections < TEST_SHARE
    late = heads["start"].argsort(kind="stable").argsort() >= (1 - _LATE_SHARE) * len(heads)
    return ~np.isin(connections, connections[late]), late
