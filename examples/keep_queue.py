"""A rate policy of your own: `flowhelm rate simulate --policy examples/keep_queue.py:KeepQueue`."""

import math

from controller_apps.rate_control.monitor import Interval, Pace


class KeepQueue:
    """Speeds up while its queue is under 5 ms, and slows down above that. It never exceeds the controller's hint."""

    def __init__(self) -> None:
        self.base_rtt = math.inf

    def decide(self, interval: Interval) -> Pace:
        self.base_rtt = min(self.base_rtt, interval.rtt)
        if interval.is_idle:
            return Pace(interval.rate)
        if interval.acked and interval.rtt - self.base_rtt < 0.005:
            return Pace(min(1.03 * interval.rate, interval.share or math.inf))
        return Pace(max(0.95 * interval.acked / interval.seconds, interval.rate / 2, 20))
