"""Replays a trace's packets between two Mininet hosts, at their times, with a UDP source port for each flow."""

import socket
import struct
import time
from typing import Any, NamedTuple

import numpy as np

from mininet_scripts.emulation import deepen_port_buffers
from mininet_scripts.system import wait_until
from mininet_scripts.traffic.many_flows import open_raw_socket
from mininet_scripts.traffic.streams import drain, new_port, open_socket
from switch_models.cache.requests import Records
from switch_models.flows.records import UDP

_FIRST_PORT, _PORTS = 1024, 2**16 - 1024
_HEADERS, _LONGEST_FRAME = 42, 1514  # Ethernet's, IP's and UDP's.
_UDP_HEADER, _NUMBER = struct.Struct("!HHH2x"), struct.Struct("!I")
_SECONDS_UNTIL_LOST, _SECONDS_FOR_DUPLICATES = 2, 0.05
_PORT_BUFFER_BYTES = 2**26  # A real capture has bursts at line rate.


class Replayed(NamedTuple):
    sent: Records  # The trace as it really went out.
    wrong: int  # Packets that arrived never, twice, or as another flow's.


def replay(packets: Records, source: Any, destination: Any) -> Replayed:
    sent, port, address = packets.copy(), new_port(), (destination.IP(), 0)
    sent["key"] = _FIRST_PORT + np.unique(packets["key"], return_inverse=True)[1] % _PORTS
    sent["length"] = sent["length"].clip(_HEADERS + _NUMBER.size, _LONGEST_FRAME)
    sent["protocol"], sent["flags"] = UDP, 0
    deepen_port_buffers(_PORT_BUFFER_BYTES)
    with open_raw_socket(source, socket.IPPROTO_UDP) as sender, open_socket(destination, port=port) as receiver:
        schedule = sent[["time", "key", "length"]].tolist()  # Before the clock starts, or the first would all be late.
        start, times = time.monotonic() - packets["time"][0], []
        for number, (due, flow, length) in enumerate(schedule):
            if (early := start + due - time.monotonic()) > 0:
                time.sleep(early)
            payload = _NUMBER.pack(number).ljust(length - _HEADERS)
            times.append(time.monotonic())
            sender.sendto(_UDP_HEADER.pack(flow, port, _UDP_HEADER.size + len(payload)) + payload, address)
        arrived = _await_arrivals(receiver, len(sent))
    sent["time"] = times
    return Replayed(sent, len({*arrived} ^ {*enumerate(sent["key"].tolist())}) + len(arrived) - len({*arrived}))


def _await_arrivals(receiver: socket.socket, count: int) -> list[tuple[int, int]]:
    """Returns each packet's number and flow."""
    received = []

    def has_all() -> bool:
        received.extend(drain(receiver))
        return len(received) >= count

    wait_until(has_all, _SECONDS_UNTIL_LOST)
    time.sleep(_SECONDS_FOR_DUPLICATES)
    return [(*_NUMBER.unpack_from(payload), flow) for payload, (_, flow) in [*received, *drain(receiver)]]
