"""The `flowhelm testbed` commands, each of which makes its own sandbox inside the test's."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from flowhelm.core.settings import state_dir
from mininet_scripts.commands import SCENES
from mininet_scripts.system import run, wait_until
from tests.programs.support import BIN, EXAMPLES, command

pytestmark = pytest.mark.ovs


def leftovers():
    """Processes, network devices and files. The test's own sandbox starts with none."""
    processes = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            pid, name, state, *_ = stat.read_text().split()
            processes += [name] * (state != "Z" and int(pid) != os.getpid())
    devices = [line.split()[0] for line in run("ip", "-brief", "link").splitlines() if " UP" in line or "-eth" in line]
    return processes + devices + [path.name for path in state_dir().rglob("*") if path.name != "testbeds"]


def start_up(*arguments, stdin=subprocess.DEVNULL):
    process = subprocess.Popen(
        [BIN / "flowhelm", "testbed", "up", *arguments], stdin=stdin, stderr=subprocess.PIPE, text=True
    )
    lines = [process.stderr.readline(), process.stderr.readline()]
    assert " is up" in lines[1], lines
    return process


def test_a_scene_passes_on_a_users_topology_and_leaves_nothing_behind():
    """test_installed.py plays every scene on the default one."""
    topology = EXAMPLES / "campus.yaml"
    output = command("flowhelm", "testbed", "run", "fabric", "--topology", topology, "--json").stdout
    checks = [json.loads(line) for line in output.splitlines()]
    assert all(
        check.keys() >= {"scene", "check", "passed", "value", "unit", "target"} and check["passed"] for check in checks
    )
    assert {check["scene"] for check in checks} == {"fabric"} and len(checks) >= 9
    assert leftovers() == []


@pytest.mark.usefixtures("guest_kernel")
@pytest.mark.parametrize("scene", SCENES)
def test_a_scene_passes_on_the_guest_kernel(tmp_path, scene):
    result = command("flowhelm", "testbed", "run", scene, "--kernel", "guest", "--json")
    verdicts = [json.loads(line)["verdict"] for line in result.stdout.splitlines()]
    assert "on the kernel datapath" in result.stderr and verdicts.count("skipped") < len(verdicts) / 3
    assert wait_until(lambda: leftovers() == [], 2), leftovers()


def test_a_failed_check_exits_1_and_keeps_the_logs_and_flow_dumps(tmp_path):
    (tmp_path / "weak.yaml").write_text("switches: {a: {cpu: 1}}\nhosts: {x: a, y: a}")
    result = command("flowhelm", "testbed", "run", "fabric", "slicing", "--topology", tmp_path / "weak.yaml", status=1)
    assert "FAILED  slicing" in result.stdout and "CPU free" in result.stdout and "FAILED  fabric" not in result.stdout
    kept = Path(result.stderr.split()[-1])
    assert "switch a connected" in (kept / "controller.log").read_text()
    assert "cookie=0xf1" in (kept / "slicing-flows.txt").read_text()


def test_other_terminals_reach_a_testbed_that_is_up():
    assert "no testbed is up" in command("flowhelm", "testbed", "exec", "--", "true", status=2).stderr
    up = start_up("--topology", EXAMPLES / "campus.yaml")
    command("flowhelm", "testbed", "exec", "robot", "--", "ping", "-c", "1", "10.0.0.100")
    command("flowhelm", "testbed", "exec", "--", "sh", "-c", "exit 7", status=7)
    assert "eth0" in command("flowhelm", "testbed", "exec", "north-upf", "--", "ip", "link").stdout
    assert "no host 'h9'" in command("flowhelm", "testbed", "exec", "h9", "--", "true", status=2).stderr
    assert (
        "table=route"
        in command("flowhelm", "testbed", "exec", "--", "ovs-ofctl", "--names", "dump-flows", "north").stdout
    )
    assert "active, guaranteed" in command("flowhelm", "slices", "add", "--file", EXAMPLES / "robot-slice.yaml").stdout
    assert "robot-control" in command("flowhelm", "testbed", "exec", "--", BIN / "flowhelm", "slices", "list").stdout
    assert "(slice robot-control)" in command("flowhelm", "trace", "robot", "server", "--dport", "5201").stdout
    up.send_signal(signal.SIGINT)
    assert up.wait(10) == 130 and leftovers() == []


def test_nothing_runs_on_after_kill_9_and_the_next_testbed_clears_the_folder():
    up = start_up("--topology", "leafspine:1,1")
    up.kill()
    up.wait()
    assert wait_until(lambda: not {"(ovs-vswitchd)", "(bash)", "(python)"} & set(leftovers()), 10)
    result = command("flowhelm", "testbed", "up", "--topology", "leafspine:1,2", input="pingall\nexit\n")
    assert "0% dropped (12/12 received)" in result.stdout + result.stderr
    assert leftovers() == []


def test_the_prompt_works_on_a_terminal():
    keyboard, terminal = pty.openpty()
    up = start_up("--topology", "leafspine:1,1", stdin=terminal)
    os.write(keyboard, b"pingall\nexit\n")
    assert "0% dropped (2/2 received)" in up.communicate(timeout=30)[1] and up.returncode == 0
