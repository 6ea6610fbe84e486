"""PCC Vivace (Dong et al., NSDI 2018): it tries a rate a little up and a little down, and climbs its utility."""

from collections.abc import Generator

from controller_apps.rate_control.monitor import PACKET_BITS, Interval, Pace, clip

_Steps = Generator[float, Interval, None]

_MEGABIT = 1e6 / PACKET_BITS
_EXPONENT, _LATENCY_COST, _LOSS_COST = 0.9, 900, 11.35
_PROBE = 0.05
_NOISE_GRADIENT = 0.01
_FIRST_BOUND, _BOUND_STEP = 0.05, 0.1
_SLOWEST_RATE = 20.0


class Vivace:
    follows_hints = False

    def __init__(self) -> None:
        self._rates: _Steps | None = None

    def decide(self, interval: Interval) -> Pace:
        if self._rates is None:
            self._rates = _climb(interval.rate)
            return Pace(next(self._rates))
        return Pace(interval.rate if interval.is_idle else self._rates.send(interval))


def _climb(rate: float) -> _Steps:
    (best,) = yield from _try([rate], rate)
    while (utility := (yield from _try([2 * rate], rate))[0]) > best:
        rate, best = 2 * rate, utility
    direction = streak = bounded = 0
    while True:
        sign = 1 if direction <= 0 else -1  # The second trial inherits the first one's queue, so they take turns.
        first, second = yield from _try([rate * (1 + sign * _PROBE), rate * (1 - sign * _PROBE)], rate)
        slope = sign * (first - second) / (2 * _PROBE * rate / _MEGABIT)
        if slope * direction <= 0:
            streak = bounded = 0
        direction, streak = (1 if slope > 0 else -1), streak + 1
        step, bound = slope * _MEGABIT * max(streak, 2 * streak - 3), rate * (_FIRST_BOUND + bounded * _BOUND_STEP)
        bounded = bounded + 1 if abs(step) > bound else max(bounded - 1, 0)
        rate = max(rate + clip(step, -min(bound, rate / 2), bound), _SLOWEST_RATE)


def _try(rates: list[float], meanwhile: float) -> Generator[float, Interval, list[float]]:
    """Each rate gets two intervals, which are one RTT. The two after them bring its ACKs."""
    seen = []
    for rate in [*rates, meanwhile]:
        seen.append(((yield rate), (yield rate)))
    return [_utility(rate, *acks) for rate, acks in zip(rates, seen[1:], strict=True)]


def _utility(rate: float, early: Interval, late: Interval) -> float:
    acked, lost = early.acked + late.acked, early.lost + late.lost
    gradient = 2 * (late.rtt - early.rtt) / (early.seconds + late.seconds)
    gradient = 0 if abs(gradient) < _NOISE_GRADIENT else gradient
    loss, megabits = lost / (acked + lost) if acked else 1, rate / _MEGABIT
    return float(megabits**_EXPONENT - megabits * (_LATENCY_COST * max(gradient, 0) + _LOSS_COST * loss))
