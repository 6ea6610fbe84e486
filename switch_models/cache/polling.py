"""The agent's view of a trace: a flow enters at its fifth packet, and its hits show only in polled counters."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from switch_models.cache.classical.belady import NEVER, next_uses
from switch_models.cache.compiling import kernel
from switch_models.cache.requests import REQUEST, Action, Records
from switch_models.cache.table import Table
from switch_models.flows.records import HEAD_PACKETS, IDLE, SECOND

POLL_SECONDS = 0.1
IDLE_SECONDS = IDLE / SECOND


def as_the_agent_acts(packets: Records) -> Records:
    """A flow's first four packets pass, and its entry is removed after 5 s of silence. Time must not go backwards."""
    packets, following = packets.copy(), next_uses(packets)
    ends = np.empty(len(packets), bool)
    _count_packets(packets, following, np.ones(len(packets), np.int32), ends)
    removals = packets[ends & (packets["action"] == Action.ENTER)]
    removals["action"] = Action.REMOVE
    removals["time"] += IDLE_SECONDS
    places = np.searchsorted(packets["time"], removals["time"], side="right")
    in_time = places < len(packets)
    return np.insert(packets, places[in_time], removals[in_time])


@kernel
def _count_packets(packets: Records, following: Records, counts: Records, ends: Records) -> None:
    for number in range(len(packets)):
        packet, later = packets[number], following[number]
        packet.action = Action.ENTER.value if counts[number] >= HEAD_PACKETS else Action.PASS.value
        ends[number] = later == NEVER or packets[later].time > packet.time + IDLE_SECONDS
        if not ends[number]:
            counts[later] = counts[number] + 1


def serve_polled(table: Table, requests: Records) -> Iterator[Records]:
    """The outcomes, one interval between polls after another."""
    intervals = (requests["time"] - requests["time"][0]) // POLL_SECONDS
    counters, places = np.zeros(table.shape.size, REQUEST), np.zeros(table.shape.size, np.int32)
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(intervals)) + 1).tolist(), len(requests)]):
        outcomes = table.serve(requests[start:stop], hits_are_seen=False)
        yield outcomes
        now = requests["time"][0] + (intervals[start] + 1) * POLL_SECONDS
        if moved := _read_counters(requests[start:stop], outcomes, now, counters, places):
            table.serve(counters[:moved])


@kernel
def _read_counters(requests: Records, outcomes: Records, now: float, counters: Records, places: Records) -> int:
    """Gathers a POLLED request for each entry that was hit and is still there. `places` has each slot's, from 1."""
    count = 0
    for index in range(len(requests)):
        request, outcome = requests[index], outcomes[index]
        if outcome.slot < 0:
            continue
        is_hit = outcome.held and request.action != Action.REMOVE
        if is_hit and not places[outcome.slot]:
            count = places[outcome.slot] = count + 1
            counters[count - 1].packets = counters[count - 1].length = 0
        if places[outcome.slot]:
            counter = counters[places[outcome.slot] - 1]
            counter.key, counter.time, counter.action = request.key, now, Action.POLLED.value
            counter.protocol = request.protocol
            counter.packets = counter.packets + 1 if is_hit else 0
            counter.length = counter.length + request.length if is_hit else 0
    for index in range(len(outcomes)):
        places[outcomes[index].slot] = 0
    moved = 0
    for index in range(count):
        if counters[index].packets:
            counters[moved] = counters[index]
            moved += 1
    return moved
