import json
import os
import random
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from controller_apps.rate_control.shim import pace
from controller_apps.rate_control.transport.tcp import read_control
from controller_apps.rate_control.vivace import Vivace
from mininet_scripts import doctor
from mininet_scripts.emulation import ipv6_address
from mininet_scripts.sandbox import in_network_namespace
from mininet_scripts.system import is_guest, wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.bottleneck import Bottleneck
from mininet_scripts.traffic.streams import Stream, open_socket
from tests.programs.support import BIN
from topologies.catalogue import load_topology

pytestmark = pytest.mark.ovs

CAPACITY = 20_000_000
RATE = BIN / "flowhelm", "rate"


def start(folder):
    testbed = Testbed(load_topology("leafspine:1,2"), folder, CAPACITY, apps=["controller_apps.rate_control"])
    return testbed, Bottleneck(testbed)


@contextmanager
def running(host, *command, listens_on=None):
    with subprocess.Popen(["ip", "netns", "exec", host.name, *map(str, command)], stdout=subprocess.PIPE) as process:
        try:
            assert not listens_on or wait_until(lambda: f":{listens_on} " in host.cmd("ss -Hlntu"), 20, 0.1)
            yield process
        finally:
            process.kill()


def output(host, *command):
    with running(host, *command) as process:
        text = process.communicate(timeout=60)[0]
        assert process.returncode == 0
        return text


def comes_to(transfer, megabits):
    """Whether the receiver soon gets that much, within 10%, for half a second."""

    def is_there():
        return transfer.goodput(time.time() - 0.5, time.time()) == pytest.approx(megabits * 1e6, rel=0.1)

    return wait_until(is_there, 10, 0.1)


@pytest.mark.both_kernels
def test_the_shim_and_doctor_name_the_control_that_a_plain_user_gets(tmp_path):
    finding = doctor._congestion_control()
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as connection:
        os.seteuid(65534)
        try:
            with pace(connection, Vivace) as pacing:
                assert wait_until(lambda: read_control(connection) == pacing.beneath and pacing.last, 5)
        finally:
            os.seteuid(0)
    assert finding.present == (pacing.beneath == "bbr") and not pacing.failure
    assert not is_guest() or (pacing.beneath == "cubic" and finding.needed_for.endswith("on cubic"))


def test_hints_make_room_for_slices_and_other_traffic_and_end_with_the_controller(tmp_path):
    testbed, bottleneck = start(tmp_path)
    names = [host.name for host in bottleneck.hosts]
    with bottleneck.delayed(), bottleneck.transfer("default", hints=True) as transfer:
        with Stream.at_rate(*bottleneck.hosts, 6e6) as stream:
            assert wait_until(lambda: transfer.pacing.last and transfer.pacing.last.is_contested, 10)
            assert comes_to(transfer, 12.2)
        assert stream.lost < stream.sent / 10
        request = {"type": "embb", "endpoints": names, "port": 80, "bandwidth": "9Mbit"}
        testbed.api.request("POST", "/slices", request)
        # An idle slice leaves the link empty, so only the hint can hold the flow down.
        assert comes_to(transfer, 10.3)
        (flow,) = testbed.api.get("/paced")
        assert (flow["host"], flow["links"]) == (names[0], bottleneck.path)

        testbed.controller.kill()
        assert comes_to(transfer, 19) and not transfer.pacing.last.share
        testbed.controller.start()
        assert comes_to(transfer, 10.3)


def test_an_ipv6_flow_that_sends_little_leaves_the_rest_to_another(tmp_path):
    testbed, bottleneck = start(tmp_path)
    source, destination = bottleneck.hosts
    with (
        open_socket(destination, socket.AF_INET6, socket.SOCK_STREAM, port=80) as listener,
        open_socket(source, socket.AF_INET6, socket.SOCK_STREAM) as quiet,
    ):
        listener.listen()
        quiet.connect((ipv6_address(destination), 80))
        pacing = in_network_namespace(f"/proc/{source.pid}/ns/net", lambda: pace(quiet))
        quiet.sendall(b"little")
        with bottleneck.transfer("default", hints=True) as transfer:
            assert wait_until(lambda: pacing.last and pacing.last.share and comes_to(transfer, 18.7), 10)
            flows = {flow["name"].split()[-1].rpartition(":")[0]: flow["idle"] for flow in testbed.api.get("/paced")}
            assert flows == {f"[{ipv6_address(destination)}]": True, destination.IP(): False}


def test_the_commands_carry_files_iperf3_and_curl_with_hints(tmp_path):
    testbed, bottleneck = start(tmp_path)
    (source, destination), data = bottleneck.hosts, random.Random(0).randbytes(2_000_000)
    (tmp_path / "in").write_bytes(data)
    with (
        bottleneck.lossy(0.02),
        running(destination, *RATE, "receive", 7000, tmp_path / "out", "--udp", listens_on=7000) as receiver,
    ):
        sent = json.loads(output(source, *RATE, "send", f"{destination.IP()}:7000", tmp_path / "in", "--udp", "--json"))
        assert receiver.wait(20) == 0
    assert (tmp_path / "out").read_bytes() == data and sent["loss"] > 0.005 and sent["hinted"] > 0.3

    with (
        running(destination, "iperf3", "--server", listens_on=5201),
        running(source, *RATE, "proxy", 7001, f"{destination.IP()}:5201", listens_on=7001),
    ):
        report = json.loads(
            output(source, "iperf3", "--client", "127.0.0.1", "--port", 7001, "--bytes", "1M", "--json")
        )
    assert report["end"]["sum_received"]["bytes"] > 0 and "error" not in report

    # For a download, the proxy stands before the server.
    server = sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", tmp_path, 8000
    with (
        running(source, *server, listens_on=8000),
        running(source, *RATE, "proxy", f"{source.IP()}:7002", "127.0.0.1:8000", listens_on=7002),
    ):
        assert output(destination, "curl", "--noproxy", "*", "--silent", f"http://{source.IP()}:7002/in") == data
    hinted = " ".join(decision["subject"] for app in testbed.api.get("/decisions") for decision in app["recent"])
    assert f"{destination.IP()}:5201" in hinted and f"tcp {source.IP()}:7002" in hinted
