"""The `default` policy: a small network steers the rate, inside guards for the ways in which Aurora fails.

Training compiles these same functions with numba, and gives them a record in place of `State`. So they use
only floats and `math`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from controller_apps.rate_control.cubic import BACK_OFF, cubic_window
from controller_apps.rate_control.monitor import SHORTEST_INTERVAL, SLOWEST_RATE, Interval, Pace, clip
from flowhelm.learning.models import Model

FEATURES = (
    "queue_in_rtts",
    "queue_in_ms",
    "queue_by_rate",
    "queue_growth",
    "usual_queue",
    "delivery_over_rate",
    "usual_delivery_over_rate",
    "peak_delivery_over_rate",
    "in_flight_over_rate",
    "last_boost",
    "loss",
    "usual_loss",
    "silence",
    "calm",
    "burstiness",
    "packets_per_rtt",
)
_SHORTEST_HORIZON = 2 * SHORTEST_INTERVAL
_LONGEST_BURST = 0.15
_BASE_RTT_SECONDS = 15.0  # The base RTT is the least in the last one or two of these.
_HEAVY_LOSS = 0.12
_PROVEN_SHARE = 0.85
_CROWDED_QUEUE, _CROWDED_SECONDS = 0.012, 0.3
_STEADY, _STEADY_QUEUE = 0.1, 0.015  # Burstiness and seconds. A radio link has more of one or the other.
_NEWCOMER_SECONDS, _RATE_AFTER_ARRIVAL = 12.0, 0.75
_NOISE = 0.001  # Seconds of queue that a fast flow must not take for congestion.
_HIDDEN_QUEUE = 0.008  # More than a few flows of this policy keep between them.
_FIRST_GAIN = 7.0  # Packets in each RTT.
_RTTS_BETWEEN_BACK_OFFS = 4


@dataclass(slots=True)
class State:
    rate: float = 0.0  # What the path is taken to carry. The pace is this, with a boost for one interval.
    boost: float = 0.0
    pushbacks: float = 0.0  # Intervals in a row with a queue or loss, at the start. Two end it.
    share: float = 0.0

    rtt: float = 0.0
    first_rtt: float = 0.0
    base_rtt: float = 0.0
    next_base_rtt: float = 0.0
    base_rtt_age: float = 0.0
    horizon: float = 0.0  # The unit of time: the base RTT, but never so short that noise rules it.
    queue: float = 0.0
    queue_growth: float = 0.0
    usual_queue: float = 0.0

    delivery: float = 0.0
    usual_delivery: float = 0.0
    peak_delivery: float = 0.0
    best_delivery: float = 0.0
    burstiness: float = 0.0
    loss: float = 0.0
    usual_loss: float = 0.0
    silence: float = 0.0  # Seconds without an ACK,
    calm: float = 0.0  # without a queue,
    crowded: float = 0.0  # and with a long, smooth one.

    minds_newcomers: float = 0.0  # 0 in training, which leaves out the drains for their sake.
    since_arrival: float = 0.0  # Its own, or another's that took a part of its rate.
    first_drain_at: float = 0.0  # Soon after the start, which others' packets may have kept from the base RTT.
    drains_until: float = 0.0
    verdict_at: float = 0.0  # When the last ACK of that drain is in.
    base_rtt_before_drain: float = 0.0
    least_rtt_in_drain: float = 0.0
    has_lost: float = 0.0  # Since the last drain.
    rtts_competing: float = 0.0  # With a sender that fills the buffer. 0 when it is not.
    peak_window: float = 0.0  # At the last loss since then.
    since_loss: float = 0.0


class Default:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._state = State(minds_newcomers=1.0)
        self._features = np.zeros((1, len(FEATURES)), np.float32)

    def decide(self, interval: Interval) -> Pace:
        observe(self._state, interval)
        self._features[0] = features(self._state, interval)
        change, boost = self._model(self._features)[0][0].tolist()
        if not math.isfinite(change + boost):
            raise ValueError("the model's answer is not a number")
        return Pace(steer(self._state, interval, change, boost), self._state.horizon / 2)


def observe(state: Any, interval: Interval) -> None:
    if not state.rate:
        state.rate = interval.rate
        state.rtt = state.first_rtt = state.base_rtt = state.next_base_rtt = interval.rtt
    seconds = interval.seconds
    state.since_arrival = (
        0.0 if state.rate < _RATE_AFTER_ARRIVAL * state.best_delivery else state.since_arrival + seconds
    )
    state.base_rtt_age += seconds / (8 if state.rtts_competing else 1)
    if state.base_rtt_age > _BASE_RTT_SECONDS:  # The route may have become longer.
        state.base_rtt, state.next_base_rtt, state.base_rtt_age = state.next_base_rtt, interval.rtt, 0.0
    state.base_rtt, state.next_base_rtt = min(state.base_rtt, interval.rtt), min(state.next_base_rtt, interval.rtt)
    # A burst's packets wait behind each other at any rate, and an interval has to span some bursts.
    burst_seconds = min(max(interval.burst - 2, 0.0) / max(state.rate, state.usual_delivery), _LONGEST_BURST)
    state.horizon = max(state.base_rtt, _SHORTEST_HORIZON, 4 * burst_seconds)
    state.queue_growth = (interval.rtt - state.rtt) / seconds
    state.rtt, state.queue = interval.rtt, max(interval.rtt - state.base_rtt - 0.6 * burst_seconds, 0.0)
    state.usual_queue += (state.queue - state.usual_queue) / 16
    state.calm = 0.0 if _has_queue(state) else state.calm + seconds
    state.silence = 0.0 if interval.acked or interval.in_flight < 1 else state.silence + seconds
    state.has_lost = max(state.has_lost, interval.lost)
    if state.queue < max(_CROWDED_QUEUE, 0.04 * state.horizon):
        state.crowded = 0.0
    elif interval.acked:
        is_smooth = abs(state.queue_growth) * seconds < 0.2 * state.queue  # Which a radio link's is not.
        state.crowded = state.crowded + max(seconds, 1 / state.rate) if is_smooth else state.crowded / 2
    if interval.acked:
        loss = interval.lost / (interval.lost + interval.acked)
        state.loss += (loss - state.loss) * min(0.5, (interval.lost + interval.acked) / 30)
        state.usual_loss += (state.loss - state.usual_loss) / 32
    if not interval.is_idle:
        delivery = interval.acked / seconds
        surprise = abs(delivery - state.delivery) / (delivery + state.delivery + 2 / state.horizon)
        state.burstiness += (surprise - state.burstiness) / 32
        state.delivery += (delivery - state.delivery) / 2
        state.usual_delivery += (delivery - state.usual_delivery) / 10
        state.peak_delivery = max(state.delivery, 0.98 * state.peak_delivery)
        state.best_delivery = max(state.usual_delivery, state.best_delivery * math.exp(-seconds / 10))


def features(state: Any, interval: Interval) -> tuple[float, ...]:
    horizon, packets = state.horizon, state.rate * state.horizon
    return (
        math.log(1 + 3 * state.queue / horizon),
        math.log(1 + state.queue / 0.01),
        0.5 * math.log(1 + max(state.queue - _NOISE, 0.0) * math.sqrt(300 * state.rate)),
        clip(3 * state.queue_growth, -2.0, 2.0),
        math.log(1 + 3 * state.usual_queue / horizon),
        _excess(state.delivery * horizon, packets),
        _excess(state.usual_delivery * horizon, packets),
        _excess(state.peak_delivery * horizon, packets),
        _excess(interval.in_flight + state.rate * (horizon - state.base_rtt), packets),
        state.boost,
        min(10 * state.loss, 3.0),
        min(10 * state.usual_loss, 3.0),
        math.log(1 + state.silence / horizon),
        0.5 * math.log(1 + min(state.calm / horizon, 30.0)),
        5 * state.burstiness,
        0.4 * math.log((1 + packets) / 30),
    )


def steer(state: Any, interval: Interval, change: float, boost: float) -> float:
    """The rate for the next interval: the network's, unless a guard knows better."""
    share = interval.share
    if share > 1.1 * state.share and not _has_queue(state):
        state.pushbacks = 0.0
    state.share, state.boost = share, 0.0
    if state.silence > 3 * state.horizon + state.queue + 3 / state.rate:  # An outage.
        state.rtts_competing = state.crowded = 0.0
        return SLOWEST_RATE

    if share and interval.is_contested:  # Then the queue is the others' doing, and only loss says much.
        state.rate = state.delivery if state.loss > _HEAVY_LOSS else 1.5 * state.peak_delivery + 10 / state.horizon
        state.pushbacks, state.rtts_competing, state.crowded = 2.0, 0.0, 0.0
    elif share and _can_trust(state, share):
        state.rate, state.rtts_competing, state.crowded = share, 0.0, 0.0
    elif interval.is_idle:
        pass  # A rate that was not tried shows nothing about the path.
    elif state.pushbacks < 2:
        _start(state, interval)
    else:
        _watch_for_rivals(state, interval)
        if state.verdict_at:
            pass  # The network would misread a drain.
        elif state.rtts_competing:
            _compete(state, interval)
        else:
            state.rate *= math.exp(0.3 * clip(change, -1.5, 1.0))
            state.rate = min(state.rate, 3 * state.peak_delivery + 4 / state.horizon)
            state.boost = clip(boost, -3.0, 1.0)
        if interval.time < state.drains_until:
            state.boost = math.log(0.25 * state.horizon / (state.horizon + state.usual_queue))
    ceiling = share or math.inf
    state.rate = max(min(state.rate, ceiling), 2 * SLOWEST_RATE)
    return float(max(min(state.rate * math.exp(state.boost), ceiling), SLOWEST_RATE))


def _excess(packets: float, usual: float) -> float:
    return clip(2 * math.log((packets + 1) / (usual + 1)), -4.0, 4.0)


def _has_queue(state: Any) -> bool:
    return bool(state.queue > 0.002 + 0.12 * state.horizon)


def _can_trust(state: Any, share: float) -> bool:
    """Not blindly, since the path may have a bottleneck that the controller does not know."""
    return bool(state.peak_delivery > _PROVEN_SHARE * share and not _has_queue(state) and state.loss < _HEAVY_LOSS)


def _start(state: Any, interval: Interval) -> None:
    """Doubles the rate in each RTT, until the path pushes back. Once may be noise."""
    if _has_queue(state) or state.loss > _HEAVY_LOSS:
        state.pushbacks += 1
        if state.pushbacks == 2:
            state.rate = clip(state.peak_delivery, state.rate / 3, state.rate)
            state.first_drain_at = interval.time + 8 * state.horizon
    elif interval.acked:
        state.pushbacks = 0.0
        state.rate = min(state.rate * math.sqrt(2), max(state.rate, 2.6 * state.peak_delivery))


def _watch_for_rivals(state: Any, interval: Interval) -> None:
    """Flows that see a standing queue or loss take their packets out of the queue, all at once, by the clock.

    A queue that stays is that of a sender which fills the buffer, and yielding would only feed it.
    """
    is_crowded = state.crowded > _CROWDED_SECONDS
    if state.has_lost and state.base_rtt < state.first_rtt - _HIDDEN_QUEUE:
        state.first_rtt = 0.0  # It began behind a full buffer, which its RTTs had hidden.
        _begin_competing(state)
    if not state.verdict_at:
        period = (1.0 if is_crowded and not state.rtts_competing else 4.0) * (1 if state.horizon < 0.15 else 4)
        # A newcomer takes the others' queue for part of the path, and so more than its share, until all drain at once.
        is_steady = state.burstiness < _STEADY and state.usual_queue < _STEADY_QUEUE
        may_hide_rtt = state.minds_newcomers > 0 and is_steady and state.since_arrival < _NEWCOMER_SECONDS
        has_cause = is_crowded or state.rtts_competing or state.has_lost or may_hide_rtt
        is_due = interval.time % period < interval.seconds and has_cause
        if is_due or 0 < state.first_drain_at < interval.time:
            state.first_drain_at = 0.0
            rtt = max(state.rtt, state.horizon)
            state.drains_until, state.verdict_at = interval.time + 1.5 * rtt, interval.time + 2.5 * rtt
            state.base_rtt_before_drain, state.least_rtt_in_drain, state.has_lost = state.base_rtt, state.rtt, 0.0
        return
    state.least_rtt_in_drain = min(state.least_rtt_in_drain, state.rtt)
    if interval.time >= state.verdict_at:
        state.verdict_at = 0.0
        # An RTT well below the base shows that the base was wrong, and not that the queue is empty.
        if abs(state.least_rtt_in_drain - state.base_rtt_before_drain) < 0.004 + 0.03 * state.horizon:
            state.rtts_competing = 0.0
        elif is_crowded:
            _begin_competing(state)


def _begin_competing(state: Any) -> None:
    if not state.rtts_competing:
        state.rate = max(0.5 * state.best_delivery, 10 / state.rtt)
        state.rtts_competing, state.peak_window = 1.0, 0.0


def _compete(state: Any, interval: Interval) -> None:
    """Takes back half of what it had and more, and from the next loss on behaves as Cubic does."""
    rtt = max(state.rtt, state.horizon)
    state.rtts_competing += interval.seconds / rtt
    state.since_loss += interval.seconds
    if state.peak_window:
        window = cubic_window(BACK_OFF * state.peak_window, state.peak_window, state.since_loss, rtt)
    else:
        window = state.rate * rtt + max(0.05 * state.rate * rtt, _FIRST_GAIN) * interval.seconds / rtt
    if (
        interval.lost
        and state.since_loss > _RTTS_BETWEEN_BACK_OFFS * rtt
        and state.rtts_competing > 2 * _RTTS_BETWEEN_BACK_OFFS
    ):
        state.peak_window, state.since_loss = max(window, 6.0), 0.0
    state.rate = window / rtt
