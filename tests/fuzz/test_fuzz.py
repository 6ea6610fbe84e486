import json
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from flowhelm.core.errors import InputError
from tests.fuzz import fuzzing
from tests.fuzz.targets import TARGETS, Target, given


@pytest.mark.slow
def test_every_parser_gives_a_result_or_a_message():
    """The flow tracker is left to longer runs: it sees only what the parser has checked, and compiles slowly."""
    command = [sys.executable, "-m", "tests.fuzz", "--inputs", "150", "--skip", "capture-flows"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    rows = [json.loads(line) for line in run.stdout.splitlines()]
    assert len(rows) == len(TARGETS) - 1 and all(row["read"] and row["refused"] for row in rows), rows


def refuse_at_length():
    raise InputError("one line\nand another")


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("flaw", "sign"),
    [
        (lambda: [][0], "IndexError"),
        (lambda: warnings.warn("overflow", stacklevel=1), "overflow"),
        (refuse_at_length, "unclear message"),
        (spin, "TooSlowError"),
    ],
)
def test_the_fuzzer_finds_a_planted_flaw_and_keeps_its_input(tmp_path, monkeypatch, flaw, sign):
    monkeypatch.setattr(fuzzing, "CPU_SECONDS", 0.02 if flaw is spin else 10)
    target = Target(lambda path: path.read_bytes() == b"1 2\n" or flaw(), given("", b"1 2\n"))
    outcomes, failures = fuzzing.fuzz("planted", target, 3, 0, tmp_path)
    assert outcomes["failed"] and sign in failures[0]
    assert Path(failures[0].splitlines()[0]).read_bytes() != b"1 2\n"
