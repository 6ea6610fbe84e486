import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from switch_models.flows import features
from switch_models.flows.extraction import SIZE_KNOWN_AFTER, extract
from switch_models.flows.history import History
from switch_models.flows.records import ACK, FIN, IDLE, SYN, flow_keys, head_bytes
from switch_models.flows.tracker import FlowTracker
from tests.flows.making import frame, packets_of, traffic

# Each packet's port, and the seconds since the packet before it.
STEPS = st.lists(st.tuples(st.integers(1, 6), st.sampled_from([0, 0, 0.01, 0.5, 1, 4, 30])), min_size=1, max_size=120)


def flows_of(frames, batch=1000):
    packets = packets_of(frames)
    return extract(np.split(packets, range(batch, len(packets), batch)), FlowTracker())


def named(head):
    return dict(zip(features.NAMES, features.compute(head[None])[0].tolist(), strict=True))


@given(STEPS, st.integers(1, 7), st.integers(1, 40))
def test_the_tracker_agrees_with_a_dictionary_in_order_of_use(steps, capacity, batch):
    times = itertools.accumulate(gap for _, gap in steps)
    frames = [frame(at, port, payload=place) for place, ((port, _), at) in enumerate(zip(steps, times, strict=True))]
    open_flows, expected = {}, []
    for (port, _), one in zip(steps, frames, strict=True):
        earlier = open_flows.pop(port, [])
        if len(open_flows) == capacity:
            del open_flows[next(iter(open_flows))]
        flow = open_flows[port] = earlier if earlier and one.time - earlier[-1].time <= IDLE else []
        flow.append(one)
        if len(flow) == 5:
            expected.append((port, flow))

    packets = packets_of(frames)
    heads, sizes, _ = extract(np.split(packets, range(batch, len(packets), batch)), FlowTracker(capacity))
    assert [key.sport for key in flow_keys(heads)] == [port for port, _ in expected]
    assert heads["start"].tolist() == [flow[0].time for _, flow in expected]
    assert heads["forward"]["size"].tolist() == [[one.length for one in flow[:5]] for _, flow in expected]
    assert sizes.tolist() == [sum(one.length for one in flow) for _, flow in expected]


@pytest.mark.parametrize(("silence", "counts"), [(5, [10]), (5.000001, [5, 5])])
def test_a_reused_port_is_a_new_flow_only_after_five_seconds_of_silence(silence, counts):
    flags = [SYN, ACK, ACK, ACK, FIN]
    flows = flows_of([frame(at, flags=flag) for at in (0, silence) for flag in flags])
    assert (flows.sizes // frame().length).tolist() == counts


def test_a_step_back_in_time_is_a_gap_of_nothing():
    (head,) = flows_of([frame(at) for at in (100, 100.5, 100.25, 20, 21)]).heads
    assert head["start"] == frame(100).time
    assert [named(head)[f"gap_{packet}"] for packet in range(2, 6)] == [500_000, 0, 0, 1_000_000]


def test_one_stray_time_ends_no_other_flow():
    flows = flows_of([frame(0), frame(0), frame(10**9, sport=1), frame(0), frame(0), frame(0)])
    assert len(flows.heads) == 1


def test_a_syn_flood_fills_the_table_and_leaves_running_flows_in_it():
    packets = packets_of([frame(flags=SYN)]).repeat(50_000)
    packets["key"][:, 1] = np.arange(len(packets))
    packets[::500] = packets_of([frame(payload=1000)])
    tracker = FlowTracker(1024)
    assert extract([packets], tracker).sizes.tolist() == [100 * frame(payload=1000).length]
    assert tracker.dropped == 49_900 - 1023


def test_features_of_a_reply():
    steps = [(0, 0, SYN | ACK, -1, 1), (0.01, 0, ACK, 0, 301), (0.03, 200, ACK, 0, 301), (0.031, 1460, ACK, 200, 301)]
    steps.append((0.04, 730, FIN | ACK, 1660, 501))
    frames = [frame(at, 80, 999, size, flags=flags, seq=seq % 2**32, ack=ack) for at, size, flags, seq, ack in steps]
    expected = {"total_5": 2660, "duration_4": 31_000, "gap_3": 20_000, "header_2": 54, "sent_5": 1661, "acked_5": 500}
    expected |= {"growth_5": -730, "fill_5": 0.5, "server_port": 80, "from_server": 1, "data_packets": 3, "closed": 1}
    expected |= {"first_payload": 200, "second_payload": 1460, "last_payload": 730, "wait_for_data": 20_000}
    expected |= {"gap_min": 1000, "gap_median": 9500, "gap_max": 20_000}
    found = named(flows_of(frames).heads[0])
    assert {name: found[name] for name in expected} == expected


def test_history_tells_of_a_flow_only_once_the_agent_would_know_its_size():
    def flow(at, port, count, server="10.0.0.2"):
        return [frame(at, 80, port, 1000, src=server)] * count

    frames = [*flow(0, 1001, 20), *flow(6.9, 1002, 5), *flow(7.1, 1003, 5), *flow(15, 1004, 5)]
    found = [named(head) for head in flows_of([*frames, *flow(15, 1005, 5, server="10.0.0.9")]).heads]
    assert [one["service_ended"] for one in found] == [0, 0, 1, 3, 0]
    assert [one["service_elephants"] for one in found] == [0, 0, 255, 85, 0]
    assert found[-1]["port_ended"] == 3


def test_replies_are_those_that_came_before_the_fifth_packet():
    back = {"src": "10.0.0.2", "dst": "10.0.0.1", "sport": 80, "dport": 40000}
    frames = [frame(0, payload=7, **back), *[frame(1)] * 4, frame(2, payload=8, **back), frame(3), frame(3, **back)]
    (replies,) = flows_of(frames).replies
    assert replies[["at", "payload"]].tolist() == [(-1_000_000, 7), (1_000_000, 8), (0, 0), (0, 0), (0, 0)]


def test_nothing_after_the_fifth_packet_changes_a_head():
    frames = traffic(30)
    whole = flows_of(frames).heads
    fifths = FlowTracker().feed(packets_of(frames)).completing
    assert whole["history"].any()
    for count, fifth in enumerate(fifths, 1):
        assert flows_of(frames[: fifth + 1], batch=50).heads.tobytes() == whole[:count].tobytes()


def test_an_agent_that_sees_five_packets_and_a_counter_gets_the_heads_of_a_capture():
    frames = traffic(45)
    tracker, history, entries, heads = FlowTracker(), History(), {}, []
    for packet in packets_of(frames)[:, None]:
        key, now = packet["key"].tobytes(), packet["time"][0]
        for ended, entry in sorted(entries.items(), key=lambda item: item[1]["hit"]):
            if now > entry["hit"] + SIZE_KNOWN_AFTER:
                history.learn(entry["head"], head_bytes(entry["head"]) + entries.pop(ended)["bytes"])
        if key in entries:
            entries[key] |= {"hit": now, "bytes": entries[key]["bytes"] + int(packet["size"][0])}
        elif len(head := tracker.feed(packet).heads):
            history.recall(head)
            heads.append(head)
            entries[key] = {"head": head, "hit": now, "bytes": 0}
    assert np.array_equal(features.compute(np.concatenate(heads)), features.compute(flows_of(frames).heads))
