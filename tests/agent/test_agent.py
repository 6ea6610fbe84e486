import itertools
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller_apps.elephants.policies import MODELS as FINE_MODELS
from flowhelm.core.errors import InputError
from switch_models.agent.messages import Subject, decode, encode
from switch_models.flows.preclassifier import MODELS
from switch_models.flows.records import TCP, UDP, FlowKey, flow_keys
from tests.agent.bench import MAC, Bench, key, random_records
from tests.programs.support import command


def keys_of(records):
    return flow_keys(np.array(records)) if records else []


def ended_sizes(bench):
    return [(keys_of([ended["head"]])[0], int(ended["bytes"])) for ended in bench.reported[Subject.ENDED]]


@pytest.mark.parametrize("flow", [key(1, TCP), FlowKey("fd00::1", "ff00::8000:0:0:2", 65535, 0, UDP)], ids=str)
def test_a_flow_is_reported_and_gets_its_entry_at_the_fifth_packet(flow):
    bench = Bench()
    for _ in range(4):
        bench.carry(flow)
    assert not bench.entries and not bench.reported
    bench.carry(flow)
    (suspect,) = bench.reported[Subject.SUSPECTS]
    assert keys_of([suspect["head"]]) == [*bench.entries] == [flow] and suspect["mac"].tobytes() == MAC
    bench.wait(0.1)
    bench.carry(flow, flow)
    bench.wait(0.1)
    assert bench.agent.statistics().items() >= {"copies": 5, "hits": 2, "classified": 1, "entries": 1}.items()


def test_only_suspects_are_reported_and_an_offloaded_frame_has_its_whole_size():
    bench = Bench(model="threshold")
    bench.start(key(1), size=70)
    bench.start(key(2), size=65_000)
    (suspect,) = bench.reported[Subject.SUSPECTS]
    assert suspect["head"]["forward"]["size"].tolist() == [65_000] * 5 and len(bench.entries) == 2


def test_hits_that_only_counters_show_save_an_entry_from_eviction():
    bench = Bench(table_size=2)
    bench.start(key(1))
    bench.start(key(2))
    bench.carry(key(1))
    bench.wait(0.1)
    bench.start(key(3))
    assert set(bench.entries) == {key(1), key(3)}
    bench.carry(key(2))
    assert set(bench.entries) == {key(3), key(2)}
    assert bench.agent.statistics().items() >= {"classified": 3, "insertions": 4, "evictions": 2}.items()


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 9)), max_size=15), st.integers(1, 3))
def test_each_byte_is_counted_once_however_often_a_flow_is_evicted(bursts, table_size):
    bench, sent = Bench(table_size), Counter()
    bench.order(collect=True)
    for number, packets in bursts:
        for count in [5, packets] if number not in sent else [1, packets]:
            bench.carry(*[key(number)] * count)
            sent[number] += 1000 * count
        bench.wait(0.1)
    bench.wait(5.4)
    assert sorted(ended_sizes(bench)) == sorted((key(number), size) for number, size in sent.items())
    assert bench.most_entries <= table_size and not bench.entries
    assert bench.agent.statistics()["classified"] == len(sent)


def test_the_counter_catches_an_elephant_once_and_tells_at_once_when_it_turns_heavy():
    bench = Bench(model="threshold")
    bench.order(heavy_rate=1_000_000)
    bench.start(key(1), size=70)
    for _ in range(20):
        bench.carry(key(1))
        bench.wait(0.1)
    (caught,) = bench.reported[Subject.COUNTS]
    assert not bench.reported[Subject.SUSPECTS] and 10_000 < caught["bytes"] < 13_000
    for _ in range(4):
        bench.carry(*[key(1)] * 25)
        bench.wait(0.1)
    assert [int(count["rate"]) for count in bench.reported[Subject.COUNTS]] == [80_000, 2_000_000]


def test_a_heavy_flow_is_told_of_again_as_soon_as_it_is_faster_than_ever():
    bench = Bench(model="threshold")
    bench.order(heavy_rate=100_000)
    bench.start(key(1))
    for packets in (10, 50, 20, 55):
        bench.carry(*[key(1)] * packets)
        bench.wait(0.2)
    assert [int(count["rate"]) for count in bench.reported[Subject.COUNTS]] == [440_000, 2_000_000]


def test_a_reused_port_is_a_new_flow_that_remembers_the_old_one():
    bench = Bench()
    bench.order(collect=True)
    for size in (3000, 100):
        bench.start(key(1), size)
        bench.wait(5.4)
    assert ended_sizes(bench) == [(key(1), 15_000), (key(1), 500)]
    first, second = (suspect["head"]["history"] for suspect in bench.reported[Subject.SUSPECTS])
    assert not first.any() and second.any()


def test_a_syn_flood_takes_no_entry_and_no_elephant_loses_its_own():
    bench = Bench(most_flows=64)
    bench.start(key(1))
    for first in range(1000, 6000, 50):
        bench.carry(*(key(number, TCP) for number in range(first, first + 50)), size=60)
    bench.start(key(2))
    assert set(bench.entries) == {key(1), key(2)} and bench.agent.statistics()["forgotten"] > 4800


def test_a_flow_that_was_forgotten_for_want_of_room_gets_an_entry_again_but_no_label():
    bench = Bench(table_size=64, most_flows=16)
    bench.order(collect=True)
    for number in range(20):
        bench.start(key(number))
        bench.now += 1000
    assert key(0) not in bench.entries and len(bench.entries) <= 16
    bench.carry(key(0))
    assert key(0) in bench.entries
    bench.wait(5.4)
    assert key(0) not in dict(ended_sizes(bench)) and key(19) in dict(ended_sizes(bench))


def test_past_the_limit_on_insertions_flows_are_still_judged_and_those_that_go_on_get_entries():
    bench = Bench(table_size=64, insertions=10)
    for number in range(10):
        bench.start(key(number))
    assert len(bench.entries) == 2 and len(bench.reported[Subject.SUSPECTS]) == 10
    assert bench.agent.is_flooded(bench.now)
    bench.wait(0.3)
    bench.carry(key(9))
    assert key(9) in bench.entries and not bench.agent.is_flooded(bench.now)


def test_an_entry_that_someone_deletes_comes_back():
    bench = Bench()
    bench.start(key(1))
    bench.entries.clear()
    bench.wait(0.1)
    bench.carry(key(1))
    assert [*bench.entries] == [key(1)]


def test_flows_still_end_after_the_clock_is_set_back():
    bench = Bench()
    bench.start(key(1))
    bench.now -= 3600 * 10**9
    bench.wait(0.2)
    assert not bench.entries


def test_the_bytes_decide_when_a_classifier_fails(tmp_path):
    (tmp_path / "broken.py").write_text("def judge(heads):\n    return 1 / 0\n")
    bench = Bench(model=f"{tmp_path}/broken.py:judge")
    bench.start(key(1), size=70)
    bench.start(key(2), size=1500)
    assert bench.agent.statistics().items() >= {"fallbacks": 2, "suspects": 1}.items()


def test_a_changed_model_file_takes_over_and_a_wrong_one_does_not(tmp_path, caplog):
    caplog.set_level("INFO")
    model = shutil.copy(MODELS / "default.pre.onnx", tmp_path / "mine.onnx")
    bench = Bench(model=model)
    shutil.copy(FINE_MODELS / "default.onnx", model)
    bench.classifier.refresh()
    bench.start(key(1))
    assert "keeping the old model" in caplog.text and bench.agent.statistics()["fallbacks"] == 0
    shutil.copy(MODELS / "default.pre.onnx", model)
    for _ in range(2):
        bench.classifier.refresh()
    assert caplog.text.count("took the new") == 1


@settings(max_examples=30)
@given(st.sampled_from(Subject), st.integers(1, 300))
def test_records_survive_the_wire_in_frames_that_fit(subject, count):
    records = random_records(subject, count, np.random.default_rng(count))
    content, frames = records.tobytes(), list(encode(subject, records, itertools.count(7), mtu=1500))
    messages = [decode(frame) for frame in frames]
    assert max(map(len, frames)) <= 1500 and b"".join(message.records.tobytes() for message in messages) == content
    assert [message.number for message in messages] == list(range(7, 7 + len(frames)))
    for damaged in (frames[0][:-1], frames[0][:20], frames[0][:15] + b"?" + frames[0][16:]):
        with pytest.raises(InputError):
            decode(damaged)


@pytest.mark.slow
def test_without_an_agent_port_the_command_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("OVS_RUNDIR", str(tmp_path))
    assert "no bridge 's9' with an agent port here: `flowhelm testbed attach`" in (
        command("flowhelm", "agent", "s9", status=2).stderr
    )


def test_the_agent_says_hello_to_a_bridge_before_it_does_anything_else():
    assert Bench().socket.recv(2) == b"\x04\x00"
