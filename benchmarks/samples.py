"""Seeded input files of any size, which nothing was tuned to."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
import yaml

from switch_models.flows import collected
from switch_models.flows.records import HEAD, TCP
from topologies.catalogue import load_topology
from topologies.files import as_document

# A pcap record, with the headers of Ethernet, IPv4 and TCP.
_RECORD = np.dtype(
    {
        "names": ["seconds", "microseconds", "captured", "length", "ip", "proto", "src", "dst", "ports", "flags"],
        "formats": ["<u4", "<u4", "<u4", "<u4", "S3", "u1", ">u4", ">u4", ">u4", ">u2"],
        "offsets": [0, 4, 8, 12, 28, 39, 42, 46, 50, 62],
        "itemsize": 70,
    }
)
_PCAP_HEADER = np.array([0xA1B2C3D4, 0x40002, 0, 0, 65535, 1], "<u4").tobytes()


class Sample(NamedTuple):
    name: str
    usual: int
    unit: str
    write: Callable[[Path, int, np.random.Generator], object]

    def make(self, folder: Path, times: int = 1) -> tuple[Path, str]:
        """The file at so many times the usual size, and what it holds."""
        self.write(path := folder / self.name, self.usual * times, np.random.default_rng(times))
        return path, f"{self.usual * times:,} {self.unit}"


def _capture(path: Path, packets: int, random: np.random.Generator) -> None:
    records, places = np.zeros(packets, _RECORD), np.arange(packets)
    flows = places // 20 + random.zipf(1.5, packets) % 1000
    records["seconds"], records["microseconds"] = np.divmod(17 * 10**14 + 100 * places, 10**6)
    records["captured"], records["length"] = 54, random.choice([66, 600, 1514], packets)
    records["ip"], records["proto"], records["flags"] = b"\x08\x00\x45", TCP, 0x5010
    records["src"], records["dst"] = 0x0A000000 + flows % 251, 0x0A010000 + flows % 13
    records["ports"] = (1024 + flows % 60_000) << 16 | 443
    path.write_bytes(_PCAP_HEADER + records.tobytes())


def _collected(path: Path, flows: int, random: np.random.Generator) -> None:
    heads = np.zeros(flows, HEAD)
    heads["key"] = 0, 0, 0, 0x0A010001, 4 << 40 | TCP << 32 | 443
    heads["key"][:, 1], heads["start"] = 0x0A000000 + random.integers(1000, size=flows), 17 * 10**17 + np.arange(flows)
    heads["history"] = random.integers(256, size=heads["history"].shape)
    for field in "at", "size", "seq", "ack":
        heads["forward"][field] = random.integers(10**6, size=heads["forward"].shape)
    path.unlink(missing_ok=True)
    collected.append(path, heads, random.integers(10**6, size=flows))


def _keys(path: Path, requests: int, random: np.random.Generator) -> None:
    path.write_text("\n".join(map(str, (random.zipf(1.1, requests) % 10**5).tolist())))


def _link_trace(path: Path, packets: int, random: np.random.Generator) -> None:
    path.write_text("\n".join(map(str, random.poisson(1, packets).cumsum().tolist())))


def _steiner(path: Path, edges: int, random: np.random.Generator) -> None:
    nodes = edges // 4
    later = 2 + np.arange(edges) % (nodes - 1)  # Each is joined to earlier ones, so the graph is connected.
    rows = np.column_stack([random.integers(1, later), later, random.integers(1, 100, edges)]).tolist()
    graph = "".join(f"E {one} {other} {cost}\n" for one, other, cost in rows)
    terminals = "".join(f"T {node}\n" for node in range(1, nodes, 50))
    path.write_text(f"SECTION Graph\nNodes {nodes}\n{graph}END\nSECTION Terminals\n{terminals}END\nEOF\n")


def _slice_requests(path: Path, requests: int, random: np.random.Generator) -> None:
    """Between the hosts of `fattree:4`."""
    kinds, stays = random.choice(["embb", "urllc", "mmtc"], requests), random.integers(5, 200, requests)
    rows = (
        f"{at},{kind},{stay},{stay / 16},h{1 + at % 8},h{9 + stay % 8},{1 + at % 5}Mbit\n"
        for at, (kind, stay) in enumerate(zip(kinds, stays.tolist(), strict=True))
    )
    path.write_text("arrival,type,duration,price,src,dst,bandwidth\n" + "".join(rows))


def _topology(path: Path, switches: int, _random: np.random.Generator) -> None:
    topology = load_topology(f"ba:{switches}")
    if path.suffix == ".yaml":
        path.write_text(yaml.dump(as_document(topology), Dumper=yaml.CSafeDumper))
    else:
        graph = nx.Graph((*link.ends, {"capacity": "1Gbit", "delay": "1ms"}) for link in topology.links)
        (nx.write_gml if path.suffix == ".gml" else nx.write_graphml)(graph, path)


CAPTURE = Sample("capture.pcap", 200_000, "packets", _capture)
COLLECTED = Sample("flows.csv", 10_000, "flows", _collected)
KEYS = Sample("keys.txt", 200_000, "requests", _keys)
LINK_TRACE = Sample("link.trace", 60_000, "packets", _link_trace)
STEINER = Sample("graph.stp", 20_000, "edges", _steiner)
SLICE_REQUESTS = Sample("requests.csv", 1000, "requests", _slice_requests)
YAML, GRAPHML, GML = (Sample(f"net.{kind}", 400, "switches", _topology) for kind in ("yaml", "graphml", "gml"))
