"""Flowhelm as a user gets it: from a wheel, outside the checkout, with no torch and nothing compiled yet."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mininet_scripts.commands import SCENES
from mininet_scripts.system import run
from tests.ovs.test_testbed import leftovers

pytestmark = pytest.mark.ovs

ROOT = Path(__file__).parents[2]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "install", "--no-compile", *tmp_path.glob("*.whl"))
    yield environment / "bin"
    shutil.rmtree(environment)


def test_every_scene_passes_and_leaves_only_its_report(installed, tmp_path):
    os.chdir(tmp_path)
    assert "torch" not in run(installed / "pip", "list")
    arguments = "testbed", "run", "--json", "--report", "report.html"
    result = subprocess.run([installed / "flowhelm", *arguments], capture_output=True, text=True)
    checks = [json.loads(line) for line in result.stdout.splitlines()]
    assert [check for check in checks if not check["passed"]] == [] and result.returncode == 0, result.stderr
    assert all(check.keys() >= {"scene", "check", "passed", "value", "unit", "target"} for check in checks)
    assert {check["scene"] for check in checks} == set(SCENES)
    assert leftovers() == []

    report = Path("report.html").read_text()
    assert len(re.findall('<td class="(?:met|short|skipped)">', report)) == len(checks) and "route to s13" in report
    assert re.findall(r'(?:src|href)="([^#].{8})', report) == ["data:imag"] * len(SCENES)
    assert list(installed.parent.glob("lib/*/site-packages/controller_apps/api/static/vendor/cytoscape-*.js"))

    refusal = subprocess.run([installed / "flowhelm", "slices", "train", "--out", "m.onnx"], capture_output=True)
    assert (refusal.returncode, b"[train]" in refusal.stderr) == (2, True)
