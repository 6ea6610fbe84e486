import sqlite3
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller_apps.fabric.fabric import Fabric
from controller_apps.slicing.slices import Slices
from flowhelm.core.errors import InputError, SetupError
from flowhelm.core.output import print_json
from flowhelm.core.store import Records, Store
from flowhelm.core.units import format_rate, format_time, parse_rate, parse_time
from switch_models import pipeline
from switch_models.queues import describe_queues, parse_queues


@pytest.mark.parametrize("text", ["20Mbit", "20 Mbit/s", "20mbps", "0.02Gbit", "20000kbit", "2e7bit", " 20Mb/s "])
def test_rates(text):
    assert parse_rate(text) == 20_000_000


@pytest.mark.parametrize("text", ["20", "20MB/s", "20MBps", "-1Mbit", "1,5Mbit", "Mbit", "nanbit", "5ms", ""])
def test_an_unclear_rate_is_refused(text):
    with pytest.raises(InputError, match="such as 20Mbit"):
        parse_rate(text)


@given(st.integers(1, 10**13), st.floats(1e-6, 1e7))
def test_what_is_printed_can_be_typed(rate, seconds):
    assert parse_rate(format_rate(rate)) == pytest.approx(rate, rel=1e-3)
    assert parse_time(format_time(seconds)) == pytest.approx(seconds, rel=1e-2)


@given(st.dictionaries(st.integers(1, 65000), st.integers(1, 10**8).map(lambda kbit: kbit * 1000), max_size=80))
def test_a_description_fits_and_never_claims_queues_that_are_not_there(rates):
    text = describe_queues(rates)
    assert len(text) < 256 and parse_queues(text).items() <= rates.items()
    assert len(parse_queues(text)) >= min(len(rates), 10)


def test_records_are_there_after_reopening(tmp_path):
    store = Store(tmp_path / "state.db")
    Records(store, "numbers", int).save({"a": 1, "b": 2**64 - 1})
    Records(store, "numbers", int).save({"a": None})
    store.close()
    assert Records(Store(tmp_path / "state.db"), "numbers", int).load() == [2**64 - 1]


def test_state_of_schema_1_opens_whole(tmp_path):
    """The dump stands for what users have stored. Never change it: add one for each new schema."""
    old = sqlite3.connect(tmp_path / "state.db")
    old.executescript(Path(__file__).with_name("state-schema-1.sql").read_text())
    old.close()
    fabric = Fabric(Store(tmp_path / "state.db"))
    slices = Slices(fabric, clock=lambda: 1000)
    fabric.catch_up()
    assert (len(fabric.network.live_links()), fabric.hosts.name("00:00:00:00:00:02")) == (2, "h2")
    video = slices.get("video")
    assert (video.terms.bandwidth, video.terms.snssai.model_dump(), video.terms.port, video.reason) == (
        4_000_000,
        {"sst": 1, "sd": "00abcd"},
        80,
        "",
    )
    assert video.embedding.nodes["upf"] == 2 and len(fabric.reconciler.switches_of(video.owner)) == 3


def test_no_two_apps_share_a_meter():
    slices = range(pipeline.MeterBlock.SLICES, pipeline.MeterBlock.SLICES.id(2 * pipeline.MAX_LABEL + 3) + 1)
    taken = [*slices, *pipeline.MULTICAST_METER_IDS, *pipeline.RATE_METER_IDS]
    assert len(set(taken)) == len(taken) and set(taken) <= set(pipeline.METER_IDS)


def test_state_that_is_in_use_newer_or_damaged_is_refused_and_kept(tmp_path):
    path = tmp_path / "state.db"
    store = Store(path)
    with pytest.raises(SetupError, match="another controller uses"):
        Store(path)
    store.close()
    newer = sqlite3.connect(path)
    newer.execute("PRAGMA user_version = 99")
    newer.close()
    with pytest.raises(SetupError, match="newer Flowhelm"):
        Store(path)
    (tmp_path / "other.db").write_text("not a database, but somebody's notes")
    with pytest.raises(SetupError, match="cannot open"):
        Store(tmp_path / "other.db")
    assert (tmp_path / "other.db").read_text().endswith("notes")


def test_what_a_full_disk_kept_out_of_the_store_goes_in_when_there_is_room(caplog):
    store = Store(":memory:")
    records = Records(store, "things", str)
    records.save({"old": "x"})
    store._db.execute("PRAGMA max_page_count = 1")  # It takes the size that the file has now.
    records.save_soon({"big": "y" * 100_000})
    records.save_soon({"old": None})
    store.retry()
    with pytest.raises(SetupError, match="full"):
        records.save({"promised": "z"}, durable=True)
    assert Records(store, "things", str).load() == ["x"] and caplog.text.count("full") == 1
    store._db.execute("PRAGMA max_page_count = 1000")
    store.retry()
    assert Records(store, "things", str).load() == records.load() == ["y" * 100_000]


def test_json_lines_take_numpy_values_and_have_null_for_what_json_lacks(capsys):
    print_json(
        {"a": np.True_, "b": [np.int32(3), np.float32(0.5)], "c": np.arange(2)}, [np.nan, np.float32("-inf"), "NaN"]
    )
    assert capsys.readouterr().out == '{"a": true, "b": [3, 0.5], "c": [0, 1]}\n[null, null, "NaN"]\n'
