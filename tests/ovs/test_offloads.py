"""Slices keep their promises with the offloads of a stock Mininet, whose hosts send packets of up to 64 KB."""

import socket
import statistics
import time

import pytest

from mininet_scripts.emulation import has_kernel_datapath
from mininet_scripts.traffic.streams import Stream, Transfer, drain, new_port, open_socket, unreached
from tests.ovs.plain import Plain
from tests.ovs.test_slicing import wait_until_equipped

pytestmark = [pytest.mark.ovs, pytest.mark.both_kernels]

UDP_SEGMENT, SEGMENTS, SEGMENT_BYTES = 103, 44, 1400


def add_slice(plain, kind, **terms):
    request = {"type": kind, "endpoints": ["h1", "h2"], "port": new_port()}
    return plain.api.request("POST", "/slices", request | terms)


def delivered_of_large_packets(plain, slice_):
    """Three packets of 62 KB, at less than the slice's rate."""
    h1, h2 = plain.hosts
    with open_socket(h1) as sender, open_socket(h2, port=slice_["port"]) as receiver:
        at_once = SEGMENTS if has_kernel_datapath() else 1  # Without offloads, the same burst comes as frames.
        sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, SEGMENT_BYTES)
        for _ in range(3):
            for _ in range(SEGMENTS // at_once):
                sender.sendto(bytes(at_once * SEGMENT_BYTES), (h2.IP(), slice_["port"]))
            time.sleep(1.3 * 8 * SEGMENTS * SEGMENT_BYTES / slice_["bandwidth"])
        return len(drain(receiver)) / (3 * SEGMENTS)


def tcp_shares(plain, *slices):
    with (
        Transfer(*plain.hosts, slices[0]["port"], "cubic") as one,
        Transfer(*plain.hosts, slices[1]["port"], "cubic") as other,
    ):
        start = time.time() + 1
        time.sleep(7)
    return [
        flow.goodput(start, start + 6) / slice_["bandwidth"] for flow, slice_ in zip((one, other), slices, strict=True)
    ]


def delay_beside_tcp(plain, slice_):
    with Transfer(*plain.hosts, None, "cubic"), Stream(*plain.hosts, 100, port=slice_["port"]) as urgent:
        time.sleep(2)
    return statistics.quantiles(urgent.delays(0, time.time()), n=10)[-1]


def test_slices_keep_their_bandwidth_and_their_delay(tmp_path):
    plain = Plain(tmp_path, [(1, 2)])
    assert not unreached([plain.hosts, plain.hosts[::-1]])
    assert ("tx-checksumming: on" in plain.hosts[0].cmd("ethtool -k h1-eth0")) == has_kernel_datapath()
    small, larger = add_slice(plain, "mmtc"), add_slice(plain, "embb", bandwidth="2Mbit")
    found = {"policed": (delivered_of_large_packets(plain, small), tcp_shares(plain, small, larger))}

    plain.flowhelm("testbed attach --capacity 10Mbit")
    wait_until_equipped(plain, 10_000_000)
    found["guaranteed"] = delivered_of_large_packets(plain, small), tcp_shares(plain, small, larger)
    bare_upf = {"functions": {"upf": {"kind": "upf", "cpu": 5}}}
    delay = delay_beside_tcp(plain, add_slice(plain, "urllc", bandwidth="1Mbit", graph=bare_upf))
    assert found == dict.fromkeys(found, (1, pytest.approx([1, 1], abs=0.15)))
    assert delay < 0.005, "a full frame takes 1.2 ms on this link, and a packet of 64 KB 52 ms"
