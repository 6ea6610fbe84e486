import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mininet_scripts.recording import Recording
from mininet_scripts.report import write_report
from mininet_scripts.scenes.check import Check

FOUR = [
    Check.at_most("quick", 7.5, "ms", 20, 300),
    Check.at_least("full", 0.9, "share", 0.96, 0.8),
    Check.near_one("fair <b>", 1.2, margin=0.1),
    Check.skipped("spread", "there is one path"),
]


def test_a_line_has_the_verdict_the_figure_the_target_and_the_limit():
    assert [" ".join(check.line("demo").split()) for check in FOUR] == [
        "met demo quick 7.5 ms target 20 ms, limit ≤ 300 ms",
        "short demo full 90.0% target 96.0%, limit ≥ 80.0%",
        "FAILED demo fair <b> 120.0% target 100.0%, limit 90.0% to 110.0%",
        "skipped demo spread there is one path",
    ]


def test_json_keeps_its_keys_and_adds_the_verdict():
    assert json.loads(json.dumps(FOUR[1].as_json())) == {
        "check": "full",
        "passed": True,
        "value": 0.9,
        "unit": "share",
        "target": 0.96,
        "verdict": "short",
        "limit": {"least": 0.8, "most": None},
        "reason": "",
    }


@given(*[st.floats(-1e6, 1e6)] * 3)
def test_the_limit_alone_decides_whether_a_check_passes(value, target, limit):
    assert Check.at_most("", value, "", target, limit).passed == (value <= limit)
    assert Check.at_least("", value, "", target, limit).passed == (value >= limit)
    assert (Check.at_most("", value, "", target, limit).verdict == "met") == (value <= min(target, limit))


@pytest.mark.parametrize("make", [Check.at_most, Check.at_least])
def test_a_figure_that_could_not_be_taken_fails(make):
    assert not make("", math.nan, "ms", 1, 2).passed


def test_a_good_figure_fails_without_its_precondition():
    assert FOUR[0].provided(True, "why") == FOUR[0]
    assert (FOUR[0].provided([], "no flood").verdict, FOUR[0].provided([], "no flood").reason) == ("failed", "no flood")


def test_the_report_shows_each_verdict_with_its_limit_or_reason(tmp_path):
    stored = Recording(scene="demo", checks=list(enumerate(FOUR))).model_dump_json()
    write_report([Recording.model_validate_json(stored)], tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    for part in ("1 met", "1 short", "1 failed", "1 skipped", "≤ 300 ms", "spread: there is one path", "&lt;b&gt;"):
        assert part in report
