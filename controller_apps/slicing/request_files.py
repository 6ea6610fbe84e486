"""Reads a CSV file of requests, as a spreadsheet saves it, into a workload."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache, partial
from itertools import islice
from pathlib import Path

from controller_apps.slicing.arrays import Traffic
from controller_apps.slicing.demand import Blueprint, Demand, traffic_of
from controller_apps.slicing.request import SliceRequest, Terms
from controller_apps.slicing.scenarios import MAX_REQUESTS, Network, Workload
from flowhelm.core.documents import validate
from flowhelm.core.errors import InputError
from flowhelm.core.files import read_text
from flowhelm.core.progress import progress
from flowhelm.core.tables import find_header, read_rows
from flowhelm.core.units import parse_time

REQUIRED = ("arrival", "type", "duration")
COLUMNS = (*REQUIRED, "price", "src", "dst", "bandwidth", "max_delay", "name")
MAX_FILE_BYTES = 64 * 2**20
MAX_LINES = 2_000_000  # A spreadsheet may save a million empty rows.

_LONGEST_RUN = 10**9
_LATEST_ARRIVAL = 10**11  # Much later, and a float could not add a duration to it.
_CLOCK_TIME = re.compile(r"(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_PLAIN = re.compile(r"\d+(?:\.\d+)?[A-Za-z]*")
_QUANTITY = re.compile(r"([\d.,'\s]*\d)(.*)", re.DOTALL)

Row = tuple[int, dict[str, str]]


def read_workload(path: Path, network: Network, hosts: dict[str, str], window: float) -> Workload:
    """`hosts` gives the switch of each host or alias. Figures are for the whole run, until the last slice ends."""
    text = read_text(path, MAX_FILE_BYTES, MAX_LINES)
    header = find_header(text, COLUMNS)
    if not header:
        raise InputError(f"{path}: expected a row of column names, with at least {', '.join(REQUIRED)}")
    _check_columns(header.names, f"{path}, line {header.line}")
    if text.count("\n") > MAX_REQUESTS and any(islice(read_rows(text, header, path), MAX_REQUESTS, None)):
        raise InputError(f"{path}: more than the limit of {MAX_REQUESTS:,} requests")
    places = {node.name: number for number, node in enumerate(network.nodes)}
    places |= {host: places[switch] for host, switch in hosts.items()}
    plain = partial(_plain_number, has_decimal_commas=header.separator == ";")
    arrivals: list[tuple[float, Demand]] = []
    for line, row in _with_progress(read_rows(text, header, path)):
        try:
            numbers = {key: plain(key, row[key]) for key in row.keys() & {*COLUMNS} - {"type", "src", "dst", "name"}}
            arrivals.append(_read_row({"name": f"line {line}"} | row | numbers, places))
            if abs(arrivals[-1][0] - arrivals[0][0]) > _LONGEST_RUN:
                raise InputError("arrival: some rows have a date and some have none, or they are decades apart")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {str(error).removeprefix(': ')}") from None
    if not arrivals:
        raise InputError(f"{path}: there are no requests under the column names")
    windows: dict[float, list[Demand]] = {}
    for arrival, demand in sorted(arrivals, key=lambda pair: pair[0]):
        windows.setdefault(math.ceil(round(arrival / window, 6)) * window, []).append(demand)
    end = max(time + demand.duration for time, demands in windows.items() for demand in demands)
    return Workload(network, list(windows.items()), min(windows), max(end, min(windows) + window))


def _with_progress(rows: Iterable[Row]) -> Iterator[Row]:
    with progress("Reading", unit="requests") as bar:
        for row in rows:
            yield row
            bar.update()


def _check_columns(names: list[str], place: str) -> None:
    """Other columns, such as notes, are left alone, unless one looks like a slip for one of ours."""
    absent = [column for column in COLUMNS if column not in names]
    for name in (name for name in names if name not in COLUMNS):
        if meant := [c for c in absent if name.startswith(c)] or difflib.get_close_matches(name, absent, 1, 0.8):
            raise InputError(f"{place}: unknown column {name[:40]!r}: did you mean {meant[0]}?")
    if missing := [column for column in REQUIRED if column in absent]:
        raise InputError(f"{place}: there is no column {missing[0]!r}")


def _read_row(row: dict[str, str], places: dict[str, int]) -> tuple[float, Demand]:
    needed = (*REQUIRED, "src", "dst") if row.keys() & {"src", "dst", "bandwidth", "max_delay"} else REQUIRED
    if missing := [column for column in needed if column not in row]:
        raise InputError(f"{missing[0]} is missing" + ("" if missing[0] in REQUIRED else ": traffic needs two ends"))
    fields: dict[str, object] = {key: row[key] for key in ("type", "price", "bandwidth", "max_delay") if key in row}
    fields |= {"duration": _seconds(row, "duration"), "endpoints": ("", "")}
    request = validate(SliceRequest, fields, "")
    terms = _terms(request.type, request.bandwidth, request.max_delay)
    if unknown := [row[end] for end in ("src", "dst") if end in row and row[end] not in places]:
        raise InputError(f"the network has no host or switch {unknown[0][:80]!r}")
    traffic = traffic_of(terms, places[row["src"]], places[row["dst"]]) if "src" in row else Traffic()
    demand = Demand(row["name"], terms.type, _template(terms.type), request.duration, traffic, request.price, 1.0)
    if (arrival := _arrival(row)) > _LATEST_ARRIVAL:
        raise InputError(f"arrival: {row['arrival'][:40]!r} is over 3,000 years from 0: give seconds, or a date")
    return arrival, demand


@cache
def _template(kind: str) -> Blueprint:
    return Blueprint.of(_terms(kind))


@lru_cache(1024)
def _terms(kind: str, bandwidth: int | None = None, max_delay: float | None = None) -> Terms:
    """Apart from the price and the duration, most rows ask for the same few things."""
    fields = {"type": kind, "endpoints": ("", ""), "bandwidth": bandwidth, "max_delay": max_delay}
    return SliceRequest.model_validate(fields).terms()


def _arrival(row: dict[str, str]) -> float:
    if re.match(r"\d{4}[-/]", row["arrival"]):
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(row["arrival"].replace("/", "-")).timestamp()
    return _seconds(row, "arrival")


def _seconds(row: dict[str, str], column: str) -> float:
    text = row[column]
    if clock := _CLOCK_TIME.fullmatch(text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3])
    try:
        return parse_time(f"{text}s" if text[-1:].isdigit() else text)
    except InputError:
        dates = ", or a date as 2027-01-31 09:30" * (column == "arrival")
        raise InputError(
            f"{column}: {text[:40]!r} is no time: give seconds, or one such as 10min or 0:10:00{dates}"
        ) from None


def _plain_number(column: str, cell: str, has_decimal_commas: bool) -> str:
    """With a decimal point, and with no currency sign or thousands separator. What follows the number stays."""
    if _PLAIN.fullmatch(cell) and not has_decimal_commas:
        return cell
    found = _QUANTITY.fullmatch(cell.strip("$€£¥₩ \N{NO-BREAK SPACE}") if column == "price" else cell)
    if not found:
        return cell
    number, rest = re.sub(r"['\s](?=\d{3}\b)", "", found[1]), found[2]
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}" if has_decimal_commas else r"[1-9]\d{0,2},\d{3}", number):
        raise InputError(
            f"{column}: {cell[:40]!r} could be thousands or a decimal: write it in a way that cannot be both"
        )
    for thousands, point in (",.", ".,"):
        if re.fullmatch(rf"[1-9]\d{{0,2}}(\{thousands}\d{{3}})+(\{point}\d+|\{thousands}\d{{3}})", number):
            number = number.replace(thousands, "")
    return number.replace(",", ".") + rest
