"""Labelled flows as CSV, which the live system appends to and training reads."""

import csv
import gzip
import io
import ipaddress
import struct
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowhelm.core.errors import InputError
from flowhelm.core.files import read_text
from flowhelm.core.output import note
from flowhelm.core.progress import progress
from flowhelm.core.tables import find_header, lines_of, read_rows
from switch_models.flows.features import HISTORY
from switch_models.flows.records import HEAD, HEAD_PACKETS, SAMPLE, SECOND, Flows, Records, flow_keys

MAX_FILE_BYTES = 2**29
MAX_LINES = 5_000_000

_FIELDS = SAMPLE.names or ()
_OF_PACKETS = [f"{field}_{packet + 1}" for field in _FIELDS for packet in range(HEAD_PACKETS)]
_NUMBERS = ["sport", "dport", "proto", "bytes", *_OF_PACKETS, *HISTORY]
_COLUMNS = ["start", "src", "dst", *_NUMBERS]
_HEADER = ",".join(_COLUMNS) + "\n"
_ROW = np.dtype([("start", "O"), ("src", "O"), ("dst", "O"), ("numbers", "i8", (len(_NUMBERS),))])
_KEY_WORDS = 6  # Before the numbers: the start, the halves of both addresses, and their version.
_LARGEST = (
    [2**16 - 1, 2**16 - 1, 255, 2**62]
    + [np.iinfo(SAMPLE[field]).max for field in _FIELDS for _ in range(HEAD_PACKETS)]
    + [255] * len(HISTORY)
)


def append(path: Path, heads: Records, sizes: ArrayLike) -> None:
    """In one write, so that several agents can share a file. It is compressed if its name ends in `.gz`."""
    history = heads["history"].reshape(len(heads), len(HISTORY))
    numbers = np.column_stack([np.asarray(sizes, np.int64), *(heads["forward"][field] for field in _FIELDS), history])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    with path.open("ab", buffering=0) as file:
        if not file.tell():
            writer.writerow(_COLUMNS)
        for start, key, row in zip(heads["start"].tolist(), flow_keys(heads), numbers.tolist(), strict=True):
            writer.writerow([Decimal(start) / SECOND, *key, *row])
        content = text.getvalue().encode()
        file.write(gzip.compress(content, compresslevel=1) if path.suffix == ".gz" else content)


def read(path: Path, warn: Callable[[str], None] = note) -> Flows:
    # A writer that was killed leaves the file cut off. The rows tell whether any is lost.
    text = read_text(path, MAX_FILE_BYTES, MAX_LINES, errors="replace", may_be_cut=True)
    try:
        table = _read_as_written(text)
    except (ValueError, ArithmeticError):
        table = np.fromiter(_read_numbers(text, path, warn), np.dtype((np.int64, _KEY_WORDS + len(_NUMBERS))))
    start, addresses, (version, sport, dport, proto, sizes) = table[:, 0], table[:, 1:5], table[:, 5:10].T
    heads = np.zeros(len(table), HEAD)
    heads["start"] = start
    heads["key"] = np.column_stack([addresses, version << 40 | proto << 32 | sport << 16 | dport])
    *of_packets, history = np.split(table[:, 10:], HEAD_PACKETS * np.arange(1, len(_FIELDS) + 1), axis=1)
    for field, values in zip(_FIELDS, of_packets, strict=True):
        heads["forward"][field] = values
    heads["history"] = history.reshape(heads["history"].shape)
    return Flows(heads, sizes.copy(), np.zeros_like(heads["forward"]))


def _read_as_written(text: str) -> NDArray[np.int64]:
    """The quick way, for a file that is just as `append` left it. Any other raises an error that says nothing."""
    if not (text.startswith(_HEADER) and text[len(_HEADER) : len(_HEADER) + 1].isdecimal()):
        raise ValueError
    rows = np.loadtxt(filter(_HEADER.__ne__, lines_of(text)), _ROW, comments=None, delimiter=",", ndmin=1)
    if ((rows["numbers"] < 0) | (rows["numbers"] > _LARGEST)).any():
        raise ValueError
    texts = zip(rows["start"], rows["src"], rows["dst"], strict=True)
    keys = ((_nanoseconds(start), *_key_words(_address(src), _address(dst))) for start, src, dst in texts)
    return np.hstack([np.fromiter(keys, np.dtype((np.int64, _KEY_WORDS))), rows["numbers"]])


def _read_numbers(text: str, path: Path, warn: Callable[[str], None]) -> Iterator[list[int]]:
    header = find_header(text, _COLUMNS)
    if not header:
        raise InputError(f"{path}: neither a pcap or pcapng capture nor a CSV file of collected flows")
    if missing := [name for name in _COLUMNS if name not in header.names]:
        raise InputError(f"{path}, line {header.line}: collected flows need a column {missing[0]!r}")
    unended_line = text.count("\n") + 1
    with progress(f"Reading {path.name}", unended_line, "lines") as bar:
        for line, row in read_rows(text, header, path):
            bar.update()
            if line == unended_line and not row.keys() >= set(_COLUMNS):
                warn(f"{path}: line {line} is cut off, and was left out")
            elif row.get("start") != "start":  # Files that were joined repeat the header.
                yield _parse(row, f"{path}, line {line}")


def _parse(row: dict[str, str], place: str) -> list[int]:
    name = "start"
    try:
        start = _nanoseconds(row[name])
        src, dst = _address(row[name := "src"]), _address(row[name := "dst"])
        numbers = [start, *_key_words(src, dst)]
        for name, largest in zip(_NUMBERS, _LARGEST, strict=True):
            numbers.append(number := int(row[name].removesuffix(".0")))
            if not 0 <= number <= largest:
                raise ValueError
    except (KeyError, ValueError, ArithmeticError):
        raise InputError(f"{place}: {name} cannot be {row.get(name, '')[:40]!r}") from None
    return numbers


def _nanoseconds(seconds: str) -> int:
    if seconds.find(",") > 3:  # With so many digits before it, it can only be a decimal comma.
        seconds = seconds.replace(",", ".")
    if not 0 <= (value := Decimal(seconds).scaleb(9)) < 2**63:
        raise ValueError
    return int(value)


@lru_cache(2**16)
def _address(text: str) -> tuple[int, int, int]:
    """Its two halves, and its version."""
    address = ipaddress.ip_address(text)
    high, low = struct.unpack(">qq", address.packed.rjust(16, b"\0"))
    return high, low, address.version


def _key_words(src: tuple[int, int, int], dst: tuple[int, int, int]) -> tuple[int, ...]:
    if src[2] != dst[2]:
        raise ValueError
    return *src[:2], *dst
