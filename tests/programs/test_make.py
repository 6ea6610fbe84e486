"""The Makefile on a fresh machine, whose programs are fakes that record their calls."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = """
case "$*" in
*python_version*) echo {version} ;;
*'"python3" +'*) echo {default} ;;
*'-m venv'*) mkdir -p "$3/bin"
    for name in pip flowhelm pytest ruff mypy lint-imports python; do cp "$FAKES/recorder" "$3/bin/$name"; done ;;
esac
"""
RECORDER = 'case "$*" in *python_version*) echo 3.11.2 ;; *) echo "${0##*/} $*" >> "$FAKES/calls" ;; esac'


class Machine:
    def __init__(self, folder):
        self.clone, self.fakes = folder / "clone", folder / "bin"
        self.fakes.mkdir()
        shutil.copytree(ROOT / "scripts", self.clone / "scripts")
        for name in "Makefile", "setup.cfg", "constraints.txt":
            shutil.copy(ROOT / name, self.clone)
        for name in "sh", "make", "grep", "touch", "mkdir", "cp", "echo", "basename":
            (self.fakes / name).symlink_to(shutil.which(name))
        self.fake("id", "echo 0")
        self.fake("recorder", RECORDER)
        self.fake("apt-get", RECORDER)
        self.fake("python3", PYTHON.format(version="3.11.2", default="python3"))

    def fake(self, name, script):
        (self.fakes / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.fakes / name).chmod(0o755)

    def make(self, target):
        """Returns the calls that it has made."""
        (self.fakes / "calls").write_text("")
        environment = dict.fromkeys(["PATH", "FAKES", "SYSTEM_PATH"], str(self.fakes))
        result = subprocess.run(["make", target], cwd=self.clone, env=environment, capture_output=True, text=True)
        self.status, self.errors = result.returncode, result.stderr
        return (self.fakes / "calls").read_text()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def installed_by_apt(calls):
    return {word for line in calls.splitlines() if "--yes" in line for word in line.split()}


def test_the_testbed_installs_no_extras_and_the_tests_add_them_later(machine):
    calls = machine.make("testbed")
    assert machine.status == 0 and "--editable .\n" in calls and "flowhelm testbed run" in calls
    assert "[" not in calls and "mininet" in installed_by_apt(calls) and "user-mode-linux" not in calls
    assert "--editable .[train,cluster,test]" in machine.make("test")
    assert "pip" not in machine.make("testbed") + machine.make("test")


@pytest.mark.parametrize(
    ("target", "program"), [("test", "pytest"), ("quick-test", "pytest"), ("check", "mypy"), ("bench", "python -m")]
)
def test_other_targets_install_what_they_need(machine, target, program):
    calls = machine.make(target)
    assert machine.status == 0 and calls.index("[train,cluster,test]") < calls.index(f"\n{program} ")


def test_the_tests_get_the_guest_kernel_where_apt_has_it(machine):
    assert {"user-mode-linux", "kmod"} <= installed_by_apt(machine.make("test"))
    machine.fake("apt-get", f'case "$*" in *user-mode-linux*) exit 100 ;; esac; {RECORDER}')
    assert "kmod" in installed_by_apt(machine.make("test"))
    assert machine.status == 0 and "without user-mode-linux" in machine.errors
    machine.fake("linux.uml", "")
    machine.make("test")
    assert machine.errors == ""


@pytest.mark.parametrize(
    ("pythons", "message"),
    [
        ({"python3": "3.10.12", "python3.11": "3.11.0rc1"}, "python3.11 is 3.11.0rc1, a pre-release"),
        ({"python3": "3.10.12"}, "needs Python 3.11 or newer, and there is no python3.11"),
        ({"python3": "3.15.0a2"}, "python3 is 3.15.0a2, a pre-release"),
    ],
)
def test_an_unfit_python_is_refused_before_anything_is_installed(machine, pythons, message):
    default = "python3.11" if pythons["python3"].startswith("3.10") else "python3"
    for name, version in pythons.items():
        machine.fake(name, PYTHON.format(version=version, default=default))
    assert machine.make("testbed") == "" and machine.status == 2
    assert message in machine.errors and "PYTHON=" in machine.errors and not (machine.clone / ".venv").exists()


def test_an_environment_that_a_pre_release_made_is_refused(machine):
    machine.make("testbed")
    (machine.clone / ".venv/bin/python").write_text("#!/bin/sh\necho 3.11.0rc1\n")
    assert machine.make("test") == "" and "Remove .venv" in machine.errors
