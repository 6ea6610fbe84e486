"""The simulator's kernel: senders, one drop-tail queue, and every packet and ACK between them.

All senders have the same RTT, so ACKs return in order and one ring holds all that is on its way. A lost packet
is noticed when the sender's next packet is acknowledged.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from controller_apps.rate_control.cubic import BACK_OFF, cubic_window
from controller_apps.rate_control.monitor import Interval
from flowhelm.learning.kernels import compiled

Record = Any  # One element of an array with one of the types below.
Array = NDArray[Any]


def record_type(floats: str, integers: str = "") -> np.dtype[Any]:
    return np.dtype([(name, "f8") for name in floats.split()] + [(name, "i8") for name in integers.split()])


LINK = record_type(
    "rtt loss jitter stall ends now free_at lap last_ack next_stall",
    "queue random row oldest_unacked oldest_queued next_free",
)
SENDER = record_type(
    "rate next_send interval_start interval_end rtt sent acked lost in_flight unnoticed_losses rtt_sum early_acks "
    "early_rtt_sum total_sent total_dropped total_delivered window threshold last_peak epoch recovers_at",
    "is_cubic burst left_in_burst",
)
PACKET = record_type("sent_at leaves_at acked_at losses_before", "sender")

# Bin n holds queueing delays from n squared microseconds on, so a bin is 0.6% wide at 100 ms.
DELAY_BINS = 2**14
_SECONDS_BETWEEN_STALLS = 0.5

register_jitable(cubic_window)


@compiled(nogil=True, error_model="numpy")
def advance(link: Record, senders: Array, ring: Array, schedule: Array, delays: Array) -> int:
    """Runs until some sender's interval ends, and says whose. The ring's length is a power of two."""
    due, mask = 0, len(ring) - 1
    for index in range(len(senders)):
        if senders[index].interval_end < senders[due].interval_end:
            due = index
    until, unacked, queued, free = senders[due].interval_end, link.oldest_unacked, link.oldest_queued, link.next_free
    is_ack_clocked = False
    for sender in senders:
        is_ack_clocked |= sender.is_cubic > 0
    while True:
        index = 0
        for other in range(1, len(senders)):
            if senders[other].next_send < senders[index].next_send:
                index = other
        sender = senders[index]
        now = sender.next_send
        # No paced sender waits for an ACK. Taking those in one go is quicker than taking turns with the sending.
        if is_ack_clocked or now >= until or free - unacked > mask:
            oldest = ring[unacked & mask]
            if unacked < free and oldest.acked_at <= min(now, until):
                unacked += 1
                _acknowledge(senders[oldest.sender], oldest)
                continue
            if now >= until:
                link.now, link.oldest_unacked, link.oldest_queued, link.next_free = until, unacked, queued, free
                return due

        if not sender.total_sent:  # Its handshake waited in the queue too, so a latecomer overrates the RTT.
            sender.rtt += max(link.free_at - now, 0)
        _count_sent(sender, now)
        queued = max(queued, unacked)
        while queued < free and ring[queued & mask].leaves_at <= now:
            queued += 1
        if free - queued >= link.queue or free - unacked > mask or (link.loss and uniform(link) < link.loss):
            sender.unnoticed_losses += 1
            sender.total_dropped += 1
            continue

        leaves_at = _take_turn(link, schedule, now)
        packet = ring[free & mask]
        free += 1
        packet.sender, packet.sent_at, packet.leaves_at = index, now, leaves_at
        packet.acked_at = _ack_time(link, leaves_at)
        packet.losses_before, sender.unnoticed_losses = sender.unnoticed_losses, 0
        if leaves_at <= link.ends:  # Counting takes a third of the time.
            sender.total_delivered += 1
            delays[min(int(math.sqrt((leaves_at - now) * 1e6)), len(delays) - 1)] += 1


@compiled(error_model="numpy")
def end_interval(sender: Record, share: float) -> Interval:
    late_acks, rise = sender.acked - sender.early_acks, 0.0
    if sender.early_acks and late_acks:
        rise = (sender.rtt_sum - sender.early_rtt_sum) / late_acks - sender.early_rtt_sum / sender.early_acks
    if sender.acked:
        sender.rtt = sender.rtt_sum / sender.acked
    seconds, sent, acked, lost = sender.interval_end - sender.interval_start, sender.sent, sender.acked, sender.lost
    now, burst = sender.interval_end, float(sender.burst)
    sender.sent = sender.acked = sender.lost = sender.rtt_sum = sender.early_acks = sender.early_rtt_sum = 0.0
    return Interval(
        now, seconds, sender.rate, sent, acked, lost, sender.in_flight, sender.rtt, rise, burst, False, share, False
    )


@compiled(error_model="numpy")
def begin_interval(sender: Record, rate: float, seconds: float) -> None:
    now = sender.interval_start = sender.interval_end
    sender.interval_end = now + seconds
    if not sender.is_cubic:
        sender.next_send = now + (sender.next_send - now) * sender.rate / rate
        sender.rate = rate
    elif sender.in_flight == sender.unnoticed_losses > 0:  # No ACK will come: a timeout.
        sender.in_flight = sender.unnoticed_losses = 0
        _back_off(sender, now)
        sender.window, sender.next_send = 1, now + 0.2


@compiled()
def delay_percentile(delays: Array, fraction: float) -> float:
    left = fraction * sum(delays)  # To load a kernel with `delays.sum()`, numba would import scipy.
    for index in range(len(delays)):
        if left <= delays[index]:
            return float((index + left / max(delays[index], 1)) ** 2 / 1e6)
        left -= delays[index]
    return math.nan


@compiled()
def uniform(link: Record) -> float:
    """Knuth's linear congruential generator. Each link has its own, so threads repeat their results."""
    link.random = link.random * 6364136223846793005 + 1442695040888963407
    return float((link.random >> 11 & 2**53 - 1) / 2**53)


@compiled(error_model="numpy", forceinline=True)
def _take_turn(link: Record, schedule: Array, now: float) -> float:
    """When a packet that joins the queue now leaves it. `Capacity` explains the schedule."""
    turn: float = max(now, link.free_at)
    while True:
        until, spacing = link.lap + schedule[link.row, 0], schedule[link.row, 1]
        if until < turn or not spacing:
            link.row += 1
            if link.row == len(schedule):
                link.row, link.lap = 0, until
        if until >= turn:
            turn = turn if spacing else until
            link.free_at = turn + spacing
            return turn


@compiled(error_model="numpy", forceinline=True)
def _ack_time(link: Record, leaves_at: float) -> float:
    arrival = leaves_at + link.rtt
    if link.jitter:
        arrival += link.jitter * uniform(link)
    if link.stall and leaves_at > link.next_stall:
        arrival += link.stall * uniform(link)
        link.next_stall = leaves_at + 2 * _SECONDS_BETWEEN_STALLS * uniform(link)
    link.last_ack = max(link.last_ack, arrival)
    return float(link.last_ack)


@compiled(error_model="numpy", forceinline=True)
def _count_sent(sender: Record, now: float) -> None:
    sender.sent += 1
    sender.total_sent += 1
    sender.in_flight += 1
    if not sender.is_cubic:
        sender.left_in_burst -= 1
        if sender.left_in_burst <= 0:
            sender.next_send, sender.left_in_burst = now + sender.burst / sender.rate, sender.burst
    elif sender.in_flight + 1 > sender.window:
        sender.next_send = math.inf


@compiled(error_model="numpy", forceinline=True)
def _acknowledge(sender: Record, packet: Record) -> None:
    now, rtt = packet.acked_at, packet.acked_at - packet.sent_at
    sender.acked += 1
    sender.lost += packet.losses_before
    sender.in_flight -= 1 + packet.losses_before
    sender.rtt_sum += rtt
    if 2 * now < sender.interval_start + sender.interval_end:
        sender.early_acks += 1
        sender.early_rtt_sum += rtt
    if sender.is_cubic:
        _run_cubic(sender, packet)


@compiled(error_model="numpy")
def _run_cubic(sender: Record, packet: Record) -> None:
    now, rtt = packet.acked_at, packet.acked_at - packet.sent_at
    if packet.sent_at < sender.recovers_at:
        pass
    elif packet.losses_before:
        _back_off(sender, now)
    elif sender.window < sender.threshold:
        sender.window += 1
    else:
        target = cubic_window(sender.threshold, sender.last_peak, now - sender.epoch, rtt)
        sender.window += min(max(target / sender.window - 1, 0), 0.5)
    sender.next_send = now if sender.in_flight + 1 <= sender.window else math.inf


@compiled()
def _back_off(sender: Record, now: float) -> None:
    is_yielding = sender.window < sender.last_peak
    sender.last_peak = sender.window * ((1 + BACK_OFF) / 2 if is_yielding else 1)
    sender.window = sender.threshold = max(sender.window * BACK_OFF, 2)
    sender.epoch = sender.recovers_at = now
