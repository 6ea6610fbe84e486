"""Runs each page's `sh` and `python` blocks as a reader would, from top to bottom."""

import os
import re
import shutil
import subprocess

import pytest

from mininet_scripts.system import wait_until
from tests.manual.pages import PAGES, blocks
from tests.programs.support import BIN, EXAMPLES

# `make test` is what runs these tests, and test_installed.py installs Flowhelm and plays every scene.
RUN_ELSEWHERE = ("sudo make ", ". .venv/bin/activate", "pip install ")
OFFLINE = re.compile(r"flowhelm \w+ (simulate|train|evaluate|predict|explain|tree)\b|python - ")
UP = "flowhelm testbed up"
SERVERS = {"ryu-manager": "listening for switches", "flowhelm dashboard": "Open that", UP: " is up"}


def steps(page):
    for language, text in blocks(page):
        if language == "python":
            yield f"python - <<'END'\n{text}END"
        elif language == "sh":
            yield from (line for line in text.replace("\\\n", "").splitlines() if line and not line.startswith("#"))


def start(line, folder, sign):
    log = folder / "server.log"
    log.unlink(missing_ok=True)
    with log.open("w") as file:
        server = subprocess.Popen(["bash", "-c", line], cwd=folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    wait_until(lambda: sign in log.read_text() or server.poll() is not None, 120)
    assert sign in log.read_text(), f"{line}\n{log.read_text()}"
    return server


def pages_with(is_offline):
    found = {page.name: [line for line in steps(page) if not line.startswith(RUN_ELSEWHERE)] for page in PAGES}
    kept = {name: [line for line in lines if bool(OFFLINE.match(line)) == is_offline] for name, lines in found.items()}
    return pytest.mark.parametrize("lines", [pytest.param(lines, id=name) for name, lines in kept.items() if lines])


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    shutil.copytree(EXAMPLES, tmp_path / "examples")


def run_line(line, folder):
    result = subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == ("# exits 1" in line), f"{line}\n{result.stdout}{result.stderr}"
    assert "Traceback" not in result.stderr, f"{line}\n{result.stderr}"


@pytest.mark.slow
@pages_with(is_offline=True)
def test_the_commands_that_need_no_network_work(lines, tmp_path):
    for line in lines:
        run_line(line, tmp_path)


@pytest.mark.ovs
@pages_with(is_offline=False)
def test_the_commands_on_a_network_work(lines, tmp_path):
    brings_its_own = any(line.startswith((UP, "ryu-manager")) for line in lines)
    testbed = None if brings_its_own else start(UP, tmp_path, SERVERS[UP])
    for line in lines:
        bare = line if "\n" in line else re.sub(r"\s+#.*", "", line)
        sign = next((sign for command, sign in SERVERS.items() if line.startswith(command)), None)
        if line.startswith(UP):
            if testbed:
                testbed.terminate()
                testbed.wait(30)
            testbed = start(bare, tmp_path, sign)
        elif bare.endswith(" &"):
            start(bare.removesuffix(" &"), tmp_path, sign or "")
        elif sign:
            server = start(bare, tmp_path, sign)
            server.terminate()
            server.wait(30)
        else:
            run_line(line, tmp_path)
