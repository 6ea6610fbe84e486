"""Works out from a text trace's first lines which column is which."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from flowhelm.core.errors import InputError, excerpt
from flowhelm.core.tables import column_name, find_header
from switch_models.cache.cells import NO_SEPARATOR, Layout

# A file may have several of a kind, such as a row's `id` and a `key`. The first that is named here wins.
_NAMES = {
    "key": (
        *("key", "keys", "flow", "flow_id", "flow_key", "obj_id", "object_id", "object", "block", "lbn", "lba"),
        *("page", "url", "item", "address", "addr", "id"),
    ),
    "source": ("src", "src_ip", "source", "ip.src"),
    "destination": ("dst", "dst_ip", "destination", "ip.dst"),
    "source port": ("sport", "src_port", "source_port"),
    "destination port": ("dport", "dst_port", "destination_port"),
    "protocol": ("proto", "protocol", "ip.proto"),
    "flags": ("tcp_flags", "flags", "tcp.flags"),
    "length": ("frame_len", "length", "len", "bytes", "size", "frame.len"),
    "seconds": ("time", "timestamp", "seconds", "t", "ts", "time_s", "frame.time_epoch"),
    "milliseconds": ("t_ms", "time_ms"),
    "microseconds": ("t_us", "time_us"),
    "nanoseconds": ("t_ns", "time_ns"),
    "pc": ("pc",),
    "address": ("address", "addr"),
    "access": ("type", "access", "access_type"),
}
_FIVE_TUPLE = "source", "destination", "source port", "destination port", "protocol"
_NUMBER = re.compile(r"[-+]?(0x[0-9a-f]+|\d+\.?\d*)", re.IGNORECASE)
_LINES_READ = 100


def find_layout(text: str, path: Path, key_columns: Sequence[str]) -> Layout:
    """The key's columns are named `key 0` and so on. An `address` is one in memory, and takes their place."""
    start = text[: csv.field_size_limit() - 1]
    lines = {
        number: line
        for number, line in enumerate(start.split("\n")[:_LINES_READ], 1)
        if re.search(r'[^\s,;"]', line) and line.split()[0] != "#"
    }
    if not lines:
        return Layout(NO_SEPARATOR, 0, {"key 0": 0})
    chosen = [column_name(name) for name in key_columns]
    known = {*(name for name in chosen if not name.isdecimal()), *(name for names in _NAMES.values() for name in names)}
    header = find_header(start, known)
    if header and len(header.names) > 1:
        return Layout(header.separator, header.line, _by_name(header.names, chosen, path))
    return _by_position(lines, known, chosen, path)


def _by_name(names: list[str], chosen: list[str], path: Path) -> dict[str, int]:
    found = {kind: next((name for name in spellings if name in names), "") for kind, spellings in _NAMES.items()}
    if repeated := [name for name in (*chosen, *found.values()) if name and names.count(name) > 1]:
        raise InputError(f"{path}: there are two columns named {repeated[0]!r}")
    columns = {kind: names.index(name) for kind, name in found.items() if name}
    if not chosen and "address" in columns and columns.keys() & {"pc", "access"}:
        return {kind: columns[kind] for kind in columns.keys() & {"pc", "address", "access"}}
    columns.pop("address", None)
    if chosen:
        keys = [_position(name, names, path) for name in chosen]
    elif "source" in columns and "destination" in columns and found["key"] in ("", "id"):
        keys = [columns[kind] for kind in _FIVE_TUPLE if kind in columns]
    elif "key" in columns:
        keys = [columns["key"]]
    else:
        listed = excerpt(", ".join(filter(None, names)), 200)
        raise InputError(f"{path}: which column is the key? Give --key with one of {listed}")
    return columns | _as_keys(keys)


def _by_position(lines: dict[int, str], known: set[str], chosen: list[str], path: Path) -> Layout:
    latter = list(lines.values())[len(lines) // 2 :][:-1] or list(lines.values())[-1:]  # The last may be cut short.
    separator = next((mark for mark in ",;\t" if all(mark in line for line in latter)), " ")
    rows = {number: _cells(line, separator) for number, line in lines.items()}
    sample = _cells(latter[0], separator)
    is_numeric = [bool(_NUMBER.fullmatch(cell)) for cell in sample]
    is_hex = [cell.lower().startswith("0x") for cell in sample]
    filled = [column for column, cell in enumerate(sample) if cell]
    names = next(iter(rows.values()))
    if chosen:
        columns = _as_keys([_position(name, [*map(column_name, names)], path, len(sample)) for name in chosen])
    elif is_hex[:2] == [True, True] and len(filled) <= 3:
        columns = {"pc": 0, "address": 1} | ({"access": 2} if len(filled) == 3 else {})
    elif is_hex[:2] == [False, True] and sample[0].lower() in ("l", "s", "r", "w"):
        columns = {"access": 0, "address": 1}
    elif ".lis" in path.suffixes and len(filled) == 4:
        columns = {"key 0": 0, "run": 1}
    elif len(filled) == 1 and separator != " ":
        columns = _as_keys(filled)
    elif separator == " " and (len(filled) == 1 or not all(is_numeric)):
        separator, columns, rows = NO_SEPARATOR, {"key 0": 0}, {n: [line.strip(' \t"')] for n, line in lines.items()}
    else:
        raise InputError(
            f"{path}: it has {len(sample)} columns, and no header names one `key`. Give --key with its name or number"
        )
    return Layout(separator, _lines_above(rows, columns.get("address", columns.get("key 0", 0)), known), columns)


def _lines_above(rows: dict[int, list[str]], column: int, known: set[str]) -> int:
    """A title and header are the words above a column of numbers, or a first row with a column's name."""
    cells = {number: row[column] if column < len(row) else "" for number, row in rows.items()}
    words = [number for number, cell in cells.items() if not _NUMBER.fullmatch(cell)]
    if words and words == list(cells)[: len(words)] and 2 * len(words) <= len(cells):
        return words[-1]
    first, cell = next(iter(cells.items()))
    return first if column_name(cell) in known else 0


def _cells(line: str, separator: str) -> list[str]:
    cells = line.split() if separator == " " else next(csv.reader([line], delimiter=separator))
    return [cell.strip(' \t"') for cell in cells]


def _position(name: str, names: list[str], path: Path, count: int = 0) -> int:
    if name.isdecimal() and 1 <= int(name) <= (count or len(names)):
        return int(name) - 1
    if name.isdecimal() or name not in names:
        raise InputError(
            f"{path}: there is no column {name!r}: give a name, or a number from 1 to {count or len(names)}"
        )
    return names.index(name)


def _as_keys(columns: list[int]) -> dict[str, int]:
    return {f"key {number}": column for number, column in enumerate(columns)}
