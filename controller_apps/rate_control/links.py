"""Simulated links: what they can carry and when, and the random ones that policies train on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from controller_apps.rate_control.monitor import PACKET_BITS, first_pace
from controller_apps.rate_control.packets import LINK, SENDER, Array
from flowhelm.core.errors import InputError

MOST_PACKETS_IN_FLIGHT = 2**22
MEGABIT = 1e6 / PACKET_BITS  # In packets a second.


@dataclass(frozen=True, eq=False)
class Capacity:
    """A schedule that repeats. A row (until, spacing) lets packets leave that far apart until that time.

    With a spacing of 0 it lets one packet leave, at that very time, as a line of a Mahimahi trace does.
    """

    schedule: Array

    @classmethod
    def in_steps(cls, rates: Sequence[float] | Array, seconds: float = 1.0) -> Self:
        """Each rate, in packets a second, lasts that long. A rate of 0 is an outage."""
        return cls(np.array([(step * seconds, rate and 1 / rate) for step, rate in enumerate(rates, 1)], float))

    @classmethod
    def at_times(cls, times: Array) -> Self:
        return cls(np.column_stack([times, np.zeros(len(times))]))

    @property
    def period(self) -> float:
        return float(self.schedule[-1, 0])

    @cached_property
    def mean(self) -> float:
        return float(self._totals[-1]) / self.period

    def packets_until(self, times: Array | float) -> Array:
        """How many could have left by each of these times."""
        laps, within = np.divmod(times, self.period)
        row = np.searchsorted(self.schedule[:, 0], within, side="right")
        until, spacing = self.schedule[row].T
        unused = np.divide(until - within, spacing, out=np.ones_like(spacing), where=spacing > 0)
        return np.asarray(laps * self._totals[-1] + self._totals[row] - unused)

    def most_within(self, seconds: float) -> float:
        until, spacing = self.schedule.T
        if spacing.all():
            return seconds / float(spacing.min())
        # Any window lies within two neighbouring ones of a grid.
        step = max(seconds, self.period / len(until))
        return 2 * float(np.diff(self.packets_until(np.arange(-1, self.period / step + 1) * step)).max())

    @cached_property
    def _totals(self) -> Array:
        until, spacing = self.schedule.T
        lengths = until.copy()
        lengths[1:] -= until[:-1]
        return np.cumsum(np.divide(lengths, spacing, out=np.ones(len(until)), where=spacing > 0))


@dataclass(frozen=True)
class Link:
    capacity: Capacity
    rtt: float
    queue: int  # Packets.
    loss: float = 0.0
    jitter: float = 0.0  # Each ACK is late by up to this long.
    stall: float = 0.0  # About twice a second, all ACKs wait for up to this long, as on a busy host.
    burst: int = 1  # Paced senders emit this many packets at once, as Linux's TCP does on a short path.

    def __post_init__(self) -> None:
        if not (self.rtt > 0 and self.queue >= 1 and 0 <= self.loss <= 1 and self.jitter >= 0 and self.stall >= 0):
            raise InputError("a link needs an RTT above 0, a queue of at least 1 packet, and a loss from 0 to 1")
        if self.ring_size > MOST_PACKETS_IN_FLIGHT:
            raise InputError(f"the link and its queue hold more than the limit of {MOST_PACKETS_IN_FLIGHT} packets")

    @cached_property
    def ring_size(self) -> int:
        on_the_wire = self.capacity.most_within(self.rtt + self.jitter + self.stall)
        return 1 << math.ceil(self.queue + on_the_wire + 2).bit_length()

    def record(self, ends: float, random: np.random.Generator) -> Array:
        """The kernel's view of it, in an array of one. Packets that leave after `ends` are not counted."""
        record = np.zeros(1, LINK)
        for name in ("rtt", "queue", "loss", "jitter", "stall"):
            record[name] = getattr(self, name)
        record["ends"], record["random"] = ends, random.integers(2**63)
        return record


def add_senders(link: Link, starts: Sequence[float], are_cubic: Sequence[bool]) -> Array:
    """Each has measured the RTT in its handshake."""
    senders, pace = np.zeros(len(starts), SENDER), first_pace(link.rtt)
    senders["next_send"] = senders["interval_start"] = starts
    senders["interval_end"] = senders["interval_start"] + pace.seconds
    senders["rate"], senders["rtt"], senders["is_cubic"] = pace.rate, link.rtt, are_cubic
    senders["burst"], senders["left_in_burst"] = link.burst, min(link.burst, 10)
    senders["window"], senders["threshold"] = 10, math.inf
    return senders


def paper_link(random: np.random.Generator) -> Link:
    """From the ranges that Aurora's authors trained on."""
    rate, delay, queue, loss = (random.random(4) * (400, 0.45, 8, 0.05) + (100, 0.05, 0, 0)).tolist()
    return Link(Capacity.in_steps([rate]), 2 * delay, 1 + int(math.exp(queue)), loss)


def wired_link(random: np.random.Generator) -> Link:
    """1 to 1,000 Mbit/s and RTTs from 0.1 ms. Some are noisy or lossy, and some change their rate or fail."""
    rate = MEGABIT * 1000 ** random.beta(1.3, 2.2)
    is_short = random.random() < 0.2
    longest = np.clip(_spread(random, 100, 3000) / rate, 0.012, 0.4)  # An episode costs its packets.
    rtt = _spread(random, 1e-4, 0.01) if is_short else _spread(random, max(longest / 30, 0.01), longest)
    burst = int(random.choice([1, 2, 11, 22, 45] if is_short and rate > 4 * MEGABIT else [1, 2]))
    round_trip = max(rtt, 0.01, 2 * burst / rate)
    rates = np.full(8, rate)
    if random.random() < 0.3:
        rates *= np.exp(random.uniform(-0.7, 0.7, 8)) * (random.random(8) > 0.06)
        rates[0] = rate
    return Link(
        Capacity.in_steps(rates, round_trip * random.uniform(25, 80)),
        rtt,
        queue=max(round(rate * round_trip * _spread(random, 0.15, 10)), 2 * burst + 2),
        loss=_spread(random, 0.002, 0.05) * (random.random() < 0.35),
        jitter=_spread(random, 0.0002, 0.004) * (random.random() < 0.7),
        stall=_spread(random, 0.002, 0.02) * (random.random() < 0.5),
        burst=burst,
    )


def cellular_link(random: np.random.Generator, seconds: float = 20) -> Link:
    """A made-up radio link: its rate wanders on three time scales, it serves in bursts, and it has outages."""
    from scipy.signal import lfilter

    ticks = round(seconds * 1000)
    level = np.zeros(ticks)
    for memory_ms, most in ((40, 0.5), (400, 0.45), (4000, 0.8)):
        keep = 1 - 1 / memory_ms
        noise = random.standard_normal(ticks) * math.sqrt(1 - keep**2)
        noise[0] = random.standard_normal()
        level += random.uniform(0.1, most) * lfilter([1], [1, -keep], noise)
    rates = np.exp(level)
    rates *= MEGABIT * _spread(random, 0.5, 25) / rates.mean()
    for start in random.integers(1000, ticks, random.poisson(seconds * _spread(random, 0.02, 0.6))):
        rates[start : start + round(60 * 40 ** random.beta(1, 2.5))] = 0
    is_served = (random.random(ticks) < 1 / _spread(random, 1, 20)) & (rates > 0)
    is_served[-1] = True
    packets = np.diff(np.floor(rates.cumsum()[is_served] / 1000), prepend=0).astype(int)
    times = np.repeat(np.flatnonzero(is_served) + 1, packets) / 1000
    return Link(Capacity.at_times(times), _spread(random, 0.025, 0.08), round(_spread(random, 100, 500)))


def _spread(random: np.random.Generator, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return float(low * (high / low) ** random.random())
