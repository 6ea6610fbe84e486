"""Unix time that never steps, for deadlines that users see as dates."""

import time

_BOOTED = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def steady_time() -> float:
    """What the wall clock would show had nobody set it since this process began. It counts a suspend too."""
    return _BOOTED + time.clock_gettime(time.CLOCK_BOOTTIME)


def wall_clock_offset() -> float:
    """How far the wall clock is ahead of `steady_time`, to a tenth of a second."""
    return round(time.time() - steady_time(), 1)
