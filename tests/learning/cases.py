"""What other processes run for the tests of sweeps. It imports little, so that they start soon."""

import os
import signal
from pathlib import Path

from flowhelm.learning.seeding import stream
from mininet_scripts.system import wait_until


def meet(folder):
    """Waits for another process to take a case too."""
    (folder / str(os.getpid())).touch()
    return wait_until(lambda: len(list(folder.iterdir())) > 1, 60)


def draw(case):
    """The first worker to meet a case with a fuse dies of it."""
    seed, fuse = case
    if fuse and Path(fuse).exists():
        Path(fuse).unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return stream(seed, "test").random()
