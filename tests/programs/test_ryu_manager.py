import signal
import socket
import struct
import time
from pathlib import Path

import pytest

from mininet_scripts.system import wait_until
from tests.programs.support import command, free_port, shake_hands

pytestmark = pytest.mark.slow

RYU_APP = """
from ryu import cfg
from ryu.base import app_manager
from ryu.controller import dpset, ofp_event
from ryu.controller.handler import CONFIG_DISPATCHER, DEAD_DISPATCHER, set_ev_cls
from ryu.exception import RyuException
from ryu.lib import hub
from ryu.lib.packet import ethernet, packet
from ryu.ofproto import ofproto_v1_3
from ryu.topology.api import get_switch
import ryu.topology.event
import neighbour

class Mine(app_manager.RyuApp):
    OFP_VERSIONS = [ofproto_v1_3.OFP_VERSION]
    _CONTEXTS = {"dpset": dpset.DPSet}

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.CONF.register_opts([cfg.StrOpt("greeting", default=neighbour.GREETING)], group="mine")
        self.logger.info("%s, wait gave %s", self.CONF.mine.greeting, hub.Event().wait(timeout=0.01))
        self.threads.append(hub.spawn(hub.sleep, 1000))

    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)
    def on_features(self, ev):
        self.logger.info("met switch %d", ev.msg.datapath_id)

    @set_ev_cls(ofp_event.EventOFPStateChange, DEAD_DISPATCHER)
    def on_gone(self, ev):
        self.logger.info("lost switch %s", ev.datapath.id)

    def close(self):
        self.logger.info("closed in good order")
"""


@pytest.fixture
def app(tmp_path):
    (tmp_path / "neighbour.py").write_text("GREETING = 'hello'")
    (tmp_path / "mine.py").write_text(RYU_APP)
    return tmp_path / "mine.py"


def fails(*arguments):
    result = command("ryu-manager", "--ofp-tcp-listen-port", free_port(), *arguments, status=2)
    return result.stderr.splitlines()[-1]


def test_a_ryu_app_runs_unchanged(launch, app, tmp_path):
    (tmp_path / "ryu.conf").write_text("[DEFAULT]\nsocket_timeout = 4\n[mine]\ngreeting = 100% good day\n")
    controller = launch(
        "--observe-links", "--verbose", "--config-file", tmp_path / "ryu.conf", "--log-file", tmp_path / "log", app
    )
    shake_hands(controller.port, 7).close()
    assert wait_until(lambda: "lost switch 7" in controller.log(), 10)
    for text in ("100% good day, wait gave False", "met switch 7", "move onto main mode"):
        assert text in (tmp_path / "log").read_text()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_stops_at_once_despite_endless_threads(launch, app, stop):
    controller = launch(app, "controller_apps.slicing")
    with shake_hands(controller.port, 1):
        asked = time.monotonic()
        controller.process.send_signal(stop)
        assert controller.process.wait(timeout=10) == 0
    assert time.monotonic() - asked < 3
    assert "closed in good order" in controller.log() and "Traceback" not in controller.log()


def test_it_stops_whichever_thread_the_kernel_hands_the_signal_to(launch, tmp_path):
    (tmp_path / "signalled.py").write_text(
        """
import signal, threading
from ryu.base.app_manager import RyuApp
from ryu.controller import handler, ofp_event

class Signalled(RyuApp):
    @handler.set_ev_cls(ofp_event.EventOFPStateChange, handler.MAIN_DISPATCHER)
    def met(self, event):
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
"""
    )
    controller = launch(tmp_path / "signalled.py")
    with shake_hands(controller.port, 1):
        assert controller.process.wait(timeout=10) == 0


def test_it_listens_on_loopback_only(launch):
    controller = launch("controller_apps.api")
    own = {link.readlink().name for link in Path(f"/proc/{controller.process.pid}/fd").iterdir()}
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()]
    assert [row[1][:8] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own] == ["0100007F"] * 2


def test_a_switch_that_connects_again_before_its_old_connection_closes_stays_connected(launch):
    controller = launch("controller_apps.api")
    with shake_hands(controller.port, 2**63 + 5) as old:
        assert wait_until(lambda: controller.api.get("/network")["switches"], 10)
        with shake_hands(controller.port, 2**63 + 5):
            while old.recv(4096):
                pass
            time.sleep(0.5)
            (switch,) = controller.api.get("/network")["switches"]
            assert (switch["dpid"], switch["connected"]) == ("8000000000000005", True)
    assert wait_until(lambda: not controller.api.get("/network")["switches"][0]["connected"], 10)


def test_truncated_messages_stop_nothing(launch):
    controller = launch("controller_apps.api")
    with shake_hands(controller.port, 1) as switch:
        for body in (b"", bytes(5), bytes(16), bytes(16) + b"\x00\x01\x00\x04" + bytes(6) + b"abc"):
            switch.sendall(struct.pack("!BBHI", 4, 10, 8 + len(body), 0) + body)
    with shake_hands(controller.port, 2):
        assert wait_until(lambda: len(controller.api.get("/network")["switches"]) == 2, 10)


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert fails("--ofp-tcp-listen-port", port).endswith(f"127.0.0.1:{port}: Address already in use")
        assert f"API on 127.0.0.1:{port}: Address already in use" in fails("--api-port", port, "controller_apps.api")


def test_two_controllers_never_share_their_state(launch):
    first = launch("controller_apps.api")
    assert "another controller uses" in fails("controller_apps.api")
    assert first.api.get("/network")["switches"] == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from ryu.app.rest_qos import x", "ryu.app.rest_qos is a part of Ryu that Flowhelm does not have"),
        ("from ryu.app import rest_qos", "ryu.app.rest_qos is a part of Ryu"),
        ("from ryu.app.wsgi import websocket", "ryu.app.wsgi.websocket is a part of Ryu"),
        ("import numpyy", "No module named 'numpyy'"),
        ("\ndef broken(:", "app.py, line 2)"),
        ("x = 1", "defines no subclass of RyuApp"),
        (
            "from ryu.base.app_manager import RyuApp\nclass A(RyuApp):\n  def __init__(self): 1 / 0",
            "ZeroDivisionError: division by zero",
        ),
    ],
)
def test_an_app_that_does_not_load_is_explained(tmp_path, source, message):
    (tmp_path / "app.py").write_text(source)
    assert message in fails(tmp_path / "app.py")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[DEFAULT]\nofp_listen_hots = x", "ryu.conf: unknown key 'ofp_listen_hots'"),
        ("[DEFAULT]\napi-port = 1", "write api_port"),
        ("[other]\nx = 1", "ryu.conf: unknown section [other]"),
        ("[DEFAULT]\napi_port = many", "ryu.conf"),
        ("no section", "ryu.conf"),
    ],
)
def test_a_bad_config_is_explained(tmp_path, config, message):
    (tmp_path / "ryu.conf").write_text(config)
    assert message in fails("--config-file", tmp_path / "ryu.conf")


def test_missing_things_are_named():
    assert "nope.py: no such file" in fails("nope.py")
    assert "No module named 'nope'" in fails("nope")
    assert "nope.conf" in fails("--config-file", "nope.conf")
    assert "nope.yaml: No such file" in fails("--topology", "nope.yaml", "controller_apps.fabric")
