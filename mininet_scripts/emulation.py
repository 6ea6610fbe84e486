"""Plain Mininet on a private Open vSwitch, inside a sandbox."""

import ctypes
import os
import re
import resource
import socket
import stat
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Any

from mininet.log import setLogLevel
from mininet.net import Mininet
from mininet.node import OVSSwitch, RemoteController

from mininet_scripts.sandbox import OVS_DIR
from mininet_scripts.system import keep_priority, run, run_batch
from topologies.model import Topology, default_address

OPENFLOW_PORT = 6653
SO_RCVBUFFORCE = 33
_PIDFD_GETFD = 438  # A system call that neither Python nor older C libraries wrap.
_LEAST_UPTIME_SECONDS = 10
_AS_DAEMON = "--detach", "--pidfile", "-vconsole:err", "-vsyslog:off"


@cache
def has_kernel_datapath() -> bool:
    probe = "ovs-dpctl show || { modprobe openvswitch && ovs-dpctl show; }"
    answers = subprocess.run(probe, shell=True, capture_output=True).returncode == 0
    return answers and Path("/sys/module/openvswitch").exists()


def start_open_vswitch(log_dir: Path) -> str:
    """Returns the datapath that bridges should use: `kernel` where there is one, else `user`."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    datapath = "kernel" if has_kernel_datapath() else "user"
    run("ovsdb-tool", "create")
    run("ovsdb-server", f"--remote=punix:{OVS_DIR}/db.sock", *_AS_DAEMON)
    run("ovs-vsctl", "--no-wait", "init")
    start_vswitchd(log_dir, datapath)
    return datapath


def start_vswitchd(log_dir: Path, datapath: str) -> None:
    if datapath == "kernel":
        # Open vSwitch 3.1 counts no CPU in a machine's first seconds, as in a guest's, and then never gets an upcall.
        time.sleep(max(_LEAST_UPTIME_SECONDS - time.monotonic(), 0))
    # It stands for hardware, which does not wait its turn behind the hosts' programs.
    options = [f"--log-file={log_dir}/ovs-vswitchd.log", *(["--disable-system"] if datapath == "user" else [])]
    run("nice", "-n", "-10", "ovs-vswitchd", *options, *_AS_DAEMON)
    keep_priority(vswitchd_pid())


def vswitchd_pid() -> int:
    return int(Path(OVS_DIR, "ovs-vswitchd.pid").read_text())


def deepen_port_buffers(size: int = 2**21) -> None:
    """Gives each port of the userspace datapath the room for bursts that hardware has: by default, 1,800 full frames.

    It reads a port from a socket that holds about 90, and has no setting for that. It reads none while it talks to
    the controller or waits for the CPU. The kernel datapath forwards at once, and has no such sockets.
    """
    if has_kernel_datapath():
        return
    pid = vswitchd_pid()
    process, libc = os.pidfd_open(pid), ctypes.CDLL(None)
    for file in Path(f"/proc/{pid}/fd").iterdir():
        copy = libc.syscall(_PIDFD_GETFD, process, int(file.name), 0)
        if copy < 0:  # It has closed this one meanwhile.
            continue
        if not stat.S_ISSOCK(os.fstat(copy).st_mode):
            os.close(copy)
            continue
        with socket.socket(fileno=copy) as opened:
            if opened.family == socket.AF_PACKET:
                opened.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, size)
    os.close(process)


def bridge_names(topology: Topology) -> dict[str, str]:
    """The switches' aliases or names, if all can be part of an interface's name. Otherwise s1, s2 and so on."""
    if all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,8}", name) and name != "lo" for name in topology.short_names.values()):
        return dict(topology.short_names)
    return {name: f"s{number}" for number, name in enumerate(topology.switches, 1)}


def ipv6_address(host: Any) -> str:
    """fd00::1 for 10.0.0.1, and so on."""
    return str(IPv6Address("fd00::") + (int(IPv4Address(host.IP())) ^ int(default_address(0))))


def build_network(topology: Topology, datapath: str, protocols: str = "OpenFlow10,OpenFlow13") -> Any:
    """A Mininet that is not started yet. With OpenFlow 1.0 allowed too, `ovs-ofctl` needs no `-O`."""
    setLogLevel("error")
    Mininet.inited = True  # Its own initialisation changes the machine's sysctls.
    net = Mininet(switch=OVSSwitch, controller=None, build=False, autoSetMacs=True)
    net.addController("controller", RemoteController, ip="127.0.0.1", port=OPENFLOW_PORT)
    bridges = bridge_names(topology)
    for name, dpid in topology.dpids.items():
        net.addSwitch(bridges[name], dpid=f"{dpid:016x}", datapath=datapath, protocols=protocols, batch=True)
    for number, (name, spec) in enumerate(topology.attached_hosts.items(), 1):
        net.addHost(name, ip=f"{topology.addresses[name]}/8")
        net.addLink(name, bridges[spec.switch], intfName1=f"{name}-eth0" if len(name) <= 10 else f"h{number}-eth0")
    for link in topology.links:
        add_cable(net, *(bridges[end] for end in link.ends))
    net.build()
    for host in net.hosts:
        prepare_host(host)
    run_batch("ip", lines=(f"netns attach {host.name} {host.pid}" for host in net.hosts))
    return net


def add_cable(net: Any, one: str, other: str) -> Any:
    """Mininet would give both ends of a cable from a switch to itself the same port."""
    return net.addLink(one, other, port2=net[other].newPort() + (one == other))


def prepare_host(host: Any) -> None:
    interface = host.defaultIntf()
    if not has_kernel_datapath():
        # The userspace datapath passes on the unfinished checksums that offloading leaves, and TCP then fails.
        host.cmd(f"ethtool -K {interface} tx off")
    host.cmd(f"ip address add {ipv6_address(host)}/64 dev {interface} nodad")
    host.cmd(f"ip route add default dev {interface}")


@contextmanager
def cut(*interfaces: str) -> Iterator[None]:
    run_batch("ip", lines=(f"link set {name} down" for name in interfaces))
    yield
    run_batch("ip", lines=(f"link set {name} up" for name in interfaces))


@contextmanager
def silenced(*interfaces: str) -> Iterator[None]:
    """The interfaces drop all that they should send, and keep their carrier."""
    run_batch("tc", lines=(f"qdisc add dev {name} root pfifo limit 0" for name in interfaces))
    yield
    run_batch("tc", lines=(f"qdisc del dev {name} root" for name in interfaces))


def ovs_ofctl(command: str, bridge: object, *arguments: str) -> str:
    return run("ovs-ofctl", "-O", "OpenFlow13", command, bridge, *arguments)


def dump_entries(bridge: object, counters: bool = False) -> Iterator[str]:
    """Rules, groups and meters, one a line."""
    yield from ovs_ofctl("dump-flows", bridge, "--stats" if counters else "--no-stats").splitlines()
    yield from ovs_ofctl("dump-groups", bridge).splitlines()[1:]
    yield from (f" meter={' '.join(meter.split())}" for meter in ovs_ofctl("dump-meters", bridge).split("meter=")[1:])
