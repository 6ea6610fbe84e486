"""Odd input that once crashed a parser, stalled it, or came out wrong."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from controller_apps.multicast import messages as igmp
from controller_apps.multicast.steiner.stp import read_stp
from flowhelm.core.config import Config
from flowhelm.core.documents import read_mapping
from flowhelm.core.errors import InputError
from flowhelm.core.units import parse_rate
from switch_models.agent.messages import RECORDS, Subject, decode, encode
from switch_models.cache.traces import read_trace
from switch_models.flows import collected
from switch_models.flows.captures import read_packets
from tests.flows.making import frame, pcapng
from tests.fuzz.targets import read_requests, some_heads
from topologies.catalogue import load_topology


@pytest.mark.parametrize("text", ["", "\n", "# slicing:\n#   policy: dsara\n", "---\n", "slicing:\n  # policy: nr\n"])
def test_a_config_with_nothing_in_it_means_all_defaults(write, text):
    assert Config(write(text, "flowhelm.yaml")).sections == {}


def test_an_odd_name_in_a_config_gets_a_short_message(write):
    with pytest.raises(InputError, match="no admission policy") as refusal:
        Config(write(f"slicing: {{policy: {'x' * 9999}}}"))
    assert len(str(refusal.value)) < 1000
    with pytest.raises(InputError, match="no file can have that name"):
        read_mapping(Path("a\0.yaml"))


def test_a_tilde_that_names_no_user_is_part_of_a_files_name(write):
    path = write("controller: {topology: ~campus.yaml}")
    assert Config(path).sections["controller"].topology == str(path.with_name("~campus.yaml"))


def test_anchors_and_merges_work_as_in_other_yaml(write):
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *a\n---\n"
    mapping = read_mapping(write(text))
    assert (mapping["c"], mapping["d"]) == ({"x": "3", "y": "1", "z": "2"}, {"x": "1", "y": "1"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "switches: [a]\n---\nlinks: []", "several documents"),
        ("a.yaml", "? [a]\n: b", "line 1: a key must be a name"),
        ("a.yaml", f'switches: [a]\n? "\\n{"x" * 9999}"\n: b', r"a.yaml: '\\nx{79}'\.\.\.: unknown key$"),
        ("a.yaml", "switches: {a: {dpid: one}}", "'one' is not a dpid"),
        ("a.yaml", "switches:\n\ta:", r"line 2: .* token: '\\ta:'"),
        ("a.yaml", "switches: [a]\nhosts: {h: }", "hosts.h: expected `key: value`"),
        ("a.gml", "graph [ node_default 5 node [ id 1 ] ]", "not valid gml"),
    ],
    ids=range(7),
)
def test_an_odd_topology_gets_a_short_message(write, name, content, message):
    with pytest.raises(InputError, match=message):
        load_topology(str(write(content, name)))


def test_gml_may_have_parallel_links_without_saying_so(write):
    text = "graph [\n node [ id 1 ] node [ id 2 ]" + " edge [ source 1 target 2 ]" * 2 + " ]"
    assert len(load_topology(str(write(text, "zoo.gml"))).links) == 2


def test_a_long_number_is_refused_without_backtracking():
    with pytest.raises(InputError, match="not a rate"):
        parse_rate("1." + "1" * 10**6 + " a b")


def test_odd_cache_traces(write):
    assert len(read_trace(write("1\n\N{NO-BREAK SPACE}\n2\n")).requests) == 3
    assert read_trace(write(f"{2**63 - 1} 2 0 0\n", "a.lis")).requests["key"].tolist() == [2**63 - 1, 0]
    with pytest.raises(InputError, match="for length, expected a whole number"), np.errstate(all="raise"):
        read_trace(write("time,key,proto,length\n1,a,6,1e308\n"))


@pytest.mark.parametrize("offset", [-(2**40), 2**62])
def test_a_captures_time_does_not_wrap_around(write, offset):
    content = pcapng([frame()], offset=77).replace(
        (77).to_bytes(8, "little"), offset.to_bytes(8, "little", signed=True)
    )
    (packets,) = read_packets(write(content))
    assert packets["time"].tolist() == [0 if offset < 0 else (2**32 - 1) * 10**9]


def test_an_arrival_too_late_to_add_a_duration_to_is_refused(write):
    with pytest.raises(InputError, match="line 2: arrival: '1e30' is over 3,000 years"):
        read_requests(write("arrival,type,duration\n1e30,embb,1\n"))


@pytest.mark.parametrize("wrong", [0, 17, 39])
def test_a_run_of_edges_is_read_and_checked_like_single_ones(write, wrong):
    edges = [f"E {node} {node + 1} {node / 4}\n" for node in range(1, 41)]

    def read(case=str):
        return read_stp(write(case(f"SECTION Graph\nNodes 41\n{''.join(edges)}END\nSECTION Terminals\nT 1\n")))

    assert read() == read(str.lower) and len(read().costs) == 40
    edges[wrong] = "E 1 42 1\n"
    with pytest.raises(InputError, match=f"line {wrong + 3}: there is no node '42'"):
        read()


def test_collected_flows_read_alike_as_written_and_as_saved_again(tmp_path, write):
    collected.append(path := tmp_path / "flows.csv", some_heads(), [1, 2, 2**62])
    for flows in (
        collected.read(path),
        collected.read(write(path.read_text().replace(",", ";").replace(".000000", ",000000"))),
    ):
        assert (flows.heads.tobytes(), flows.sizes.tolist()) == (some_heads().tobytes(), [1, 2, 2**62])


@pytest.mark.parametrize(
    ("key", "size", "at"),
    [
        ([0, 1, 0, 2, 5 << 40 | 6 << 32], 1, 0),
        ([0, 1, 0, 2, 4 << 40 | 1 << 32], 1, 0),
        ([0, 1 << 32, 0, 2, 4 << 40 | 6 << 32], 1, 0),
        ([0, 1, 0, 2, 4 << 40 | 6 << 32], -1, 0),
        ([0, 1, 0, 2, 4 << 40 | 6 << 32], 1, -1),
    ],
)
def test_a_report_of_an_impossible_flow_is_refused(key, size, at):
    ended = np.zeros(3, RECORDS[Subject.ENDED])
    ended["head"] = some_heads()
    assert len(decode(*encode(Subject.ENDED, ended, itertools.count())).records) == 3
    ended["head"]["key"][2], ended["bytes"][2], ended["head"]["forward"]["at"][2, 4] = key, size, at
    with pytest.raises(InputError, match="damaged"):
        decode(*encode(Subject.ENDED, ended, itertools.count()))


def test_mld_inside_ipv4_is_no_report():
    message = bytes([131, 0]) + bytes(6) + b"\xff\x3e" + bytes(14)
    message = message[:2] + (-int.from_bytes(message) % 0xFFFF).to_bytes(2) + message[4:]
    header = b"\x45\0" + (20 + len(message)).to_bytes(2) + bytes(5) + bytes([igmp.ICMPV6]) + bytes(10)
    assert igmp.read_report(bytes(12) + b"\x08\x00" + header + message) is None
