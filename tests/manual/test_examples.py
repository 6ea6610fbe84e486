"""Runs each page's `sh` and `python` blocks as a reader would, from top to bottom, with a testbed up."""

import os
import re
import shutil
import subprocess

import pytest

from mininet_scripts.system import wait_until
from tests.manual.pages import PAGES, blocks
from tests.programs.support import BIN, EXAMPLES

pytestmark = pytest.mark.ovs

# `make test` is what runs these tests, and test_installed.py installs Flowhelm and plays every scene.
RUN_ELSEWHERE = ("sudo make ", ". .venv/bin/activate", "pip install ")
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


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=lambda page: page.name)
def test_the_pages_commands_work(page, tmp_path):
    os.environ["PATH"] = f"{BIN}:{os.environ['PATH']}"
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    lines = [line for line in steps(page) if not line.startswith(RUN_ELSEWHERE)]
    testbed = None if any(line.startswith(UP) for line in lines) else start(UP, tmp_path, SERVERS[UP])
    for line in lines:
        bare = line if "\n" in line else re.sub(r"\s+#.*", "", line)
        sign = next((sign for command, sign in SERVERS.items() if line.startswith(command)), None)
        if line.startswith(UP):
            if testbed:
                testbed.terminate()
                testbed.wait()
            testbed = start(bare, tmp_path, sign)
        elif bare.endswith(" &"):
            start(bare.removesuffix(" &"), tmp_path, sign or "")
        elif sign:
            server = start(bare, tmp_path, sign)
            server.terminate()
            server.wait()
        else:
            result = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, text=True, timeout=300)
            assert result.returncode == ("# exits 1" in line), f"{line}\n{result.stdout}{result.stderr}"
            assert "Traceback" not in result.stderr, f"{line}\n{result.stderr}"
