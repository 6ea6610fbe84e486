"""Input past a limit is refused before the work that it asks for. Where reaching it takes long, it is lowered."""

import bz2
import gzip
from pathlib import Path

import pytest

from controller_apps.multicast.steiner import stp
from controller_apps.rate_control import traces as link_traces
from controller_apps.slicing import request_files
from flowhelm.core import files, markup
from flowhelm.core.documents import read_mapping
from flowhelm.core.errors import InputError
from switch_models.cache import traces
from switch_models.flows import captures, collected
from tests.flows.making import frame, pcap, pcapng
from topologies.catalogue import load_topology


def read_requests(path):
    return request_files.read_workload(path, None, {}, 1)


TEXT_READERS = [stp.read_stp, link_traces.read_trace, traces.read_trace, collected.read, read_requests]


@pytest.mark.parametrize("read", TEXT_READERS)
def test_a_line_without_end_is_refused(read):
    with pytest.raises(InputError, match="line 1: longer than the limit of 1,048,576 characters"):
        read(Path("/dev/zero"))


@pytest.mark.parametrize("before", [0, 2**22 - 9])
def test_the_longest_line_is_the_same_wherever_it_lies(write, before):
    text = "\n" * before + "é" * files.MAX_LINE_CHARACTERS + "\r\nend"
    assert files.read_text(write(text), 2**24, 2**23) == text.replace("\r", "")
    with pytest.raises(InputError, match=f"line {before + 1}: longer"):
        files.read_text(write(text.replace("\r", "x")), 2**24, 2**23)


@pytest.mark.parametrize("read", [stp.read_stp, collected.read, read_requests])
def test_empty_lines_without_end_are_refused(write, read):
    with pytest.raises(InputError, match=r"longer than the limit of [\d,]+ lines"):
        read(write(gzip.compress(b"\n" * 2**20) * 60))


def test_a_capture_that_expands_without_end_is_refused(write, monkeypatch):
    monkeypatch.setattr(files, "FREE_EXPANSION_BYTES", 2**16)
    padded = frame()._replace(content=frame().content + bytes(2**18), length=2**19)
    path = write(bz2.compress(pcap([padded] * 8)))
    with pytest.raises(InputError, match="expands past the limit of 5,000 times"):
        list(captures.read_packets(path))


def test_a_capture_of_nothing_but_descriptions_is_refused(write, monkeypatch):
    monkeypatch.setattr(captures, "MAX_DESCRIPTION_BYTES", 1000)
    with pytest.raises(InputError, match="of section and interface blocks"):
        list(captures.read_packets(write(pcapng([]) * 20)))


def test_too_many_requests_are_refused_before_any_is_checked(write, monkeypatch):
    monkeypatch.setattr(request_files, "MAX_REQUESTS", 2)
    with pytest.raises(InputError, match="limit of 2 requests"):
        read_requests(write("arrival,type,duration\n" + "0,wrong,1\n" * 3))


def test_aliases_count_as_all_that_they_repeat(write):
    levels = "".join(f"l{level + 1}: &l{level + 1} [{f'*l{level}, ' * 10}]\n" for level in range(9))
    with pytest.raises(InputError, match="line 8: more than the limit of 2,000,000 values"):
        read_mapping(write("l0: &l0 x\n" + levels))
    with pytest.raises(InputError, match="more than the limit of 2,000,000 values"):
        read_mapping(write(f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 200}]"))
    with pytest.raises(InputError, match=r"line 1: \*a repeats nothing that has ended"):
        read_mapping(write("a: &a [*a]"))


@pytest.mark.parametrize("name", ["a.yaml", "a.json"])
def test_nesting_has_one_limit(write, name):
    def nested(levels):
        return write('{"a": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}", name)

    assert read_mapping(nested(markup.MAX_DEPTH))
    for levels in markup.MAX_DEPTH + 1, 10**6:
        with pytest.raises(InputError, match=r"deeper than the limit of 64 levels|maximum nesting depth"):
            read_mapping(nested(levels))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.graphml", '<!DOCTYPE g [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><graphml>&b;</graphml>', "declares entities"),
        ("a.graphml", f'<graphml xmlns="{"x" * 300}"/>', "namespace's name is longer than the limit"),
        ("a.gml", "graph [ " + "a [ " * 5000, "nested too deeply"),
        ("a.yaml", f"switches: {list(range(4001))}", "switches: more than the limit of 4,000"),
    ],
    ids=["entities", "namespace", "nesting", "switches"],
)
def test_a_topology_file_past_a_limit_is_refused(write, name, content, message):
    with pytest.raises(InputError, match=message):
        load_topology(str(write(content, name)))


@pytest.mark.parametrize("name", ["fattree:1000", "leafspine:1,1,10000000000", "ba:4001", "waxman:4000"])
def test_a_huge_generated_network_is_refused(name):
    with pytest.raises(InputError, match="larger than the limit of 4,000 switches and 100,000 links"):
        load_topology(name)
