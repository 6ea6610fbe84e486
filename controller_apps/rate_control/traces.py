"""Reads Mahimahi traces: a line for each packet that the link can carry, with its time in milliseconds."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from controller_apps.rate_control.links import Capacity
from controller_apps.rate_control.options import LONGEST_SECONDS
from flowhelm.core.errors import InputError
from flowhelm.core.files import read_text

MAX_TRACE_BYTES = 2**28
MAX_TRACE_LINES = 50_000_000

_COMMENT = re.compile(r"#.*")
_BAD_LINE = re.compile(r"^(?![^\S\n]*+(?:\d{1,15}+(?:\.\d*+)?+)?+[^\S\n]*+$).*", re.MULTILINE | re.ASCII)


def read_trace(path: Path) -> Capacity:
    text = _COMMENT.sub("", read_text(path, MAX_TRACE_BYTES, MAX_TRACE_LINES))
    if bad := _BAD_LINE.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise InputError(f"{path}, line {line}: expected one time in milliseconds, not {bad[0].strip()[:40]!r}")
    if not text or text.isspace():
        raise InputError(f"{path}: the trace is empty. Each line is a time in milliseconds at which a packet may leave")
    times = np.fromstring(text, sep=" ")
    if len(backwards := np.flatnonzero(np.diff(times) < 0)):
        earlier, later = times[backwards[0] :][:2]
        found = next(islice(re.finditer(r"\S+", text), backwards[0] + 1, None))
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{path}, line {line}: {later:.15g} comes after {earlier:.15g}, but times must not go back")
    if not 1 <= times[-1] <= LONGEST_SECONDS * 1000:
        raise InputError(
            f"{path}: it ends at {times[-1]:.15g} ms, but a trace starts at 0 and lasts from 1 ms to a day"
        )
    return Capacity.at_times(times / 1000)
