"""Settings of the process that a controller with many switches needs."""

import gc
import resource
import sys
import time

_MOST_FILES = 2**16
_LONGEST_COLLECTION_SECONDS = 0.03


def tune() -> None:
    # The usual limit of 1,024 files would be the limit of switches.
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most_files, _MOST_FILES)), most_files))
    # The switchboard gives up the interpreter at each read and write, and by default waits 5 ms to get it back.
    sys.setswitchinterval(0.001)
    gc.set_threshold(5000, 10, 4)
    gc.callbacks.append(_Freezer())


class _Freezer:
    """Millions of rules take the collector a second, so what outlives a long pass is left out of later ones.

    Such objects are still freed when nothing refers to them. A pass is long only after the network has grown.
    """

    def __init__(self) -> None:
        self._started = 0.0

    def __call__(self, phase: str, details: dict[str, int]) -> None:
        if details["generation"] == 2:
            if phase == "start":
                self._started = time.thread_time()
            elif time.thread_time() - self._started > _LONGEST_COLLECTION_SECONDS:
                gc.freeze()
