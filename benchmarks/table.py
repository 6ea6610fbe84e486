"""What a benchmark gives to the table of `python -m benchmarks`, and the ways of measuring that they share.

A benchmark's `rows(places)` yields `Row`s. Where it lacks root, a peer or data, it raises `SetupError` or
`ModuleNotFoundError`: the table keeps the rows that came before, and says what was skipped.
"""

import pickle
import resource
import statistics
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

from flowhelm.core.errors import RefusedError, SetupError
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


class Places(NamedTuple):
    data: Path
    faucet: Path  # A virtual environment, which may not exist.

    def find(self, pattern: str) -> list[Path]:
        if not (found := sorted(self.data.glob(pattern))):
            raise SetupError(f"there is no {self.data / pattern}")
        return found


def cpu_seconds(job: Callable[[], object], runs: int = 3) -> float:
    """The median, with the time of the processes that the job starts."""

    def so_far() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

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
