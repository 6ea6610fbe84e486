"""The whole controller, behind its real socket, with switches that are simulated there."""

import socket
import struct

import pytest

from benchmarks.many_switches import measure
from mininet_scripts.system import wait_until
from tests.programs.support import free_port, shake_hands

pytestmark = pytest.mark.slow


def test_it_converges_follows_a_link_and_rewrites_nothing_in_a_restart():
    figures = {row.feature: row.ours for row in measure("ba:40", links=1, restart=True)}
    assert 0 < figures["entries changed for a link: median"] < figures["rules installed"] / 10
    assert figures["entries changed in the restart"] == 0


def test_a_switch_that_talks_nonsense_is_dropped_and_the_others_stay(launch):
    controller = launch("controller_apps.api")
    with shake_hands(controller.port, 1), shake_hands(controller.port, 2) as second:
        assert wait_until(lambda: len(controller.api.get("/network")["switches"]) == 2, 10)
        second.sendall(struct.pack("!BBHI", 4, 10, 8, 0))  # A packet-in with nothing in it.
        assert wait_until(lambda: "disconnected" in controller.log(), 10)
        assert [switch["connected"] for switch in controller.api.get("/network")["switches"]] == [True, False]
    assert "malformed" in controller.log() and "Traceback" not in controller.log()


def test_it_dials_a_switch_that_listens_and_drops_one_that_answers_no_echo(launch, tmp_path):
    port = free_port()
    (tmp_path / "ryu.conf").write_text(
        f"[DEFAULT]\nofp_switch_address_list = 127.0.0.1:{port}\n"
        "echo_request_interval = 0.1\nmaximum_unreplied_echo_requests = 2\n"
    )
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.settimeout(10)
        launch("--config-file", tmp_path / "ryu.conf")
        with listener.accept()[0] as switch:
            switch.settimeout(10)
            heard = b"".join(iter(lambda: switch.recv(100), b""))
    assert heard.isascii()  # Or Mininet's check of the port would crash.
    assert list(heard[1::8]) == [0, 2, 2, 2]  # A hello, and three echo requests.
