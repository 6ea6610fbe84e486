import math

import pytest

from benchmarks import __main__ as table
from benchmarks import readers
from benchmarks.table import Places, Row, peer, print_rows

ROW = Row("trees", "Python", "a ring", 2, "ms", "theirs", 5)


def test_a_ratio_above_one_means_that_flowhelm_is_the_better(capsys):
    print_rows([ROW])
    assert " ".join(capsys.readouterr().out.splitlines()[1].split()) == "trees Python a ring 2 ms theirs 5 ms 2.5"
    assert ROW._replace(more_is_better=True).ratio == 0.4
    assert (ROW._replace(ours=0).ratio, ROW._replace(ours=0, theirs=0).ratio) == (math.inf, 1)


@pytest.mark.parametrize(
    ("stop", "why", "has_failed"),
    [
        (lambda places: places.find("*.pcap"), "there is no", False),
        (lambda _: peer("no_such_peer"), "no_such_peer is not installed", False),
        (lambda _: 1 / 0, "it failed: division by zero", True),
    ],
)
def test_a_part_that_stops_keeps_its_rows_and_says_why(tmp_path, monkeypatch, stop, why, has_failed):
    def rows(places):
        yield ROW
        stop(places)

    monkeypatch.setattr(readers, "rows", rows)
    outcome = table.run_part("readers", Places(tmp_path, tmp_path))
    assert (outcome.rows, outcome.has_failed) == ([ROW], has_failed) and why in outcome.lack
