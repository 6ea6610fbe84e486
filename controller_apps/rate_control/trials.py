"""Scores weights for `default` on a random scenario, with the whole episode in compiled code."""

import dataclasses
import inspect
import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from controller_apps.rate_control import default, monitor
from controller_apps.rate_control.links import MEGABIT, Capacity, Link, add_senders, cellular_link, wired_link
from controller_apps.rate_control.packets import (
    PACKET,
    Array,
    advance,
    begin_interval,
    delay_percentile,
    end_interval,
    record_type,
    uniform,
)

INPUTS, HIDDEN, OUTPUTS = len(default.FEATURES), 16, 2
_STATE = record_type(" ".join(field.name for field in dataclasses.fields(default.State)))
_LOSS_COST = 3.0
_DELAY_BINS = 2000  # Up to 4 s.
_FEWEST_RTTS, _MOST_RTTS, _USUAL_PACKETS = 50, 200, 50_000

for _name, _function in inspect.getmembers(default, inspect.isfunction):
    if _function.__module__ in (default.__name__, monitor.__name__):
        register_jitable(error_model="numpy")(_function)


class Scenario(NamedTuple):
    link: Link
    seconds: float
    starts: list[float]
    has_cubic: bool = False  # As the last sender.
    hinted: float = 0.0  # The capacity that a controller takes the link to have.
    delay_cost: float = 0.08
    unfairness_cost: float = 4.0


def draw_scenario(random: np.random.Generator, radios: list[Link]) -> Scenario:
    """Radio links are slow to make, so they come from a pool."""
    kind = random.choice(["radio", "alone", "peers", "cubic"], p=[0.3, 0.4, 0.25, 0.05])
    if kind == "radio":
        link = radios[random.integers(len(radios))]
        return Scenario(link, min(link.capacity.period, 20), [0.0], delay_cost=0.13)
    link = wired_link(random)
    while kind != "alone" and not (4 * MEGABIT < link.capacity.mean < 100 * MEGABIT and link.capacity.schedule.all()):
        link = wired_link(random)
    round_trip = max(link.rtt, 0.01, 2 * link.burst / link.capacity.mean)
    seconds = round_trip * np.clip(_USUAL_PACKETS / (link.capacity.mean * round_trip), _FEWEST_RTTS, _MOST_RTTS)
    if kind == "cubic":
        return Scenario(
            link, 3 * seconds, random.uniform(0, seconds / 4, 2).tolist(), True, delay_cost=0, unfairness_cost=1
        )
    starts = [0.0, *random.uniform(0, seconds / 3, random.integers(1, 4) * (kind == "peers"))]
    return Scenario(link, seconds, starts, hinted=(random.random() < 0.15) / link.capacity.schedule[0, 1])


def radio_links(random: np.random.Generator, count: int, traces: list[Capacity]) -> list[Link]:
    """Made-up ones and, if there are real traces, as many stretches of those."""
    links = [cellular_link(random) for _ in range(count)]
    for index in range(0, count if traces else 0, 2):
        times = traces[random.integers(len(traces))].schedule[:, 0]
        start = random.choice(times[: max(np.searchsorted(times, times[-1] - 20), 1)])
        if len(stretch := times[(times > start) & (times <= start + 20)] - start):
            links[index] = dataclasses.replace(links[index], capacity=Capacity.at_times(stretch))
    return links


def score(scenario: Scenario, candidates: Array, random: np.random.Generator) -> list[float]:
    """Utilisation, less the costs of delay, loss and unfairness. All candidates meet the same chance events."""
    link, seconds, starts = scenario.link, scenario.seconds, scenario.starts
    record, ring = link.record(seconds, random), np.empty(link.ring_size, PACKET)
    senders = add_senders(link, starts, [False] * (len(starts) - 1) + [scenario.has_cubic])
    capacity, judged_from = max(float(link.capacity.packets_until(seconds)), 1), max(starts) + seconds / 5
    tolerable, scores = 0.005 + 0.2 * min(link.rtt, 0.1) + (link.burst - 1) / link.capacity.mean, []
    for weights in candidates:
        state = record.copy(), senders.copy(), ring, link.capacity.schedule, np.zeros(len(starts), _STATE)
        delivered, delay, loss, jain = _play(weights, *state, scenario.hinted, judged_from)
        delay_cost = scenario.delay_cost * math.log1p(delay / tolerable)
        loss_cost, unfairness_cost = _LOSS_COST * max(loss - link.loss, 0), scenario.unfairness_cost * (1 - jain)
        scores.append(delivered / capacity - delay_cost - loss_cost - unfairness_cost)
    return scores


@njit(nogil=True, error_model="numpy")
def _play(
    weights: Array,
    links: Array,
    senders: Array,
    ring: Array,
    schedule: Array,
    states: Array,
    hinted: float,
    judged_from: float,
) -> tuple[float, float, float, float]:
    link, delays, hidden = links[0], np.zeros(_DELAY_BINS, np.int64), np.empty(HIDDEN, np.float32)
    late_acks = np.zeros(len(senders))
    while link.now < link.ends:
        due = advance(link, senders, ring, schedule, delays)
        sender, state, active = senders[due], states[due], 0
        for other in senders:
            active += other.total_sent > 0
        interval = end_interval(sender, 0.98 * hinted / active)
        late_acks[due] += interval.acked * (link.now > judged_from)
        if sender.is_cubic:
            begin_interval(sender, 0.0, interval.rtt)
            continue
        default.observe(state, interval)
        change, boost = infer(weights, default.features(state, interval), hidden)
        rate = default.steer(state, interval, change, boost)
        begin_interval(sender, rate, state.horizon / 2 * (1 + 0.1 * uniform(link)))  # Real timers are late.
    delivered = sent = dropped = total = squares = 0.0
    for index, sender in enumerate(senders):
        delivered, sent, dropped = (
            delivered + sender.total_delivered,
            sent + sender.total_sent,
            dropped + sender.total_dropped,
        )
        total, squares = total + late_acks[index], squares + late_acks[index] ** 2
    return delivered, delay_percentile(delays, 0.95), dropped / sent, (total**2 + 1) / (len(senders) * squares + 1)


@njit(fastmath=True, error_model="numpy")
def infer(weights: Array, features: tuple[float, ...], hidden: Array) -> tuple[float, float]:
    """Rows are the inputs, then the bias, then the two outputs. The last two columns skip the hidden layer."""
    change, boost = weights[INPUTS, HIDDEN], weights[INPUTS, HIDDEN + 1]
    for unit in range(HIDDEN):
        hidden[unit] = weights[INPUTS, unit]
    for row in range(INPUTS):
        value = np.float32(features[row])
        change, boost = change + value * weights[row, HIDDEN], boost + value * weights[row, HIDDEN + 1]
        for unit in range(HIDDEN):
            hidden[unit] += value * weights[row, unit]
    for unit in range(HIDDEN):
        value = hidden[unit] / (np.float32(1) + abs(hidden[unit]))
        change, boost = change + value * weights[INPUTS + 1, unit], boost + value * weights[INPUTS + 2, unit]
    return float(change), float(boost)
