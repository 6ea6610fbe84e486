"""Reads SteinLib's STP files, and PACE's, which are the same without the first line."""

import math
import re
from array import array
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import numpy as np

from controller_apps.multicast.steiner.problem import EXACT_SUMS, MAX_NODES, MAX_WEIGHT
from flowhelm.core.errors import InputError
from flowhelm.core.files import read_text

MAX_FILE_BYTES = 64 * 2**20
MAX_LINES = 10_000_000

_NEXT_LINE = re.compile(r"(?:\s++|#.*+)*+([^#\n]++)")  # Past blanks, and without comments.
_PLAIN_EDGES = re.compile(r"(?:E [0-9]{1,9}+ [0-9]{1,9}+ [0-9]{1,15}+(?:\.[0-9]++)?+\n){16,4096}+")
_OTHER_PROBLEMS = dict.fromkeys(["a", "arcs"], "directed arcs") | dict.fromkeys(["tp", "rootp"], "prizes")


@dataclass
class Stp:
    """Nodes are numbered from 0 here, and from 1 in the file."""

    counts: dict[str, int] = field(default_factory=dict)
    ends: "array[int]" = field(default_factory=lambda: array("q"))
    costs: "array[float]" = field(default_factory=lambda: array("d"))
    long_costs: dict[int, int] = field(default_factory=dict)  # Whole numbers that a float would round, by edge.
    terminals: list[int] = field(default_factory=list)
    root: int | None = None
    positions: dict[int, tuple[float, float]] = field(default_factory=dict)

    def node(self, word: str) -> int:
        nodes = self.counts.get("nodes")
        if nodes is None:
            raise InputError("the `Nodes` line must come first")
        if not (word.isdecimal() and len(word) < 20 and 1 <= (number := int(word)) <= nodes):
            raise InputError(f"there is no node {word[:20]!r}: they are numbered from 1 to {nodes}")
        return number - 1


def read_stp(path: Path) -> Stp:
    # Only comments can hold other than ASCII, and SteinLib's are not all UTF-8.
    text = read_text(path, MAX_FILE_BYTES, MAX_LINES, errors="replace")
    stp, section, seen, at = Stp(), "", set[str](), 0
    while line := _NEXT_LINE.match(text, at):
        if section == "graph" and (at := _read_plain_edges(stp, text, line.start(1))) > line.start(1):
            continue
        words, at = line[1].lower().split(), line.end()
        try:
            if words[0] == "e" and section == "graph":
                _read_edge(stp, words)
            elif words[0] == "section":
                section = " ".join(words[1:])
                if section in {"graph", "terminals"} & seen:
                    raise InputError(f"a second {section} section: a file holds one instance")
                seen.add(section)
            elif words[0] in ("end", "eof"):
                section = ""
            elif section in ("graph", "terminals"):
                _read_entry(stp, words)
            elif section == "coordinates":
                _read_position(stp, words)
        except InputError as error:
            number = text.count("\n", 0, at) + 1
            raise InputError(f"{path}, line {number}: {error}") from None
    if "nodes" not in stp.counts:
        raise InputError(f"{path}: no `SECTION Graph` with a `Nodes` line. Expected an STP or PACE file, as UTF-8 text")
    if "terminals" not in seen:
        raise InputError(f"{path}: no `SECTION Terminals`. Is the file cut off?")
    for what, found in (("edges", len(stp.costs)), ("terminals", len(stp.terminals))):
        if stp.counts.get(what, found) != found:
            raise InputError(f"{path}: it announces {stp.counts[what]} {what}, but lists {found}")
    return stp


def _read_plain_edges(stp: Stp, text: str, at: int) -> int:
    """Takes a run of edges as programs write them in one step, and returns its end. It stops before a mistake."""
    if not (run := _PLAIN_EDGES.match(text, at)):
        return at
    rows = np.loadtxt(lines := run[0].splitlines(), usecols=(1, 2, 3))
    is_sound = ((rows[:, :2] >= 1) & (rows[:, :2] <= stp.counts.get("nodes", 0))).all(axis=1)
    count = len(rows) if is_sound.all() else int(is_sound.argmin())
    stp.ends.frombytes((rows[:count, :2].astype(np.int64) - 1).tobytes())
    stp.costs.frombytes(rows[:count, 2].tobytes())
    return at + sum(map(len, lines[:count])) + count


def _read_edge(stp: Stp, words: list[str]) -> None:
    if len(words) != 4:
        raise InputError("expected an edge as `E NODE NODE WEIGHT`")
    try:
        cost = float(words[3])
    except ValueError:
        raise InputError(f"the weight {words[3][:20]!r} is not a number, such as 1500 or 2.5") from None
    if not 0 <= cost < EXACT_SUMS:
        if cost < 0:
            raise InputError(f"the weight {words[3][:20]} is negative")
        if not cost <= MAX_WEIGHT:
            raise InputError(f"the weight {words[3][:20]} is not a number up to {MAX_WEIGHT:g}")
        if words[3].isdecimal():
            stp.long_costs[len(stp.costs)] = int(Decimal(words[3]))
    stp.ends.append(stp.node(words[1]))
    stp.ends.append(stp.node(words[2]))
    stp.costs.append(cost)


def _read_entry(stp: Stp, words: list[str]) -> None:
    match words:
        case ["t", node]:
            stp.terminals.append(stp.node(node))
        case ["root", node]:
            stp.root = stp.node(node)
        case ["nodes" | "edges" | "terminals" as what, count] if count.isdecimal() and len(count) < 20:
            if stp.counts.setdefault(what, int(count)) != int(count):
                raise InputError(f"a second count of {what}")
            if what == "nodes" and not 0 < int(count) <= MAX_NODES:
                raise InputError(f"a graph has from 1 to {MAX_NODES:,} nodes, not {int(count):,}")
        case [key, *_] if key in _OTHER_PROBLEMS:
            raise InputError(f"{_OTHER_PROBLEMS[key]} belong to another problem than the undirected Steiner tree")
        case _:
            raise InputError(f"cannot read {' '.join(words)[:40]!r}: expected a count, `E U V WEIGHT` or `T NODE`")


def _read_position(stp: Stp, words: list[str]) -> None:
    """Positions serve only drawing, which does without them unless all are sound."""
    try:
        _, node, x, y = words
        if math.isfinite(float(x) + float(y)):
            stp.positions[stp.node(node)] = float(x), float(y)
    except ValueError:
        return
