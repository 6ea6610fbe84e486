"""Reads a trace: a capture, a list of keys, a CSV file or a processor's memory accesses, compressed or not."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowhelm.core.errors import InputError
from flowhelm.core.files import read_bytes, read_start, read_text
from switch_models.cache.cells import NO_SEPARATOR, Layout, OpenQuoteError, read_cells
from switch_models.cache.layouts import find_layout
from switch_models.cache.requests import REQUEST, Access, Records, make_requests
from switch_models.flows.captures import is_capture, read_packets
from switch_models.flows.records import SECOND, TCP, UDP

MAX_REQUESTS = 50_000_000
MAX_TEXT_BYTES = 2**30
LINE_BYTES = 64

_SECONDS_IN = {"seconds": 1, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
_PROTOCOLS = {"icmp": 1, "tcp": TCP, "udp": UDP}
_ACCESSES = {
    **dict.fromkeys(("load", "ld", "l", "read", "r"), Access.LOAD),
    **dict.fromkeys(("store", "rfo", "s", "write", "w"), Access.STORE),
    **dict.fromkeys(("prefetch", "pf", "p"), Access.PREFETCH),
    **dict.fromkeys(("writeback", "wb"), Access.WRITEBACK),
}
_ODD_NUMBER = 0x2545F4914F6CDD1D


class Kind(Enum):
    KEYS = "keys"
    PACKETS = "packets"
    MEMORY = "memory accesses"


class Trace(NamedTuple):
    name: str
    kind: Kind
    requests: Records
    has_times: bool = False


def read_trace(path: Path, key_columns: Sequence[str] = ()) -> Trace:
    start = read_start(path)
    if is_capture(start):
        trace = Trace(str(path), Kind.PACKETS, _read_capture(path), has_times=True)
    elif ".trace" in path.suffixes and b"\0\0" in start:
        trace = Trace(str(path), Kind.KEYS, _read_integers(path))
    else:
        trace = _read_text(path, key_columns)
    if not len(trace.requests):
        raise InputError(f"{path}: the trace is empty" + (" of TCP and UDP packets" if is_capture(start) else ""))
    if trace.has_times:
        np.maximum.accumulate(trace.requests["time"], out=trace.requests["time"])
    return trace


def join(first: Trace, second: Trace) -> Trace:
    """One after the other. If the second's times start again, it is moved to the end of the first."""
    if (first.kind, first.has_times) != (second.kind, second.has_times):
        raise InputError(f"{first.name} and {second.name} are different kinds of trace")
    requests = np.concatenate([first.requests, second.requests], dtype=REQUEST)
    requests["time"][len(first.requests) :] += max(first.requests["time"][-1] - second.requests["time"][0], 0)
    return second._replace(requests=requests)


def hash_together(columns: Iterable[NDArray[np.int64]]) -> NDArray[np.int64]:
    keys = np.zeros(1, np.int64)
    for column in columns:
        keys = (keys ^ column) * _ODD_NUMBER
        keys ^= keys >> 32 & 0xFFFFFFFF
    return keys


def _check_length(count: float, path: Path) -> None:
    if count > MAX_REQUESTS:
        raise InputError(f"{path}: longer than the limit of {MAX_REQUESTS:,} requests")


def _read_capture(path: Path) -> Records:
    batches, count = [np.zeros(0, REQUEST)], 0
    for packets in read_packets(path):
        _check_length(count := count + len(packets), path)
        keys, protocols = hash_together(packets["key"].T), packets["key"][:, 4] >> 32 & 0xFF
        times, lengths = packets["time"] / SECOND, packets["size"]
        batches.append(make_requests(keys, time=times, protocol=protocols, flags=packets["flags"], length=lengths))
    return np.concatenate(batches, dtype=REQUEST)


def _read_integers(path: Path) -> Records:
    """cache2k's format."""
    content = read_bytes(path, 4 * MAX_REQUESTS)
    if len(content) % 4:
        raise InputError(f"{path}: neither text nor whole 32-bit integers")
    return make_requests(np.frombuffer(content, ">u4"))


def _read_text(path: Path, key_columns: Sequence[str]) -> Trace:
    text = read_text(path, MAX_TEXT_BYTES, MAX_REQUESTS + 1)
    if "\0" in text:
        raise InputError(f"{path}: neither a capture nor text")
    columns = _Columns(path, text.encode(), find_layout(text, path, key_columns))
    if "address" in columns.cells:
        return Trace(str(path), Kind.MEMORY, _memory_accesses(columns))
    requests = make_requests(columns.keys())
    if "run" in columns.cells:
        runs = columns.integers("run", MAX_REQUESTS, {})
        _check_length(runs.sum(), path)
        requests = requests.repeat(runs)
        requests["key"] += np.arange(len(requests)) - (runs.cumsum() - runs).repeat(runs)
        requests["key"] &= 2**63 - 1
    unit = next((name for name in _SECONDS_IN if name in columns.cells), None)
    # Dates are no obstacle to a simulation that needs no times.
    if unit is None or not (columns.cells[unit]["is_filled"] & ~np.isnan(columns.cells[unit]["number"])).any():
        return Trace(str(path), Kind.KEYS, requests)
    requests["time"] = columns.times(unit)
    if "protocol" not in columns.cells:
        return Trace(str(path), Kind.KEYS, requests, has_times=True)
    requests["protocol"] = columns.integers("protocol", 255, _PROTOCOLS)
    for name, most in ("flags", 0xFFF), ("length", 2**32 - 1):
        if name in columns.cells:
            requests[name] = columns.integers(name, most, {"": 0})
    return Trace(str(path), Kind.PACKETS, requests, has_times=True)


def _memory_accesses(columns: "_Columns") -> Records:
    addresses = columns.addresses("address")
    requests = make_requests(addresses // LINE_BYTES, offset=addresses % LINE_BYTES)
    if "pc" in columns.cells:
        requests["pc"] = columns.addresses("pc") % 0xFFF1 + 1
    if "access" in columns.cells:
        requests["access"] = columns.integers("access", max(Access), _ACCESSES)
    return requests


class _Columns:
    def __init__(self, path: Path, text: bytes, layout: Layout) -> None:
        self._path, self._text, self._layout = path, text, layout
        try:
            self.cells = read_cells(text, layout)
        except OpenQuoteError as error:
            raise self._mistake(error.args[0], "a quote is never closed") from None

    def keys(self) -> NDArray[np.int64]:
        """Numbers stay as they are, since keys that are near each other are often alike."""
        parts = [cells for name, cells in self.cells.items() if name.startswith("key ")]
        self._require(np.any([part["is_filled"] for part in parts], axis=0), parts[0], "the key is missing")
        if len(parts) > 1:
            return hash_together(part["whole"] for part in parts)
        keys = parts[0]["whole"].copy()
        keys[keys < 0] *= _ODD_NUMBER  # Or two would be the same once their top bit is dropped.
        return keys

    def times(self, unit: str) -> NDArray[np.float64]:
        cells = self.cells[unit]
        self._require(cells["is_filled"] & (abs(cells["number"]) < 2**63), cells, f"the time is no number of {unit}")
        seconds: NDArray[np.float64] = cells["number"] * _SECONDS_IN[unit]
        return seconds

    def integers(self, name: str, most: int, words: Mapping[str, int]) -> NDArray[np.int64]:
        """The word "" stands for an empty cell."""
        cells = self.cells[name]
        numbers = np.where(cells["is_filled"], cells["number"].clip(-1, most + 1).round(6), words.get("", np.nan))
        for word, value in words.items():
            spellings = "\n".join((word, word.upper(), word.title())).encode()
            known = read_cells(spellings, Layout(NO_SEPARATOR, 0, {"word": 0}))["word"]["whole"]
            numbers[np.isin(cells["whole"], known)] = value
        allowed = ", ".join(filter(None, (*words, f"a whole number from 0 to {most:,}")))
        self._require(numbers == numbers.round().clip(0, most), cells, f"for {name}, expected {allowed}")
        return numbers.astype(np.int64)

    def addresses(self, name: str) -> NDArray[np.uint64]:
        cells = self.cells[name]
        if np.isnan(cells["number"]).any():
            cells = read_cells(self._text, self._layout, base=16)[name]
        self._require(cells["is_filled"] & (cells["number"] >= 0), cells, f"the {name} is no hexadecimal number")
        return cells["whole"].astype(np.uint64)

    def _require(self, is_right: NDArray[np.bool], cells: Records, problem: str) -> None:
        if not is_right.all():
            raise self._mistake(cells["row_start"][is_right.argmin()], problem)

    def _mistake(self, row_start: int, problem: str) -> InputError:
        line, content = 1 + self._text.count(b"\n", 0, row_start), self._text[row_start : row_start + 60]
        return InputError(f"{self._path}, line {line}: {problem}: {content.splitlines()[0].decode(errors='ignore')!r}")
