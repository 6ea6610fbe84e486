import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from flowhelm.core.errors import InputError
from switch_models.cache.cells import Layout, read_cells
from switch_models.cache.requests import Access
from switch_models.cache.simulate import parse_sizes, plan
from switch_models.cache.traces import Kind, join, read_trace


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, *key, name="trace"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(tmp_path / name, key)

    return write_and_read


def pattern(trace):
    """The keys, as letters in the order of their first use."""
    letters = {}
    return "".join(letters.setdefault(key, chr(ord("a") + len(letters))) for key in trace.requests["key"].tolist())


@pytest.mark.parametrize(
    "text",
    [
        "1\n2\n1\n3",
        "\ufeff1\r\n2\r\n\r\n 1 \r\n3\r\n\r\n",
        "key\n1\n2\n1\n3\n",
        "Sector\n1\n2\n1\n3\n",
        "Reads, Monday\n\nblock\n1\n2\n1\n3\n",
        "# Four reads\n1\n2\n# again\n1\n3\n",
        '"1"\n"2"\n"1"\n"3"\n',
        "1,\n2,\n1,\n3,\n",
        "-1\n9223372036854775807\n-1\n1\n",
        "0x10\n0x2f\n16\n0X2E\n",
        "100000000000000000000001\n100000000000000000000002\n100000000000000000000001\n1.5\n",
        "the\nkey\nthe\nend\n",
        "URL\n/a?x=1,2\n/b\n/a?x=1,2\n/é\n",
        "GET /a\nGET /b\nGET /a\nPUT /a\n",
        'key,note\nx,"two\nlines"\ny,\nx,"a ""b"", c"\nz,6" disk\n',
        "id,key\n1,x\n2,y\n3,x\n4,z\n",
        'Export\n\nTime; Key ;note\n1,5;x;"a;b"\n2;y;\n;;\n3;"x";\n4;z;\n',
        "date\ttime\tobject\n1.1.\t12:00\tx\n1.1.\t12:01\ty\n1.1.\t12:02\tx\n1.1.\t12:03\tz\n",
        "src,dst,sport,dport,proto\nh,g,1,2,tcp\ng,h,2,1,tcp\nh,g,1,2,tcp\nh,g,1,2,udp\n",
    ],
)
def test_keys_are_read_as_people_write_them(read, text):
    assert pattern(read(text)) == "abac"


def test_compressed_and_binary_traces_and_runs_of_blocks(read):
    for compress in gzip.compress, lzma.compress:
        assert pattern(read(compress(b"5\n6\n5\n"))) == "aba"
    assert pattern(read(np.array([1, -1, 1], ">i4").tobytes(), name="web.trace")) == "aba"
    assert read("7 3 0 0\n8 1 0 1\n", name="disk.lis").requests["key"].tolist() == [7, 8, 9, 8]


def test_the_key_is_chosen_by_name_or_number(read):
    assert pattern(read("when,who\n1,x\n2,y\n3,x\n", "Who")) == "aba"
    assert pattern(read("1 7\n2 8\n3 7\n", "2")) == "aba"
    assert pattern(read("a,b\n1,7\n2,7\n1,7\n", "1", "2")) == "aba"


def test_a_csv_of_packets_gives_times_flags_and_lengths(read):
    trace = read("t_ms,flow,proto,tcp_flags,frame_len\n1500,a,TCP,0x12,60\n1400,b,17,,1e3\n")
    assert trace.kind == Kind.PACKETS
    assert trace.requests[["time", "protocol", "flags", "length"]].tolist() == [(1.5, 6, 0x12, 60), (1.5, 17, 0, 1000)]
    assert join(trace, trace).requests["time"].tolist() == [1.5] * 4


@pytest.mark.parametrize(
    "text",
    [
        "0x400,0xffff000000001044,load\n0x404,0x107f,prefetch\n",
        "pc,address,type\n400,ffff000000001044,LD\n404,107F,PF\n",
    ],
)
def test_memory_accesses_become_lines_in_sets_of_16(read, text):
    trace = read(text)
    lines = [(0xFFFF000000001044 >> 6, 4, Access.LOAD), (0x41, 63, Access.PREFETCH)]
    assert trace.requests[["key", "offset", "access"]].tolist() == lines
    assert parse_sizes([], trace, None) == parse_sizes(["2 MiB"], trace, None) == [32768]
    assert plan(trace, [32768])[0].shape.sets == 2048


def test_a_captures_keys_are_one_way_five_tuples(tmp_path):
    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    there, back = link / IP(src="10.0.0.1", dst="10.0.0.2"), link / IP(src="10.0.0.2", dst="10.0.0.1")
    frames = [there / TCP(dport=9), back / TCP(sport=9), there / ICMP(), there / TCP(dport=9), there / UDP(dport=9)]
    wrpcap(str(tmp_path / "capture"), frames)
    trace = read_trace(tmp_path / "capture")
    assert pattern(trace) == "abac"
    assert trace.requests[["protocol", "flags", "length"]].tolist()[::3] == [(6, 2, 54), (17, 0, 42)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("key\n", "empty"),
        ("time,key\n\n", "empty"),
        ("1,2\n3,4\n", "2 columns.*--key"),
        ("time,who\n1,x\n", "--key with one of time, who"),
        ("key,Key\n1,2\n", "two columns named 'key'"),
        ("time,key\n1,a\n2,\n", "line 3: the key is missing"),
        ("time,key\n1,a\nsoon,b\n", "line 3: the time is no number of seconds: 'soon,b'"),
        ("time;key;proto;length\n1;a;6;1.208\n", "line 2: for length, expected a whole number"),
        ('key,note\na,fine\nb,"open\nc,fine\n', "line 3: a quote is never closed"),
        ("pc,address\n1,2\n3,xyz\n", "line 3: the address"),
        ("pc,address,type\n1,2,fetch\n", "line 2: for access, expected load"),
        (b"\x00\x01\x02", "neither"),
        ("key\n1\n".encode("utf-16"), "UTF-8"),
        (gzip.compress(b"1\n" * 1000)[:-9], "cut off"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_run_of_blocks_past_the_limit_is_refused_before_it_is_made(read):
    with pytest.raises(InputError, match="limit"):
        read("1 40000000 0 0\n1 40000000 0 1\n", name="huge.lis")


@settings(max_examples=200)
@given(st.text('01x.e-,;" \t\r\n#keypc', max_size=40))
def test_any_text_gives_a_trace_or_a_message(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any"
    path.write_text(text)
    try:
        assert 0 < len(read_trace(path).requests) <= len(text)
    except InputError as error:
        assert str(path) in str(error)


@given(st.floats(-1e30, 1e30).filter(lambda number: abs(number) > 1e-30) | st.integers(-(2**62), 2**62))
def test_numbers_are_read_as_python_reads_them(number):
    (cell,) = read_cells(repr(number).encode(), Layout(",", 0, {"only": 0}))["only"]
    assert cell["number"] == pytest.approx(number, rel=1e-12)
    assert isinstance(number, float) or cell["whole"] == number
