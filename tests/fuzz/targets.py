"""Each parser with its samples, and what must hold of whatever it accepts. None is a quiet refusal."""

import itertools
import json
import math
from collections.abc import Callable
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np

from controller_apps.multicast import messages as igmp
from controller_apps.multicast.steiner.instances import Wishes, load_instance
from controller_apps.rate_control import traces as link_traces
from controller_apps.rate_control.frames import Envelope
from controller_apps.rate_control.links import Link
from controller_apps.rate_control.messages import Hint, Hints, Ports, Report, Status
from controller_apps.rate_control.transport.addresses import Endpoint
from controller_apps.slicing.request import SliceRequest
from controller_apps.slicing.request_files import read_workload
from controller_apps.slicing.scenarios import network_of
from flowhelm.core.config import Config
from flowhelm.core.documents import read_mapping, validate
from flowhelm.core.units import parse_rate, parse_time
from switch_models.agent import messages as reports
from switch_models.cache.traces import read_trace
from switch_models.flows import collected, features
from switch_models.flows.captures import MAX_FRAME_BYTES, read_packets
from switch_models.flows.extraction import read_flows
from switch_models.flows.records import HEAD, TCP, UDP, flow_keys
from tests.flows.making import frame, pcap, pcapng, traffic
from tests.fuzz import transport
from tests.multicast import frames
from topologies.catalogue import load_topology
from topologies.files import as_document

EXAMPLES = Path(__file__).parents[2] / "examples"


class Target(NamedTuple):
    read: Callable[[Path], object]
    samples: Callable[[Path], dict[str, list[bytes]]]  # By suffix. It gets a scratch folder.
    is_text: bool = True
    is_file: bool = True  # Then it may come compressed.


def example(name, lines=40):
    return b"".join((EXAMPLES / name).read_bytes().splitlines(keepends=True)[:lines])


def unheard(_warning):
    pass


def capture_samples(_folder):
    extensions = [(0, bytes(7)), (44, bytes(7)), (51, bytes(7))]
    odd = [
        frame(tags=[0x88A8, 0x8100]),
        frame(proto=UDP, options=bytes(8)),
        frame(src="::1", dst="::2", extensions=extensions),
    ]
    pcaps = [pcap(odd), pcap(odd[::-1], ">", nanoseconds=True), pcap(traffic(2))]
    for link, header in (0, bytes(4)), (101, b""), (113, bytes(14) + b"\x08\0"), (276, b"\x08" + bytes(19)):
        pcaps.append(pcap([frame()._replace(content=header + frame().content[14:])], link=link))
    pcapngs = [pcapng(odd), pcapng(odd, ">", 148, 100, (1, 9), old_blocks=True), pcapng(traffic(1), resolution=9) * 2]
    return {".pcap": pcaps, ".pcapng": pcapngs}


def read_capture(path):
    packets = np.concatenate([*read_packets(path, unheard)] or [np.zeros(0, HEAD)])
    if len(packets):
        assert (packets["payload"] <= packets["size"]).all() and packets["size"].max() <= MAX_FRAME_BYTES
        assert packets["time"].min() >= 0 and {key.proto for key in flow_keys(packets)} <= {TCP, UDP}
    return packets


def check_heads(heads, sizes, folder):
    """They can be judged, and collected without loss."""
    if len(heads):
        assert np.isfinite(features.compute(heads)).all()
        (path := folder / "again.csv").unlink(missing_ok=True)
        collected.append(path, heads, sizes)
        assert collected.read(path).heads.tobytes() == heads.tobytes()
    return heads


def some_heads():
    heads = np.zeros(3, HEAD)
    heads["key"] = [0, 1, 0, 2, 4 << 40 | TCP << 32 | 80 << 16 | 4000]
    heads["key"][1] = [-1, 1, 2**61, 2, 6 << 40 | UDP << 32 | 53]
    heads["start"], heads["forward"]["size"], heads["forward"]["at"] = 17 * 10**17 + 1, 1500, range(5)
    return heads


def collected_samples(folder):
    collected.append(path := folder / "sample.csv", some_heads(), [7500, 10**6, 9000])
    text = path.read_bytes()
    return {".csv": [text, text * 2, b"Flows\r\n" + text.replace(b",", b";").replace(b"\n", b"\r\n")]}


def report_samples(_folder):
    samples = []
    for subject, layout in reports.RECORDS.items():
        records = np.zeros(2, layout)
        for name, values in ("head", some_heads()[:2]), ("key", some_heads()["key"][:2]):
            if name in layout.names:
                records[name] = values
        samples += reports.encode(subject, records, itertools.count())
    return {"": samples}


def read_agent_report(path):
    subject, records, _ = reports.decode(path.read_bytes())
    if "head" in records.dtype.names:
        sizes = records["bytes"] if subject is reports.Subject.ENDED else [0] * len(records)
        check_heads(records["head"], sizes, path.parent)
    elif subject is reports.Subject.COUNTS:
        assert {key.proto for key in flow_keys(records)} <= {TCP, UDP}
    return records


def cache_samples(_folder):
    texts = [
        example("packets.csv", 12),
        b"# reads\nblock\n1\n0x2f\n-3\n1\n",
        b'Export\n\ntime;key;note\n1,5;x;"a;\nb"\n2e1;y;\n',
        b"src,dst,sport,dport,proto,t_ms\nh,g,1,2,tcp,5\ng,h,2,1,udp,6\n",
        b"0x400,0xffff000000001044,load\n0x404,0x107f,prefetch\n",
        b"pc\taddress\ttype\n400\tffff1044\tLD\n404\t107F\tPF\n",
        b"l 0x1fffff50 1\ns 0x1fffff58 1\n",
    ]
    binary = np.array([1, 2, 1, 2**31], ">u4").tobytes()
    return {".csv": texts, ".lis": [b"7 3 0 0\n8 2 0 1\n"], ".trace": [binary], ".pcap": [pcap(traffic(1))]}


def read_cache_trace(path):
    requests = read_trace(path).requests
    assert len(requests) and requests["key"].min() >= 0
    assert np.isfinite(requests["time"]).all() and (np.diff(requests["time"]) >= 0).all()
    return requests


def read_link_trace(path):
    capacity = link_traces.read_trace(path)
    assert 0 < capacity.mean < math.inf and (np.diff(capacity.schedule[:, 0]) >= 0).all()
    return Link(capacity, 0.04, 200)


def steiner_samples(_folder):
    edges = "".join(f"E {node} {node + 1} {node}.5\n" for node in range(1, 20))
    rest = "END\nSECTION Terminals\nRoot 2\nT 1\nT 20\nEND\nSECTION Coordinates\nDD 1 0 2.5\nEND\nEOF\n"
    return {".stp": [example("ring.stp"), f"SECTION Graph\nNodes 20\n{edges}E 1 3 {2**60 + 1}\n{rest}".encode()]}


def read_steiner(path):
    problem = load_instance(str(path), Wishes()).problem
    assert all(0 <= node < problem.nodes for node in [*problem.ends.flat, *problem.terminals, problem.source])
    assert np.isfinite(problem.costs.sum()) and (problem.costs >= 0).all()
    return problem


def topology_samples(_folder):
    graph = nx.MultiGraph(node_default={"cpu": 5})
    graph.add_nodes_from(
        [("a", {"role": "core", "cpu": 50, "dpid": "0x1f"}), ("pc", {"type": "host", "ip": "10.1.0.1"})]
    )
    graph.add_edges_from([("a", "b", {"bw": 10, "delay": "4ms"}), ("a", "b", {"LinkSpeedRaw": 1e9}), ("pc", "b")])
    aliases = b"switches:\n  a: &big {cpu: 9}\n  b: {<<: *big, role: core}\n  c: *big\nlinks:\n- [a, b]\n"
    return {
        ".yaml": [example("campus.yaml"), aliases],
        ".json": [json.dumps(as_document(load_topology("ba:3")), indent=1).encode()],
        ".gml": ["\n".join(nx.generate_gml(graph)).encode()],
        ".graphml": ["\n".join(nx.generate_graphml(graph)).encode()],
    }


def read_topology(path):
    topology = load_topology(str(path))
    assert len(topology.names) == len(topology.graph) == len(topology.switches)
    return json.dumps(as_document(topology), allow_nan=False)


def read_option(path):
    """What users type. The first word says what the second is."""
    kind, _, text = path.read_bytes().decode(errors="surrogateescape").replace("\0", "")[:100].partition(" ")
    if kind == "topology":
        return load_topology(text) if ":" in text else None  # Other names take long to look up.
    return {"rate": parse_rate, "time": parse_time}.get(kind, Endpoint.parse)(text)


@cache
def campus():
    topology = load_topology(str(EXAMPLES / "campus.yaml"))
    return network_of(topology), {name: host.switch for name, host in topology.hosts.items()}


def read_requests(path):
    workload = read_workload(path, *campus(), window=1)
    assert -math.inf < workload.start < workload.end < math.inf
    return workload


def igmp_samples(_folder):
    samples = []
    for group, source in ("239.1.1.1", "10.0.0.9"), ("ff3e::1", "fd00::9"):
        samples += [frames.report(1, (frames.ALLOW, group, source), (frames.TO_EXCLUDE, group))]
        samples += [frames.older_report(1, group), frames.older_leave(1, group), frames.datagram(1, group)]
        samples += [igmp.query_frame(igmp.ip_version(group), group, 1, 2, 125)]
    return {"": samples}


def with_right_checksum(content):
    """Or nearly every change would be caught before the records are read."""
    is_ipv4 = content[12:14] == b"\x08\x00"
    start, end = (38, 14 + int.from_bytes(content[16:18])) if is_ipv4 else (62, 54 + int.from_bytes(content[18:20]))
    message = content[start : start + 2] + bytes(2) + content[start + 4 : end]
    covered = message if is_ipv4 else content[22:54] + len(message).to_bytes(4) + igmp.ICMPV6.to_bytes(4) + message
    checksum = -int.from_bytes(covered + bytes(len(covered) % 2)) % 0xFFFF
    return content[: start + 2] + checksum.to_bytes(2) + content[start + 4 :]


def read_igmp(path):
    for content in path.read_bytes(), with_right_checksum(path.read_bytes()):
        report, query, stream = igmp.read_report(content), igmp.read_query(content), igmp.read_stream(content)
        for record in report.records if report else ():
            group, version = ip_address(record.group), 4 if content[12:14] == b"\x08\x00" else 6
            assert igmp.is_routed(group.packed)
            assert {ip_address(address).version for address in (group, *record.sources)} == {version}
    return report or query or stream


def rate_samples(_folder):
    flows = [Ports(TCP, 4000, 80), Ports(UDP, 1, 2)]
    report = Report(bytes(8), dict.fromkeys(flows, (Status.BUSY, 10**6))).encode()
    hints = Hints(bytes(8), dict.fromkeys(flows, Hint(True, 10**7))).encode()
    mac = "02:00:00:00:00:01"
    envelopes = [Envelope(mac, mac, ip_address(address), ip_address(address), 9) for address in ("10.0.0.1", "fd00::1")]
    return {"": [envelope.reply(datagram) for envelope in envelopes for datagram in (report, hints)]}


def read_rate_message(path):
    if not (opened := Envelope.open(path.read_bytes())):
        return None
    envelope, datagram = opened
    if message := Report.decode(datagram) or Hints.decode(datagram):
        assert type(message).decode(Envelope.open(envelope.reply(message.encode()))[1]) == message
        assert all(envelope.packet(ports) for ports in message.flows)
    return message


def read_slice_request(path):
    terms = validate(SliceRequest, read_mapping(path), path).terms()
    return terms.without_backups(), terms.tiers(terms.graph.upf)


def given(suffix, *samples):
    return lambda _folder: {suffix: list(samples)}


SPREADSHEET = "arrival;type;duration;price\n2027-01-31 09:30;embb;0:10:00;1.200,50 €\n2027/01/31 09:31;mmtc;1,5;\n"
OPTIONS = [b"rate 2.5Mbit", b"time 1e3 ms", b"to [fd00::2]:5201", b"topology fattree:2", b"topology leafspine:1,2,1"]
TARGETS = {
    "captures": Target(read_capture, capture_samples, is_text=False),
    "capture-flows": Target(
        lambda path: check_heads(*read_flows(path, 1, unheard)[:2], path.parent), capture_samples, False
    ),
    "collected-flows": Target(
        lambda path: check_heads(*collected.read(path, unheard)[:2], path.parent), collected_samples
    ),
    "agent-reports": Target(read_agent_report, report_samples, is_text=False, is_file=False),
    "cache-traces": Target(read_cache_trace, cache_samples),
    "link-traces": Target(read_link_trace, given("", example("radio.trace", 20), b"# two\n0\n 1.5\n\n7\n")),
    "steiner": Target(read_steiner, steiner_samples),
    "topologies": Target(read_topology, topology_samples),
    "config": Target(Config, given(".yaml", example("flowhelm.yaml"))),
    "slice-request": Target(read_slice_request, given(".yaml", example("robot-slice.yaml"))),
    "slice-requests": Target(read_requests, given(".csv", example("campus-requests.csv", 6), SPREADSHEET.encode())),
    "options": Target(read_option, given("", *OPTIONS), is_file=False),
    "igmp": Target(read_igmp, igmp_samples, is_text=False, is_file=False),
    "rate-messages": Target(read_rate_message, rate_samples, is_text=False, is_file=False),
    "udp-receiver": Target(transport.receive, given("", transport.TO_RECEIVER), is_text=False, is_file=False),
    "udp-sender": Target(transport.send, given("", transport.TO_SENDER), is_text=False, is_file=False),
}
