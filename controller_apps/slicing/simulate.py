"""Plays a workload through the controller's own admission, embedding and accounting, window by window."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from controller_apps.slicing.admission import Admission
from controller_apps.slicing.compiling import run_kernel
from controller_apps.slicing.demand import Demand
from controller_apps.slicing.scenarios import Workload
from controller_apps.slicing.substrate import Placement, Substrate
from flowhelm.core.errors import RefusedError


@dataclass
class Tally:
    """Of one type's requests, over the measured span. The last three are summed over time."""

    requests: int = 0
    admitted: int = 0
    profit: float = 0.0
    cpu: float = 0.0
    bandwidth: float = 0.0


def overlap(workload: Workload, time: float, duration: float) -> float:
    """How long a slice runs within the measured span."""
    return max(min(time + duration, workload.end) - max(time, workload.start), 0)


class Simulation:
    """Every policy decides at the end of a window, where admitted slices start, so that one bound holds for all."""

    def __init__(self, workload: Workload, admission: Admission) -> None:
        run_kernel.compile_now()
        self.workload, self.admission = workload, admission
        self.substrate = Substrate(*workload.network)
        self.tallies: dict[str, Tally] = {}
        self.refusals: Counter[str] = Counter()  # By the reason's first words.
        self.earning = 0.0  # What the running slices earn each second.
        self._running: list[tuple[float, int, Placement, float]] = []
        self._numbers = count()

    def run(self) -> None:
        for time, demands in self.workload.windows:
            self.expire(time)
            self.decide(time, demands)

    def expire(self, time: float) -> None:
        while self._running and self._running[0][0] <= time:
            _, _, placement, profit = heapq.heappop(self._running)
            self.substrate.release(placement)
            self.earning -= profit

    def decide(self, time: float, demands: Sequence[Demand]) -> list[tuple[Demand, Placement]]:
        """Gives those that were admitted."""
        admitted, is_measured = [], time >= self.workload.start
        if self.admission.policy.uses_windows:
            demands = [demands[position] for position in self.admission.prioritise(demands, self.substrate)]
        for demand in demands:
            tally = self.tallies.get(demand.type) or self.tallies.setdefault(demand.type, Tally())
            tally.requests += is_measured
            try:
                placement = self.admission.decide(demand, self.substrate, time)
            except RefusedError as refusal:
                self.refusals[str(refusal).partition(":")[0]] += is_measured
                continue
            profit, seconds = demand.profit(placement, self.substrate), overlap(self.workload, time, demand.duration)
            self.substrate.hold(placement)
            heapq.heappush(self._running, (time + demand.duration, next(self._numbers), placement, profit))
            admitted.append((demand, placement))
            self.earning += profit
            tally.admitted += is_measured
            tally.profit += seconds * profit
            tally.cpu += seconds * sum(placement.cpu.tolist())
            tally.bandwidth += seconds * sum(placement.taken.tolist())
        return admitted
