"""Runs policies on a simulated link, with the same `decide` that real sockets get."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from controller_apps.rate_control.links import MEGABIT, Link, add_senders
from controller_apps.rate_control.packets import (
    DELAY_BINS,
    PACKET,
    Array,
    advance,
    begin_interval,
    delay_percentile,
    end_interval,
)
from controller_apps.rate_control.policies import Kernel, ask, follows_hints, make_policy
from controller_apps.rate_control.shares import HEADROOM, jain_index, share_beside_others
from flowhelm.core.errors import InputError
from flowhelm.core.plugins import explain
from flowhelm.core.progress import progress
from flowhelm.learning.seeding import stream

_ACCESS_RATE = 1000 * MEGABIT
_POINTS_KEPT = 20_000


class Sender(NamedTuple):
    policy: str
    starts: float = 0.0


class Case(NamedTuple):
    link: Link
    seconds: float
    senders: Sequence[Sender]
    seed: int = 0
    has_controller: bool = False  # One that knows the link's mean capacity, and who is on it.


class Outcome(NamedTuple):
    utilisation: float
    p95_queue: float  # Seconds, over delivered packets.
    loss: float
    histories: list[Array]  # For each sender, rows of an interval's end, the ACKs until then, and its RTT.

    def delivery(self, edges: Array) -> Array:
        """For each sender, the packets a second between each two of these times."""
        totals = [np.interp(edges, history[:, 0], history[:, 1]) for history in self.histories]
        return np.asarray(np.diff(totals) / np.diff(edges))

    def figures(self, case: Case) -> dict[str, object]:
        """With several senders, also what each had of the link from the last one's start on."""
        figures = {"utilisation": self.utilisation, "p95_queue_ms": 1000 * self.p95_queue, "loss": self.loss}
        if len(case.senders) == 1:
            return {**figures}
        edges = np.array([max(sender.starts for sender in case.senders), case.seconds])
        capacity = max(np.diff(case.link.capacity.packets_until(edges)).item(), 1) / np.diff(edges).item()
        shares = (self.delivery(edges)[:, 0] / capacity).tolist()
        return {**figures, "jain": jain_index(shares), "shares": shares}


def check_policies(names: Sequence[str]) -> None:
    for name in names:
        if make_policy(name) == Kernel("bbr"):
            raise InputError("the simulator has no bbr: it runs only live, in the kernel")


def simulate(case: Case) -> Outcome:
    with progress(case.senders[0].policy, math.ceil(case.seconds), "s") as bar:
        return _play(case, bar.update)


def _play(case: Case, on_seconds: Callable[[int], object]) -> Outcome:
    link, schedule = case.link, case.link.capacity.schedule
    check_policies([sender.policy for sender in case.senders])
    policies = [make_policy(sender.policy) for sender in case.senders]
    are_cubic = [isinstance(policy, Kernel) for policy in policies]
    are_hinted = [case.has_controller and follows_hints(policy) for policy in policies]
    record = link.record(case.seconds, stream(case.seed, "test", "link"))[0]
    senders = add_senders(link, [sender.starts for sender in case.senders], are_cubic)
    ring, delays = np.empty(link.ring_size, PACKET), np.zeros(DELAY_BINS, np.int64)
    histories = [[(sender.starts, 0.0, link.rtt)] for sender in case.senders]
    fastest, now, acks = max(_ACCESS_RATE, 2 * link.capacity.mean), 0.0, [0.0] * len(senders)
    while now < case.seconds:
        due = advance(record, senders, ring, schedule, delays)
        sender, policy, history = senders[due], policies[due], histories[due]
        interval = end_interval(sender, 0.0)
        before, now = now, interval.time
        if whole_seconds := int(min(now, case.seconds)) - int(before):
            on_seconds(whole_seconds)
        acks[due] += interval.acked
        if now - history[-1][0] > case.seconds / _POINTS_KEPT or now >= case.seconds:
            history.append((now, acks[due], interval.rtt))
        if isinstance(policy, Kernel):
            begin_interval(sender, 0.0, min(max(interval.rtt, 0.01), 0.2))
            continue
        if are_hinted[due]:
            present = [
                not is_hinted for is_hinted, other in zip(are_hinted, case.senders, strict=True) if other.starts < now
            ]
            share = share_beside_others(present.count(False)) if any(present) else 1.0
            share *= (1 - HEADROOM) * link.capacity.mean / present.count(False)
            interval = interval._replace(share=share, is_contested=any(present))
        try:
            pace = ask(policy, interval)
        except (Exception, SystemExit) as error:
            raise InputError(f"the policy {case.senders[due].policy} failed: {explain(error)}") from error
        begin_interval(sender, min(pace.rate, fastest), pace.seconds)
    return Outcome(
        min(senders["total_delivered"].sum() / max(float(link.capacity.packets_until(case.seconds)), 1), 1.0),
        delay_percentile(delays, 0.95),
        senders["total_dropped"].sum() / senders["total_sent"].sum(),
        [np.array(history) for history in histories],
    )
