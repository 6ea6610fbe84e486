"""Replays a trace's packets between two Mininet hosts, at their times, with a UDP source port for each flow."""

import ctypes
import os
import socket
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mininet_scripts.emulation import vswitchd_pid
from mininet_scripts.traffic.many_flows import open_raw_socket
from mininet_scripts.traffic.streams import drain, make_roomy, new_port, open_socket
from switch_models.cache.requests import Records
from switch_models.flows.records import UDP

_FIRST_PORT, _PORTS = 1024, 2**16 - 1024
_HEADERS, _LONGEST_FRAME = 42, 1514  # Ethernet's, IP's and UDP's.
_UDP_HEADER, _NUMBER = struct.Struct("!HHH2x"), struct.Struct("!I")
_SECONDS_TO_ARRIVE = 0.3
_PIDFD_GETFD = 438  # A system call that neither Python nor older C libraries wrap.


class Replayed(NamedTuple):
    sent: Records  # The trace as it really went out.
    wrong: int  # Packets that arrived never, twice, or as another flow's.


def replay(packets: Records, source: Any, destination: Any) -> Replayed:
    sent, port, address = packets.copy(), new_port(), (destination.IP(), 0)
    sent["key"] = _FIRST_PORT + np.unique(packets["key"], return_inverse=True)[1] % _PORTS
    sent["length"] = sent["length"].clip(_HEADERS + _NUMBER.size, _LONGEST_FRAME)
    sent["protocol"], sent["flags"] = UDP, 0
    _deepen_switch_buffers()
    with open_raw_socket(source, socket.IPPROTO_UDP) as sender, open_socket(destination, port=port) as receiver:
        schedule = sent[["time", "key", "length"]].tolist()  # Before the clock starts, or the first would all be late.
        start, times = time.monotonic() - packets["time"][0], []
        for number, (due, flow, length) in enumerate(schedule):
            if (early := start + due - time.monotonic()) > 0:
                time.sleep(early)
            payload = _NUMBER.pack(number).ljust(length - _HEADERS)
            times.append(time.monotonic())
            sender.sendto(_UDP_HEADER.pack(flow, port, _UDP_HEADER.size + len(payload)) + payload, address)
        time.sleep(_SECONDS_TO_ARRIVE)
        arrived = [(*_NUMBER.unpack_from(payload), flow) for payload, (_, flow) in drain(receiver)]
    sent["time"] = times
    return Replayed(sent, len({*arrived} ^ {*enumerate(sent["key"].tolist())}) + len(arrived) - len({*arrived}))


def _deepen_switch_buffers() -> None:
    """Gives the testbed's own Open vSwitch the room for bursts that hardware has.

    In userspace it reads each port from a socket that holds about 90 full frames, and it has no setting for that.
    """
    pid = vswitchd_pid()
    process, libc = os.pidfd_open(pid), ctypes.CDLL(None)
    for file in Path(f"/proc/{pid}/fd").iterdir():
        copy = libc.syscall(_PIDFD_GETFD, process, int(file.name), 0)
        if copy >= 0:  # Else it has closed this one meanwhile.
            with suppress(OSError), socket.fromfd(copy, socket.AF_PACKET, socket.SOCK_RAW) as opened:
                if opened.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == socket.AF_PACKET:
                    make_roomy(opened)
            os.close(copy)
    os.close(process)
