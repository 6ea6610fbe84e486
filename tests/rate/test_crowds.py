"""Crowds, on a fluid link whose flows see its queue half a second late, as a smoothed RTT shows it to a thin flow."""

import numpy as np
import pytest

from controller_apps.rate_control.crowds import Crowd
from controller_apps.rate_control.monitor import Interval

STEP, RTT, BUFFER = 0.125, 0.03, 0.12


def play(flows, capacities, rival=0):
    """For each step: the hint, the share of the link that the crowd has, and the queue. Unhinted, it sends too much."""
    crowd, queue, seen, share, rows = Crowd(), 0, 0, 0, []
    for step, capacity in enumerate(capacities):
        sent = flows * share or 1.5 * capacity
        delivered = sent * min(capacity / (sent + rival), 1) if not queue else sent * capacity / (sent + rival)
        interval = Interval(0, STEP, 0, 0, delivered * STEP / flows, 0, 0, RTT + seen, 0)
        share = [crowd.with_hint(flow, interval, step * STEP) for flow in range(flows)][-1].share
        queue = np.clip(queue + ((sent + rival) / capacity - 1) * STEP, 0, BUFFER)
        seen += (queue - seen) * STEP / 0.5
        rows.append((share, delivered / capacity, queue))
    return np.array(rows).T


@pytest.mark.parametrize("later", [1600, 1000, 3200])
def test_a_crowd_keeps_the_link_busy_and_its_queue_short_also_after_a_change(later):
    _, used, queues = play(20, [1600] * 80 + [later] * 160)
    for span in slice(24, 80), slice(160, None):
        assert used[span].mean() > 0.88 and np.percentile(queues[span], 95) < 0.03


@pytest.mark.parametrize(("flows", "capacity"), [(3, 1600), (20, 80_000)])
def test_few_or_thick_flows_get_no_hint(flows, capacity):
    assert not play(flows, [capacity] * 40)[0].any()


def test_a_crowd_does_not_yield_for_long_to_a_sender_that_fills_the_buffer():
    shares, used, _ = play(20, [1600] * 320, rival=1600)
    assert shares.any() and used.mean() > 0.45
