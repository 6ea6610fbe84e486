"""A paced flow, as the controller knows it from its host's reports."""

import math
from bisect import bisect
from dataclasses import dataclass, field
from typing import NamedTuple

from controller_apps.fabric.network import PortId
from controller_apps.rate_control.frames import Envelope
from controller_apps.rate_control.messages import Hint, Ports
from switch_models.flows.records import FlowKey

REMEMBERED_SECONDS = 3.0  # The ledger's measure of a link's load reaches back two seconds at most.
_SHORTEST_SAMPLE_SECONDS = 0.1
_SECONDS_TO_REACH_SHARE = 1.5
_REACHED, _ROOM_TO_GROW = 0.8, 1.15


class Limit(NamedTuple):
    """Something that flows share."""

    kind: str  # "out" of a port, "in" from a host, or a slice's "meter".
    dpid: int
    number: int


@dataclass(eq=False)
class Flow:
    port: PortId
    envelope: Envelope
    ports: Ports
    nonce: bytes
    reported_at: float
    wanted_all_at: float
    progress: list[tuple[float, int]]  # Times, and the bits sent until each.
    rate: float = 0.0
    is_busy: bool = True
    has_ended: bool = False
    hint: Hint = field(default=Hint(False, 0))
    limits: frozenset[Limit] = frozenset()
    crossings: list[PortId] = field(default_factory=list)
    traced_at: float = -math.inf

    @property
    def name(self) -> str:
        addresses = str(self.envelope.source), str(self.envelope.destination)
        return str(FlowKey(*addresses, self.ports.source, self.ports.destination, self.ports.protocol))

    def note(self, is_busy: bool, bits: int, now: float) -> None:
        then, bits_then = self.progress[-1]
        if now - then >= _SHORTEST_SAMPLE_SECONDS or self.has_ended:
            self.rate = max(bits - bits_then, 0) / max(now - then, _SHORTEST_SAMPLE_SECONDS)
            self.progress = [point for point in self.progress if point[0] > then - REMEMBERED_SECONDS]
            self.progress.append((now, max(bits, bits_then)))
        if not self.is_busy or self.rate >= _REACHED * self.hint.share:
            self.wanted_all_at = now
        self.is_busy, self.reported_at = is_busy, now

    def demand(self, now: float) -> float:
        """A busy flow wants all that it can get, unless something else has long held it below its share."""
        if not self.is_busy:
            return _ROOM_TO_GROW * self.rate
        if now - self.wanted_all_at < _SECONDS_TO_REACH_SHARE:
            return math.inf
        return _ROOM_TO_GROW * max(self.rate, self.rate_between(now - 1, now))

    def rate_between(self, start: float, end: float) -> float:
        return (self._bits_until(end) - self._bits_until(start)) / (end - start)

    def _bits_until(self, time: float) -> float:
        after = bisect(self.progress, (time, math.inf))
        then, bits = self.progress[max(after - 1, 0)]
        if after == len(self.progress):
            return bits + (0 if self.has_ended else self.rate * (time - then))
        later, more = self.progress[after]
        return bits + (more - bits) * (time - then) / (later - then) if after else bits
