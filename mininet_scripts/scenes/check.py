"""One measured fact. `passed` has a margin for a noisy machine; `target` is the figure that we aim for."""

from typing import NamedTuple


class Check(NamedTuple):
    check: str
    passed: bool
    value: float | None
    unit: str
    target: float | None

    @classmethod
    def at_most(cls, check: str, value: float, unit: str, target: float | None, limit: float) -> "Check":
        return cls(check, value <= limit, round(value, 4), unit, target)

    @classmethod
    def none(cls, check: str, count: float, unit: str) -> "Check":
        return cls.at_most(check, count, unit, target=0, limit=0)

    @classmethod
    def near_one(cls, check: str, share: float, margin: float) -> "Check":
        return cls(check, abs(share - 1) <= margin, round(share, 4), "share", 1)

    @property
    def verdict(self) -> str:
        return "ok" if self.passed else "FAILED"

    def line(self, scene: str) -> str:
        target = "" if self.target is None else f"target {self.figure(self.target)}"
        return f"{self.verdict:<6} {scene:<9} {self.check:<66} {self.figure(self.value):<13} {target}".rstrip()

    def figure(self, value: float | None) -> str:
        if value is None:
            return ""
        if self.unit == "share":
            return f"{value:.1%}"
        return f"{value:.4g} {self.unit}" if abs(value) < 1000 else f"{value:,.0f} {self.unit}"
