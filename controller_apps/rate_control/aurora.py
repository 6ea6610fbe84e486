"""Aurora (Jay et al., ICML 2019), as its authors built it: with no guard, and deaf to the controller."""

import numpy as np

from controller_apps.rate_control.monitor import Interval, Pace
from flowhelm.learning.models import Model

STATISTICS = ("latency_gradient", "latency_ratio", "sending_ratio")
AT_REST = (0.0, 1.0, 1.0)
HISTORY = 10
SLOWEST_RATE = 40.0
_STEP = 0.025


def feature_names(history: int) -> list[str]:
    return [f"{name}[{-age}]" for age in range(history, 0, -1) for name in STATISTICS]


def statistics(interval: Interval, least_rtt: float) -> tuple[float, float, float]:
    """`least_rtt` is the lowest mean of any interval so far. One with no ACK looks healthy: a known failure."""
    if not interval.acked:
        return 0.0, 0.0, 1.0
    return interval.rtt_rise / interval.seconds, interval.rtt / least_rtt, interval.sent / interval.acked


def changed_rate(rate: float, action: float) -> float:
    return max(rate * (1 + _STEP * action) if action >= 0 else rate / (1 - _STEP * action), SLOWEST_RATE)


def reward(interval: Interval) -> float:
    if not interval.acked:
        return 0.0
    throughput = (interval.acked - 1) / interval.seconds  # The authors count the gaps between ACKs.
    return 0.001 * (10 * throughput - 1000 * interval.rtt - 2000 * interval.lost / (interval.lost + interval.acked))


class Aurora:
    follows_hints = False

    def __init__(self, model: Model) -> None:
        self._model = model
        self._history = np.tile(np.array(AT_REST, np.float32), (1, len(model.card.features) // len(STATISTICS)))
        self._least_rtt = float("inf")

    def decide(self, interval: Interval) -> Pace:
        self._least_rtt = min(self._least_rtt, interval.rtt)
        self._history[0, :-3] = self._history[0, 3:]
        self._history[0, -3:] = statistics(interval, self._least_rtt)
        return Pace(changed_rate(interval.rate, self._model(self._history)[0].item()))
