"""A hint for flows that have no controller, and are too many and too thin to measure their path one by one.

A flow with a packet or two in each RTT sees a queue only seconds late, and takes the others for Cubic. But those of
one process to one peer can pool what they see, and share out what the path has carried for all of them.
"""

import math
from collections import deque
from collections.abc import Hashable
from statistics import median

from controller_apps.rate_control.monitor import Interval, clip

_FEWEST_FLOWS, _MOST_PACKETS_EACH = 8, 8  # In an RTT.
_SHORTEST_RTT = 0.01
_SHORTEST_ROUND, _RTTS_A_ROUND = 0.25, 4
_ROUNDS_REMEMBERED = 8
_TOLERATED_QUEUE, _ROUNDS_TO_DRAIN = 0.008, 2
_CUT_EACH_ROUND, _DEEPEST_CUT = 0.02, 0.3
_USED, _SAFE, _SURPRISING = 0.85, 0.95, 1.06  # Of the total, and of what the path is known to carry.
_GROWTH, _FASTEST_GROWTH = 0.01, 0.25
_ROUNDS_UNTIL_RIVAL, _ROUNDS_COMPETING = 16, 60


class Crowd:
    def __init__(self) -> None:
        self._total = math.inf  # Packets a second, for all busy flows.
        self._share = 0.0
        self._deliveries: deque[float] = deque(maxlen=_ROUNDS_REMEMBERED)
        self._base_rtt = math.inf
        self._known = 0.0  # What the path carried when it last had a queue.
        self._queued_rounds = 0
        # Of this round.
        self._began: float | None = None
        self._acked = 0.0
        self._rtts: dict[Hashable, float] = {}

    def with_hint(self, flow: Hashable, interval: Interval, now: float) -> Interval:
        """Also takes the interval in. A share is called contested, so that a flow leaves the queue to the crowd."""
        self._base_rtt = min(self._base_rtt, interval.rtt)
        if not interval.is_idle:
            self._rtts[flow] = interval.rtt
            self._acked += interval.acked
        if self._began is None:
            self._began = now
        elif (seconds := now - self._began) >= max(_SHORTEST_ROUND, _RTTS_A_ROUND * self._base_rtt):
            self._deliveries.append(self._acked / seconds)
            self._total = self._next_total(seconds)
            self._share = self._total / len(self._rtts) if self._total < math.inf else 0.0
            self._began, self._acked, self._rtts = now, 0.0, {}
        return interval._replace(share=self._share, is_contested=self._share > 0)

    def _next_total(self, seconds: float) -> float:
        flows, carried = len(self._rtts), max(self._deliveries)
        if flows < _FEWEST_FLOWS or carried * max(self._base_rtt, _SHORTEST_RTT) > _MOST_PACKETS_EACH * flows:
            self._queued_rounds = 0
            return math.inf
        queue = median(self._rtts.values()) - self._base_rtt
        if queue < _TOLERATED_QUEUE:
            self._queued_rounds = 0
            growth = clip(self._total / (self._known or 1) - _SURPRISING + _GROWTH, _GROWTH, _FASTEST_GROWTH)
            is_tried = self._deliveries[-1] > _USED * self._total
            return max(self._total * (1 + growth * is_tried), _SAFE * self._known)
        self._known, self._queued_rounds = carried, self._queued_rounds + 1
        if self._total == math.inf and self._queued_rounds == 1:
            return math.inf  # Only a whole round with a queue shows what the path carries.
        if self._queued_rounds % (_ROUNDS_UNTIL_RIVAL + _ROUNDS_COMPETING) >= _ROUNDS_UNTIL_RIVAL:
            return math.inf  # A queue that stays is another sender's, and yielding would only feed it.
        cut = queue / (_ROUNDS_TO_DRAIN * seconds) + _CUT_EACH_ROUND * (self._queued_rounds + 1)
        return carried * (1 - min(cut, _DEEPEST_CUT))
