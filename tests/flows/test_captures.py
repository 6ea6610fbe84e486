import bz2
import gzip
import lzma
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flowhelm.core import files
from flowhelm.core.errors import InputError
from switch_models.flows.captures import read_packets
from switch_models.flows.packets import parse_frames
from switch_models.flows.records import PACKET, UDP, FlowKey, flow_keys
from tests.flows.making import EPOCH, EXAMPLE, block, frame, packets_of, pcap, pcapng, traffic

FRAMES = [frame(number * 0.123457, 1000 + number, payload=100 * number) for number in range(6)]
V6 = {"src": "2001:db8::1", "dst": "fe80::2"}
FORMS = {
    "pcap": pcap(FRAMES),
    "big-endian pcap in nanoseconds": pcap(FRAMES, ">", nanoseconds=True),
    "pcapng": pcapng(FRAMES),
    "big-endian pcapng with an offset": pcapng(FRAMES, ">", resolution=9, offset=EPOCH),
    "pcapng with binary ticks": pcapng(FRAMES, resolution=128 + 32, offset=EPOCH - 5),
    "old packet blocks": pcapng(FRAMES, ">", links=(1, 1), old_blocks=True),
    "two sections": pcapng(FRAMES[:2], resolution=9) + pcapng(FRAMES[2:], ">"),
    "gzip": gzip.compress(pcap(FRAMES)),
    "bzip2": bz2.compress(pcapng(FRAMES)),
    "xz": lzma.compress(pcap(FRAMES)),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "capture").write_bytes(content)
        warnings = []
        return np.concatenate([np.empty(0, PACKET), *read_packets(path, warnings.append)]), warnings

    return read


def described(packets):
    return list(zip(flow_keys(packets), packets["time"].tolist(), packets["size"].tolist(), strict=True))


@pytest.mark.parametrize("chunk_bytes", [5, 101, 2**22])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_packets_however_it_is_chunked(read, monkeypatch, form, chunk_bytes):
    monkeypatch.setattr(files, "_CHUNK_BYTES", chunk_bytes)
    packets, warnings = read(FORMS[form])
    keys = [FlowKey("10.0.0.1", "10.0.0.2", 1000 + number, 80, 6) for number in range(6)]
    assert described(packets) == [(key, one.time, one.length) for key, one in zip(keys, FRAMES, strict=True)]
    assert not warnings


@pytest.mark.parametrize(
    ("link", "header"),
    [(0, b"\2\0\0\0"), (101, b""), (228, b""), (113, bytes(14) + b"\x08\0"), (276, b"\x08\0" + bytes(18))],
)
def test_other_link_types(read, link, header):
    packets, _ = read(pcap([one._replace(content=header + one.content[14:]) for one in FRAMES], link=link))
    assert [key.sport for key in flow_keys(packets)] == list(range(1000, 1006))


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_a_capture_cut_anywhere_gives_its_whole_packets_and_says_so(read, write):
    ends = [len(write(FRAMES[:count])) for count in range(4)]
    for length in range(ends[0], ends[-1]):
        packets, warnings = read(write(FRAMES)[:length])
        assert len(packets) == sum(end <= length for end in ends[1:])
        assert ["cut off" in warning for warning in warnings] == ([] if length in ends else [True])


def test_a_compressed_capture_that_is_cut_off(read):
    packets, (warning,) = read(EXAMPLE.read_bytes()[:2000])
    assert 100 < len(packets) < len(traffic()) and "cut off" in warning
    assert described(packets) == described(packets_of(traffic()[: len(packets)]))


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_an_empty_capture_has_no_packets(read, write):
    packets, warnings = read(write([]))
    assert (len(packets), warnings) == (0, [])


def patched(content, at, value):
    return content[:at] + struct.pack("<I", value) + content[at + 4 :]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"start,end\n1,2\n", "neither pcap nor pcapng"),
        (pcap(FRAMES, link=9), r"cannot read link type 9 \(PPP\)"),
        (pcapng(FRAMES, links=(105,)), r"cannot read link type 105 \(802.11\)"),
        (patched(pcap(FRAMES), 24 + 8, 2**32 - 1), "damaged at byte 24"),
        (patched(pcap(FRAMES), 24 + 12, 2**31), "damaged at byte 24"),
        (patched(pcap(FRAMES), 24 + 8, 20), "damaged at byte"),
        (pcap([]) + bytes(1000), "damaged at byte 24"),
        (patched(pcapng(FRAMES), len(pcapng([])) + 4, 0), "damaged"),
        (patched(pcapng(FRAMES), len(pcapng([])) + 4, 64), "damaged"),
        (patched(pcapng(FRAMES), len(pcapng([])) + 8, 1), "damaged"),
        (patched(pcapng(FRAMES), len(pcapng([])) + 20, 5000), "damaged"),
        (pcapng([], resolution=100), "damaged"),
        (pcapng([]) + block(3, bytes(60)), "no times"),
        (pcapng([], links=[1] * 5000), "limit of 4096 interfaces"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_an_unreadable_interface_among_others_is_skipped_aloud(read):
    packets, (warning,) = read(pcapng(FRAMES, links=(1, 9)))
    assert len(packets) == 3 and "skipped 3 frames of link type 9" in warning


@settings(suppress_health_check=list(HealthCheck), max_examples=150)
@given(st.sampled_from([pcap, pcapng]), st.lists(st.tuples(st.integers(0, 500), st.integers(0, 255)), max_size=8))
def test_damage_gives_sane_packets_or_a_refusal(read, write, changes):
    content = bytearray(write([*FRAMES, frame(**V6, extensions=[(0, bytes(7))])]))
    for at, value in changes:
        content[at] = value
    with suppress(InputError):
        packets, _ = read(content)
        assert (packets["payload"] < packets["size"]).all() and len(flow_keys(packets)) <= 7


@pytest.mark.parametrize(
    "details",
    [
        {"tags": [0x8100]},
        {"tags": [0x88A8, 0x8100]},
        {"options": bytes(8)},
        {"proto": UDP},
        {"fragment": 0x2000},
        V6,
        {**V6, "extensions": [(0, bytes(7)), (43, b"\1" + bytes(14)), (51, b"\1" + bytes(10)), (60, bytes(7))]},
        {**V6, "proto": UDP, "extensions": [(44, b"\0\0\1\0\0\0\0")]},
    ],
)
def test_headers_before_the_ports_are_stepped_over(details):
    made = frame(0, 1234, 53, 1000, **details)
    expected = FlowKey(
        details.get("src", "10.0.0.1"), details.get("dst", "10.0.0.2"), 1234, 53, details.get("proto", 6)
    )
    for packets in (packets_of([made]), parse_frames([made.content], made.time)):
        assert (flow_keys(packets), packets["size"][0], packets["payload"][0]) == ([expected], made.length, 1000)


def test_frames_without_ports_are_left_out():
    later_fragments = [frame(fragment=185), frame(**V6, extensions=[(44, b"\0\5\xc8\0\0\0\0")])]
    others = [frame(proto=1), frame()._replace(content=bytes(12) + b"\x08\x06" + frame().content[14:])]
    too_short = [frame()._replace(content=frame().content[:length]) for length in range(38)]
    packets = packets_of([*later_fragments, *others, *too_short, frame()])
    assert packets["frame"].tolist() == [42]


@pytest.mark.parametrize("details", [{}, {"ip_length": 0}, {**V6, "ip_length": 0}])
def test_offloaded_frames_count_whole(details):
    made = frame(payload=65_000, **details)
    assert packets_of([made])[["size", "payload"]].tolist() == [(made.length, 65_000)]


def test_padding_is_no_payload_and_an_ip_length_cannot_outgrow_its_frame():
    packets = packets_of([frame()._replace(length=64), frame(payload=10, ip_length=9000)])
    assert packets[["size", "payload"]].tolist() == [(64, 0), (64, 10)]


def test_the_example_is_the_made_up_traffic():
    assert gzip.decompress(EXAMPLE.read_bytes()) == pcap(traffic())
