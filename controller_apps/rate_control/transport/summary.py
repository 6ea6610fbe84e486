"""The figures that `rate send` prints."""

import time
from collections import Counter
from itertools import accumulate

from controller_apps.rate_control.monitor import Interval


class Summary:
    """Adds up a transfer's intervals."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.failure: str | None = None
        self.beneath: str | None = None  # The kernel's congestion control. UDP has none.
        self._sent = self._lost = self._seconds = self._hinted = 0.0
        self._acks_by_rtt = Counter[float]()

    def add(self, interval: Interval) -> None:
        self._sent, self._lost = self._sent + interval.sent, self._lost + interval.lost
        self._seconds += interval.seconds
        self._hinted += interval.seconds * bool(interval.share)
        self._acks_by_rtt[float(f"{interval.rtt:.2e}")] += round(interval.acked)

    def figures(self, size: int) -> dict[str, float | str | None]:
        seconds, rtts = time.monotonic() - self.started, sorted(+self._acks_by_rtt)
        counts = zip(rtts, accumulate(self._acks_by_rtt[rtt] for rtt in rtts), strict=True)
        p95 = next((rtt - rtts[0] for rtt, acks in counts if acks >= 0.95 * self._acks_by_rtt.total()), 0.0)
        return {
            "bytes": size,
            "seconds": round(seconds, 6),
            "goodput": round(8 * size / seconds),
            "p95_queue_ms": round(1000 * p95, 3),
            "loss": round(min(self._lost / (self._sent or 1), 1), 6),
            "hinted": round(self._hinted / (self._seconds or 1), 4),
            "fallback": self.failure,
            "beneath": self.beneath,
        }
