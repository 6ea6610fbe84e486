"""One measured fact and its verdict, which follows from its bounds: no check can state that it passed."""

from enum import StrEnum
from typing import Any, NamedTuple


class Verdict(StrEnum):
    MET = "met"
    SHORT = "short"  # The behaviour is right, and the figure falls short of its target.
    FAILED = "failed"
    SKIPPED = "skipped"


class Bounds(NamedTuple):
    """Both ends count as inside. None leaves that end open."""

    least: float | None = None
    most: float | None = None

    def hold(self, value: float) -> bool:
        return (self.least is None or value >= self.least) and (self.most is None or value <= self.most)


class Check(NamedTuple):
    """Make one with the class methods. Past `limit` the behaviour is broken; `target` is the figure that we aim for."""

    check: str
    verdict: Verdict
    value: float | None = None
    unit: str = ""
    target: float | None = None
    limit: Bounds = Bounds()
    reason: str = ""  # Why it was skipped, or failed whatever its value.

    @classmethod
    def at_most(cls, check: str, value: float, unit: str, target: float | None, limit: float) -> "Check":
        return cls._judged(check, value, unit, target, Bounds(most=target), Bounds(most=limit))

    @classmethod
    def at_least(cls, check: str, value: float, unit: str, target: float | None, limit: float) -> "Check":
        return cls._judged(check, value, unit, target, Bounds(least=target), Bounds(least=limit))

    @classmethod
    def none(cls, check: str, count: float, unit: str) -> "Check":
        return cls.at_most(check, count, unit, target=0, limit=0)

    @classmethod
    def near(cls, check: str, value: float, unit: str, target: float, tolerance: float, margin: float) -> "Check":
        """Meets its target within `tolerance` of it, and passes within `margin`."""
        goal, limit = (Bounds(round(target - room, 6), round(target + room, 6)) for room in (tolerance, margin))
        return cls._judged(check, value, unit, target, goal, limit)

    @classmethod
    def near_one(cls, check: str, share: float, margin: float, tolerance: float = 0.05) -> "Check":
        return cls.near(check, share, "share", 1, tolerance, margin)

    @classmethod
    def failed(cls, check: str, reason: str) -> "Check":
        return cls(check, Verdict.FAILED, reason=reason)

    @classmethod
    def skipped(cls, check: str, reason: str) -> "Check":
        return cls(check, Verdict.SKIPPED, reason=reason)

    @classmethod
    def _judged(cls, check: str, value: float, unit: str, target: float | None, goal: Bounds, limit: Bounds) -> "Check":
        verdict = Verdict.FAILED if not limit.hold(value) else Verdict.MET if goal.hold(value) else Verdict.SHORT
        return cls(check, verdict, round(float(value), 4), unit, target, limit)

    def provided(self, condition: object, otherwise: str) -> "Check":
        """Fails unless the condition holds, without which the figure would prove nothing."""
        return self if condition else self._replace(verdict=Verdict.FAILED, reason=otherwise)

    @property
    def passed(self) -> bool:
        return self.verdict != Verdict.FAILED

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "passed": self.passed, "limit": self.limit._asdict()}

    def line(self, scene: str) -> str:
        verdict = self.verdict if self.passed else self.verdict.upper()
        is_its_limit = {*self.limit} - {None} == {self.target}
        aims = "" if self.target is None or is_its_limit else f"target {self.figure(self.target)}"
        notes = ", ".join(filter(None, [aims, self.limit_text and f"limit {self.limit_text}", self.reason]))
        return f"{verdict:<7} {scene:<9} {self.check:<66} {self.figure(self.value):<13} {notes}".rstrip()

    @property
    def limit_text(self) -> str:
        least, most = map(self.figure, self.limit)
        if least and most:
            return least if least == most else f"{least} to {most}"
        return f"≥ {least}" if least else f"≤ {most}" if most else ""

    def figure(self, value: float | None) -> str:
        if value is None:
            return ""
        if self.unit == "share":
            return f"{value:.1%}"
        return (f"{value:.4g} {self.unit}" if abs(value) < 1000 else f"{value:,.0f} {self.unit}").rstrip()
