"""Labelled flows as CSV, which the live system appends to and training reads."""

import csv
import gzip
import io
import ipaddress
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from flowhelm.core.errors import InputError
from flowhelm.core.files import CutOffError, read_chunks
from flowhelm.core.output import note
from flowhelm.core.progress import progress
from flowhelm.core.tables import find_header, read_rows
from switch_models.flows.features import HISTORY
from switch_models.flows.records import HEAD, HEAD_PACKETS, SAMPLE, SECOND, Flows, Records, flow_keys

MAX_FILE_BYTES = 2**29

_FIELDS = SAMPLE.names or ()
_OF_PACKETS = [f"{field}_{packet + 1}" for field in _FIELDS for packet in range(HEAD_PACKETS)]
_NUMBERS = ["sport", "dport", "proto", "bytes", *_OF_PACKETS, *HISTORY]
_COLUMNS = ["start", "src", "dst", *_NUMBERS]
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
    content = bytearray()
    with suppress(CutOffError):  # As a writer that was killed leaves it. The rows tell whether any is lost.
        for chunk in read_chunks(path, MAX_FILE_BYTES):
            content += chunk
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    table = np.fromiter(_read_numbers(text, path, warn), np.dtype((np.int64, 6 + len(_NUMBERS))))
    start, addresses, (version, sport, dport, proto, sizes) = table[:, 0], table[:, 1:5], table[:, 5:10].T
    heads = np.zeros(len(table), HEAD)
    heads["start"] = start
    heads["key"] = np.column_stack([addresses, version << 40 | proto << 32 | sport << 16 | dport])
    *of_packets, history = np.split(table[:, 10:], HEAD_PACKETS * np.arange(1, len(_FIELDS) + 1), axis=1)
    for field, values in zip(_FIELDS, of_packets, strict=True):
        heads["forward"][field] = values
    heads["history"] = history.reshape(heads["history"].shape)
    return Flows(heads, sizes.copy(), np.zeros_like(heads["forward"]))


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
        start = np.int64(int(Decimal(row[name]).scaleb(9).min(2**63).max(-(2**64))))
        src = ipaddress.ip_address(row[name := "src"])
        dst = type(src)(row[name := "dst"])
        numbers = []
        for name, largest in zip(_NUMBERS, _LARGEST, strict=True):
            numbers.append(number := int(row[name].removesuffix(".0")))
            if not 0 <= number <= largest:
                raise ValueError
    except (KeyError, ValueError, ArithmeticError):
        raise InputError(f"{place}: {name} cannot be {row.get(name, '')[:40]!r}") from None
    addresses = np.frombuffer(int(src).to_bytes(16) + int(dst).to_bytes(16), ">i8")
    return [int(start), *addresses.tolist(), src.version, *numbers]
