"""Progress on stderr: a bar on a terminal, and a line now and then in a log. Quick jobs show nothing."""

import sys
from typing import NoReturn

from tqdm import tqdm


def progress(what: str, total: float | None = None, unit: str = "steps") -> "tqdm[NoReturn]":
    """Use it in a `with` block, and call `update` as the work goes."""
    return tqdm(
        desc=what,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None or total > 9999,
        delay=1,
        leave=False,
        mininterval=0.1 if sys.stderr.isatty() else 5,
    )
