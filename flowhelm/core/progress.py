"""Progress on stderr: a bar on a terminal, and a line now and then in a log. Quick jobs show nothing."""

import multiprocessing
import sys
import threading
from typing import NoReturn

from tqdm import tqdm

# tqdm's own lock is a semaphore, which a sweep's worker leaks, with a warning, when it is ended.
tqdm.set_lock(threading.RLock())


def progress(what: str, total: float | None = None, unit: str = "steps") -> "tqdm[NoReturn]":
    """Use it in a `with` block, and call `update` as the work goes."""
    return tqdm(
        desc=what,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None or total > 9999,
        delay=1,
        leave=False,
        disable=multiprocessing.parent_process() is not None,  # The sweep has the bar.
        mininterval=0.1 if sys.stderr.isatty() else 5,
    )
