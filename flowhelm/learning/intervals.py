"""How far a mean over seeds can be trusted."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Interval(NamedTuple):
    mean: float
    margin: float | None  # Half the width of the 95% confidence interval. One value gives none.

    def __format__(self, spec: str) -> str:
        return format(self.mean, spec) + ("" if self.margin is None else f" ± {self.margin:{spec}}")


def interval(values: Sequence[float]) -> Interval:
    """By Student's t, which suits the handful of seeds that a sweep has."""
    mean, count = statistics.fmean(values), len(values)
    if count < 2:
        return Interval(mean, None)
    from scipy.special import stdtrit

    deviation = math.sqrt(sum((value - mean) ** 2 for value in values) / (count - 1))
    return Interval(mean, float(stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count))
