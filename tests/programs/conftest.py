import pytest

from mininet_scripts.controller import Controller
from mininet_scripts.system import wait_until
from tests.programs.support import free_port


@pytest.fixture
def launch(tmp_path):
    """Starts `ryu-manager` on free loopback ports, with the default state directory."""
    started = []

    def start(*arguments):
        folder = tmp_path / "state/flowhelm"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "controller.log").unlink(missing_ok=True)
        port = free_port()
        controller = Controller(folder, "--ofp-tcp-listen-port", str(port), "--api-port", "0", *map(str, arguments))
        controller.port = port
        started.append(controller)
        wait_until(lambda: "listening for switches" in controller.log() or controller.process.poll() is not None, 30)
        assert controller.process.poll() is None, controller.log()
        return controller

    yield start
    for controller in started:
        controller.kill()
