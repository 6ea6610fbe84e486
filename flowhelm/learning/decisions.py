"""A model advises and a check decides. This keeps each app's latest decisions, and counts its fallbacks."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from flowhelm.core.errors import InputError
from flowhelm.core.plugins import explain

log = logging.getLogger("decisions")

T = TypeVar("T")
KEPT = 200


class Decision(NamedTuple):
    time: float
    policy: str
    subject: str  # The slice, group or flow.
    outcome: str
    reason: str
    inputs: Mapping[str, float | str]


class Decisions:
    """The API serves those of each app that has one as its `decisions`."""

    def __init__(self) -> None:
        self.recent: deque[Decision] = deque(maxlen=KEPT)
        self.made: Counter[str] = Counter()  # By policy, as are the next two.
        self.fallbacks: Counter[str] = Counter()
        self.last_failure: dict[str, str] = {}

    def record(self, policy: str, subject: str, outcome: str, reason: str, **inputs: float | str) -> None:
        self.made[policy] += 1
        self.recent.append(Decision(time.time(), policy, subject, outcome, reason, inputs))

    def fell_back(self, policy: str, why: str, times: int = 1) -> None:
        if not self.fallbacks[policy]:
            log.warning("%s gave no usable answer, so the classical method decided: %s", policy, why)
        self.fallbacks[policy] += times
        self.last_failure[policy] = why

    def consult(
        self, policy: str, ask: Callable[[], T], find_fault: Callable[[T], str | None], fall_back: Callable[[], T]
    ) -> T:
        """The policy's answer, unless it raises or the check finds a fault in it."""
        try:
            answer = ask()
            if (fault := find_fault(answer)) is None:
                return answer
        except (Exception, SystemExit) as error:
            fault = explain(error, f"{type(error).__name__}: {error}")
        self.fell_back(policy, fault)
        return fall_back()


class OfflineDecisions(Decisions):
    """Makes a failure an error, since the fallback's figures would appear under the policy's name."""

    def fell_back(self, policy: str, why: str, times: int = 1) -> None:
        raise InputError(f"the policy {policy} failed: {why}")
