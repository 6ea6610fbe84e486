"""The flows of a capture, each as the agent would have seen it, beside the size that it came to."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from flowhelm.core.output import note
from switch_models.flows import captures, features
from switch_models.flows.history import History
from switch_models.flows.packets import parse_frames
from switch_models.flows.records import HEAD, HEAD_PACKETS, IDLE, SAMPLE, SECOND, Flows, Records, head_bytes
from switch_models.flows.tracker import FlowTracker

MAX_OPEN_FLOWS = 2**21
# The agent learns a flow's size from its entry's counter, once the entry has idled out and that has been noticed.
SIZE_KNOWN_AFTER = IDLE + 2 * SECOND


def read_flows(path: Path, packets: int = HEAD_PACKETS, warn: Callable[[str], None] = note) -> Flows:
    """The flows that reach so many packets, in the order in which they do."""
    tracker = FlowTracker(MAX_OPEN_FLOWS, packets)
    flows = extract(captures.read_packets(path, warn), tracker)
    if tracker.dropped:
        warn(f"{path}: over {MAX_OPEN_FLOWS:,} flows were open at once, so {tracker.dropped:,} were ended early")
    return flows


def extract(batches: Iterable[Records], tracker: FlowTracker) -> Flows:
    found, replied, judged = [np.empty(0, HEAD)], [np.empty((0, HEAD_PACKETS), SAMPLE)], [np.empty(0, np.int64)]
    sizes, ends = np.zeros((2, 0), np.int64)
    count = now = 0
    for packets in filter(len, batches):
        replies = np.zeros((len(packets), HEAD_PACKETS), SAMPLE)
        heads, completing, numbers = tracker.feed(packets, replies)
        # History follows the file's order, even where its times go backwards.
        clock = np.maximum.accumulate(np.maximum(packets["time"], now))
        now = clock[-1]
        if count + len(heads) > len(sizes):
            sizes, ends = (np.pad(column, (0, count + len(heads))) for column in (sizes, ends))
        sizes[count : count + len(heads)] = head_bytes(heads) - packets["size"][completing]
        count += len(heads)
        later = np.flatnonzero(numbers >= 0)
        np.add.at(sizes, numbers[later], packets["size"][later].astype(np.int64))
        np.maximum.at(ends, numbers[later], clock[later])
        found.append(heads)
        replied.append(replies[: len(heads)].copy())
        judged.append(clock[completing])
    flows = Flows(np.concatenate(found), sizes[:count], np.concatenate(replied))
    order = np.concatenate([*judged, ends[:count] + SIZE_KNOWN_AFTER]).argsort(kind="stable")
    History().replay(flows.heads, flows.sizes, np.where(order < count, order, ~(order - count)))
    return flows


def warm_up() -> None:
    """Compiles every kernel that captures and live packets need."""
    captures.warm_up()
    History(1).recall(heads := FlowTracker(1).feed(parse_frames([], 0)).heads)
    features.compute(heads)
