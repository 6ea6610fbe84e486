"""What a benchmark gives to the table of `python -m benchmarks`, and the ways of measuring that they share.

A benchmark's `rows(places)` yields `Row`s. Where it lacks root, a peer or data, it raises `SetupError`: the table
keeps the rows that came before, and says what was skipped.
"""

import importlib
import math
import pickle
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeVar

from flowhelm.core.errors import RefusedError, SetupError
from flowhelm.core.output import print_table
from mininet_scripts.sandbox import run_sandboxed
from mininet_scripts.system import require_root_and_tools

T = TypeVar("T")


class Row(NamedTuple):
    feature: str
    interface: str  # command, API, Python, OpenFlow or sockets.
    input: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    more_is_better: bool = False

    @property
    def ratio(self) -> float:
        """Above 1 where Flowhelm is the better."""
        assert self.theirs is not None
        above, below = (self.ours, self.theirs) if self.more_is_better else (self.theirs, self.ours)
        return above / below if below else math.inf if above else 1


class Places(NamedTuple):
    data: Path
    faucet: Path  # A virtual environment, which may not exist.

    def find(self, pattern: str) -> list[Path]:
        if not (found := sorted(self.data.glob(pattern))):
            raise SetupError(f"there is no {self.data / pattern}")
        return found


def expect(is_true: object, what: str) -> None:
    """A figure counts only if the work was done right."""
    if not is_true:
        raise RefusedError(f"expected that {what}")


def print_rows(rows: Iterable[Row]) -> None:
    def figure(value: float, unit: str) -> str:
        return f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}"

    def cells(row: Row) -> list[str]:
        compared = ["", "", ""] if row.theirs is None else [row.peer, figure(row.theirs, row.unit), f"{row.ratio:.3g}"]
        return [row.feature, row.interface, row.input, figure(row.ours, row.unit), *compared]

    print_table(["feature", "interface", "input", "Flowhelm", "peer", "its figure", "times as good"], map(cells, rows))


def peer(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise SetupError(f"{name} is not installed: pip install '.[bench]'") from None


def cpu_seconds(job: Callable[[], object], runs: int = 3) -> float:
    """The median, with the time of the processes that the job starts."""

    def so_far() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    seconds = []
    for _ in range(runs):
        before = so_far()
        job()
        seconds.append(so_far() - before)
    return statistics.median(seconds)


def sandboxed(measure: Callable[[Path], Iterable[T]]) -> list[T]:
    """What `measure` yields in namespaces of its own, where it may build a testbed in the folder that it is given."""

    def keep() -> int:
        results.write_bytes(pickle.dumps(list(measure(results.parent))))
        return 0

    require_root_and_tools()
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")
        if status := run_sandboxed(keep):
            raise KeyboardInterrupt if status > 128 else RefusedError("its testbed failed, as shown above")
        return pickle.loads(results.read_bytes())
