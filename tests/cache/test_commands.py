import json
import re
from functools import partial

import numpy as np
import pytest

from flowhelm.core.errors import InputError
from flowhelm.learning.models import Model
from switch_models.cache.paper.state import FEATURES
from switch_models.cache.policies import MODEL_KIND
from tests.cache.support import ALL
from tests.programs import commands
from tests.programs.support import EXAMPLES, command

PACKETS = EXAMPLES / "packets.csv"
run = partial(commands.records, "cache")


def write_keys(path, keys):
    path.write_text("".join(f"{key}\n" for key in keys))
    return path


@pytest.fixture
def popular_among_scans(tmp_path):
    rng = np.random.default_rng(0)
    keys = np.where(rng.random(8000) < 0.5, rng.integers(14, size=8000), 1000 + np.arange(8000))
    return write_keys(tmp_path / "keys.txt", keys)


@pytest.mark.slow
def test_simulate_prints_a_line_for_each_policy_as_it_was_typed():
    names = ["LRU", *ALL, f"{EXAMPLES}/least_used.py:LeastUsed"]
    options = [f"--policy={name}" for name in names]
    result = command("flowhelm", "cache", "simulate", PACKETS, "--size", 8, *options, "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["policy"] for line in lines] == names
    assert {line["requests"] for line in lines} == {len(PACKETS.read_text().splitlines()) - 1}
    assert {line["policy"]: line["gap_closed"] for line in lines}.items() >= {"LRU": 0, "belady": 1}.items()


def test_simulate_warms_up_on_a_share_or_another_trace_and_plots(tmp_path):
    trace, first = write_keys(tmp_path / "a", [1, 2, 3, 1]), write_keys(tmp_path / "b", [2])

    def counts(*options):
        return [(line["requests"], line["misses"]) for line in run("simulate", trace, "--policy=lru", *options)]

    assert counts("--size=2", "--size=100%", "--size=1%") == [(4, 4), (4, 3), (4, 4)]
    assert counts(first, "--size=2") == [(4, 4), (1, 1)]
    assert counts("--size=3", "--warm-up=50%") == [(2, 1)]
    assert counts("--size=3", "--warm-up", first, "--plot", tmp_path / "plot.svg") == [(4, 2)]
    assert "miss ratio" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size=0"], "at least one entry"),
        (["--size=-3"], "number of entries"),
        (["--size=2MB"], "number of entries"),
        (["--size=10", "--ways=4"], "sets of 4"),
        (["--policy=mru"], "no cache policy 'mru'"),
        (["--policy=json:JSONDecoder"], "cannot make the cache policy"),
        (["--policy=builtins:list"], "no method `evict`"),
        (["--view=agent"], "needs times"),
        (["--warm-up=100%"], "below 100%"),
        ([f"--warm-up={PACKETS}"], "different kinds"),
        (["--key=7"], "no column '7'"),
    ],
)
def test_simulate_says_what_is_wrong(tmp_path, arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run("simulate", write_keys(tmp_path / "keys", range(20)), *arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [["--from-scratch", "--made-up=2", "--steps=90"], ["--policy=agent", "--steps=400"]]
)
def test_train_fits_a_trace_and_its_card_says_how(tmp_path, popular_among_scans, options):
    out = tmp_path / "mine.onnx"
    lines = run("train", popular_among_scans, "--size=16", "--out", out, *options)
    assert {line["policy"]: line for line in lines}[str(out)]["gap_closed"] > 0.5
    assert {line["requests"] for line in lines} == {2000}
    card = Model(out, MODEL_KIND, None).card
    assert all(option.replace("=", " ") in card.command for option in options)
    assert str(tmp_path) not in card.model_dump_json()


@pytest.mark.slow
def test_the_same_seed_trains_the_same_model_and_the_held_out_part_changes_nothing(tmp_path):
    rows, models = PACKETS.read_text().splitlines(), []
    for ending in rows[-50:], [re.sub("beat|web", "other", row) for row in rows[-50:]]:
        (tmp_path / "packets.csv").write_text("\n".join(rows[:-50] + ending))
        run("train", tmp_path / "packets.csv", "--size=6", "--view=agent", "--steps=9", "--out", tmp_path / "m.onnx")
        models.append((tmp_path / "m.onnx").read_bytes())
    assert models[0] == models[1]


@pytest.mark.slow
def test_several_seeds_are_chosen_among_without_the_part_that_is_reported(tmp_path, popular_among_scans):
    keys, said = popular_among_scans.read_text().split(), []
    for ending in keys[7000:], [1] * 1000:
        options = "--size=16", "--steps=9", "--seeds=2", "--jobs=1", "--out", tmp_path / "m.onnx", "--json"
        result = commands.run("cache", "train", write_keys(tmp_path / "keys", keys[:7000] + ending), *options)
        assert json.loads(result.stdout.splitlines()[0])["requests"] == 1000
        said.append(re.search("on tuning data.*", result.stderr)[0])
    assert said[0] == said[1]


def test_train_refuses_a_cache_that_never_fills(tmp_path):
    with pytest.raises(InputError, match="never fills"):
        run("train", PACKETS, "--size=1000", "--out", tmp_path / "m.onnx")
    assert not [*tmp_path.glob("*.onnx")]


@pytest.mark.slow
def test_explain_finds_a_feature_that_tells_the_popular_keys(tmp_path, popular_among_scans):
    plot = tmp_path / "heat.png"
    lines = run("explain", popular_among_scans, "--size=16", "--steps=200", "--features=1", "--plot", plot)
    (chosen,) = (line["feature"] for line in lines if line["step"])
    assert chosen in ("line preuse", "line hits since insertion", "line accesses by type", "line age since insertion")
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert sorted(line["feature"] for line in run("explain")) == sorted(FEATURES)


@pytest.mark.parametrize("method", ["evict", "miss"])
def test_a_policy_that_fails_gets_no_figures(tmp_path, method):
    (tmp_path / "mine.py").write_text(
        f"class Mine:\n  def __init__(self, _): pass\n  def evict(self, _): return 0\n  def {method}(self, _): 1 / 0"
    )
    with pytest.raises(InputError, match=r"Mine failed: ZeroDivisionError.*mine\.py, line 4"):
        run("simulate", write_keys(tmp_path / "keys.txt", range(9)), "--size=2", f"--policy={tmp_path}/mine.py:Mine")
