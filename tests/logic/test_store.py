import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from flowhelm.core import store as store_module
from flowhelm.core.errors import SetupError
from flowhelm.core.store import Records, Store

VALUES = [f"{number:03} " * 100 for number in range(40)]
FRAME = 24 + 4096


def copy_state(source, folder, pattern="state.db*"):
    """What `kill -9` would leave of a store that is still open."""
    folder.mkdir()
    for file in source.parent.glob(pattern):
        shutil.copy(file, folder)
    return folder / "state.db"


def wal_of(path):
    return Path(f"{path}-wal")


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def overwrite(path, at, content):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(content)


def stored(path):
    with closing(Store(path)) as store:
        return Records(store, "things", str).load()


def refusal(path):
    """The error names the file and the way out, and leaves the evidence as it was."""
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(SetupError, match=re.escape(f"move {path}* away")) as caught:
        stored(path)
    assert {file: file.read_bytes() for file in before} == before
    return str(caught.value)


@pytest.fixture
def running(tmp_path):
    with closing(Store(tmp_path / "state.db")) as store:
        records = Records(store, "things", str)
        for value in VALUES:
            records.save({value[:3]: value}, durable=True)
        yield store


@pytest.fixture
def legacy(tmp_path):
    """As a controller that never checkpointed left it: one empty page, and all records in the WAL."""
    with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as db:
        db.executescript("""
            PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
            CREATE TABLE records (kind TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, key));
            PRAGMA user_version = 1;
        """)
        for value in VALUES:
            db.execute("REPLACE INTO records VALUES ('things', ?, ?)", [value[:3], f'"{value}"'])
        path = copy_state(tmp_path / "state.db", tmp_path / "legacy")
    assert path.stat().st_size == 4096
    return path


def test_the_file_alone_has_every_durable_write_of_a_running_store(running, tmp_path):
    assert stored(copy_state(running.path, tmp_path / "copy", "state.db")) == VALUES


def test_other_writes_survive_a_kill_at_once_and_reach_the_file_in_time(running, tmp_path, monkeypatch):
    Records(running, "things", str).save_soon({"host": "h1"})
    assert stored(copy_state(running.path, tmp_path / "killed")) == [*VALUES, "h1"]
    monkeypatch.setattr(store_module, "CHECKPOINT_SECONDS", 0)
    running.retry()
    assert stored(copy_state(running.path, tmp_path / "copy", "state.db")) == [*VALUES, "h1"]


@pytest.mark.parametrize("size", [10, 32 + FRAME, -1])
def test_a_cut_wal_costs_no_durable_write_and_is_reported(running, tmp_path, caplog, size):
    Records(running, "things", str).save_soon({"host": "h1"})
    cut(wal_of(path := copy_state(running.path, tmp_path / "killed")), size)
    assert stored(path) == VALUES and f"{path}-wal is cut off" in caplog.text


@pytest.mark.parametrize(
    "damage",
    [
        *(lambda path, size=size: cut(path, size) for size in (0, 1, 100, 4096, 3 * 4096, -4096, -1)),
        lambda path: overwrite(path, 2 * 4096, bytes(4096)),
        lambda path: overwrite(path, 4 * 4096 + 3, b"\0\1"),  # A page's count of records.
        lambda path: overwrite(path, path.read_bytes().index(b"020 020"), bytes(8)),
        lambda path: overwrite(path, path.read_bytes().index(b"020 020"), b"\xff"),
    ],
)
def test_a_damaged_file_is_refused(running, tmp_path, damage):
    damage(path := copy_state(running.path, tmp_path / "copy", "state.db"))
    refusal(path)


def test_state_that_is_all_in_its_wal_opens_whole_and_moves_to_the_file(legacy, tmp_path, caplog):
    with closing(Store(legacy)):
        assert stored(copy_state(legacy, tmp_path / "copy", "state.db")) == VALUES
    assert not caplog.text


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: wal_of(path).unlink(),
        *(lambda path, size=size: cut(wal_of(path), size) for size in (0, 10, 32, 50_000, -1, -FRAME)),
        lambda path: overwrite(wal_of(path), 20 * FRAME + 1000, b"rot"),
        lambda path: overwrite(wal_of(path), 20 * FRAME, bytes(FRAME)),
        lambda path: overwrite(wal_of(path), 16, b"rot"),
        lambda path: cut(path, 0),
        lambda path: path.unlink(),
    ],
)
def test_state_that_is_all_in_its_wal_is_refused_unless_both_files_are_whole(legacy, damage):
    damage(legacy)
    refusal(legacy)


def test_the_way_out_of_a_cut_wal_keeps_what_is_left(legacy):
    cut(wal_of(legacy), -1)
    cut(wal_of(legacy), int(re.search(r"truncate -s (\d+)", refusal(legacy))[1]))
    assert stored(legacy) == VALUES[:-1]


def test_a_wal_that_was_begun_again_over_old_frames_is_whole(legacy, tmp_path):
    with closing(sqlite3.connect(legacy, isolation_level=None)) as db:
        db.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA wal_checkpoint; DELETE FROM records WHERE key = '000'"
        )
        assert stored(copy_state(legacy, tmp_path / "copy")) == VALUES[1:]


def test_a_file_that_may_have_had_a_wal_opens_with_a_warning(legacy, caplog):
    with closing(sqlite3.connect(legacy)) as db:
        db.execute("PRAGMA wal_checkpoint")
    assert stored(legacy) == VALUES and f"{legacy}-wal" in caplog.text


def test_deleting_all_files_starts_afresh(legacy):
    for file in legacy.parent.glob("state.db*"):
        file.unlink()
    assert stored(legacy) == stored(legacy) == []


def test_a_record_of_the_wrong_form_is_named(running):
    with pytest.raises(SetupError, match=rf"'000' among its things.*move {running.path}\* away"):
        Records(running, "things", int).load()
