"""Progress on stderr: a bar on a terminal, and a line now and then in a log. Quick jobs show nothing."""

import multiprocessing
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from tqdm import tqdm

_PATIENCE_SECONDS = 3

# tqdm's own lock is a semaphore, which a sweep's worker leaks, with a warning, when it is ended.
tqdm.set_lock(threading.RLock())


def progress(what: str, total: float | None = None, unit: str = "steps", is_shown: bool = True) -> "tqdm[NoReturn]":
    """Use it in a `with` block, and call `update` as the work goes."""
    return tqdm(
        desc=what,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None or total > 9999,
        delay=1,
        leave=False,
        disable=not is_shown or multiprocessing.parent_process() is not None,  # The sweep has the bar.
        mininterval=0.1 if sys.stderr.isatty() else 5,
    )


@contextmanager
def compiling(what: str) -> Iterator[None]:
    """Says why the block is slow, if it is. From numba's cache it is not."""
    notice = threading.Timer(_PATIENCE_SECONDS, tqdm.write, [f"Compiling {what}, once on this machine ...", sys.stderr])
    if multiprocessing.parent_process() is None:  # Else it would write across the sweep's bar.
        notice.start()
    try:
        yield
    finally:
        notice.cancel()
