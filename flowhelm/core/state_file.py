"""Creates, checks and opens the SQLite file of stored state. Damaged state is refused, and left as it is."""

import json
import logging
import os
import shlex
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from flowhelm.core.errors import SetupError, excerpt
from flowhelm.core.wal import find_damage

log = logging.getLogger("store")

SCHEMA_VERSION = 1
IN_MEMORY = ":memory:"

# Marks a file that has every durable write itself. An unmarked one may have them only in its WAL.
_APPLICATION_ID = b"FlHm"
_SCHEMA = f"""
    CREATE TABLE records (kind TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, key));
    PRAGMA user_version = {SCHEMA_VERSION};
"""
_MARK = f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}"
_SECONDS_FOR_LOCK = 0.5
_HEADER_BYTES, _WRITE_VERSION, _MARK_AT = 100, 18, slice(68, 72)  # In SQLite's file header.
_WAL_MODE = 2


def open_state(path: Path | str) -> sqlite3.Connection:
    """A connection that holds the file exclusively. Where no file of the state exists, it begins empty."""
    if path == IN_MEMORY:
        return sqlite3.connect(path, check_same_thread=False).executescript(_SCHEMA).connection
    path = Path(path)
    try:
        if not (path.exists() or _read_wal(path)):
            _create(path)
        _check(path)
        db = sqlite3.connect(path, timeout=_SECONDS_FOR_LOCK, check_same_thread=False)
        db.executescript(f"""
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA journal_mode = WAL;
            PRAGMA wal_autocheckpoint = 0;
            PRAGMA wal_checkpoint(TRUNCATE);
            {_MARK};
            PRAGMA wal_checkpoint(TRUNCATE);
        """)
        Path(f"{path}-shm").unlink(missing_ok=True)  # The check made it, and an exclusive connection needs none.
    except (sqlite3.Error, OSError) as error:
        raise explain_failure("open", path, error) from None
    return db


def damaged(path: Path | str, cause: str, remedy: str = "Put back a copy, with no old WAL beside it") -> SetupError:
    return SetupError(f"cannot open {path}: {cause}. {remedy}, or move {path}* away to start with no stored state")


def explain_failure(action: str, path: Path | str, error: sqlite3.Error | OSError) -> SetupError:
    code = getattr(error, "sqlite_errorname", "")
    if code.startswith("SQLITE_BUSY"):
        return SetupError(f"another controller uses {path}: give this one its own --state-dir")
    if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
        return damaged(path, f"it is damaged ({error})")
    cause = getattr(error, "strerror", None) or error
    return SetupError(
        f"cannot {action} {path}: {cause}. See that its disk has room, and that this user may write there"
    )


def _create(path: Path) -> None:
    """The file appears whole, so that an empty one is always damage."""
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        with closing(sqlite3.connect(draft := Path(folder, path.name))) as db:
            db.executescript(f"BEGIN; {_SCHEMA} {_MARK}; COMMIT")
        with suppress(FileExistsError):  # Another controller came first, and its lock will say so.
            os.link(draft, path)
    log.info("%s is new: starting with no stored state", path)


def _check(path: Path) -> None:
    # SQLite would take either for a new database, and delete the WAL.
    if not path.exists():
        raise damaged(path, f"it is missing, though {path}-wal is there")
    if (size := path.stat().st_size) < _HEADER_BYTES:
        raise damaged(path, f"it has only {size} bytes")
    # Read-only, because closing any other connection would write the WAL into the file.
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", _SECONDS_FOR_LOCK, uri=True)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise damaged(path, f"it was written by a newer Flowhelm (schema {version})", "Run that version")
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'records'").fetchone():
            cause = f"it holds no records, and {path}-wal, which would have them, is missing or damaged"
            raise damaged(path, cause, "Put back a copy of both")
        _check_wal(path)
        if size % db.execute("PRAGMA page_size").fetchone()[0] and not _read_wal(path):
            raise damaged(path, "it is cut off")
        _check_records(path, db)


def _check_wal(path: Path) -> None:
    with path.open("rb") as file:
        header, wal = file.read(_HEADER_BYTES), _read_wal(path)
    is_marked, whole_bytes = header[_MARK_AT] == _APPLICATION_ID, find_damage(wal)
    if whole_bytes is None:
        if not (is_marked or wal) and header[_WRITE_VERSION] == _WAL_MODE:
            log.warning("%s-wal is missing or empty: if the file was copied without it, records may be lost", path)
    elif is_marked:
        log.warning("%s-wal is cut off or damaged: what it held of hosts, links and members is learned again", path)
    else:
        remedy = f"To go on with what is left, run `truncate -s {whole_bytes} {shlex.quote(f'{path}-wal')}`"
        raise damaged(path, f"{path}-wal is cut off or damaged", f"{remedy}. Otherwise put back a copy of both")


def _check_records(path: Path, db: sqlite3.Connection) -> None:
    (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise damaged(path, f"it is damaged ({verdict.splitlines()[-1]})")
    db.text_factory = bytes
    for kind, key, value in db.execute("SELECT kind, key, value FROM records"):
        try:
            json.loads(value.decode())
        except (ValueError, AttributeError):
            raise damaged_record(path, kind.decode(errors="replace"), key.decode(errors="replace")) from None


def damaged_record(path: Path | str, kind: str, key: str) -> SetupError:
    return damaged(path, f"the record {excerpt(key)!r} among its {excerpt(kind)} is damaged")


def _read_wal(path: Path) -> bytes:
    try:
        return Path(f"{path}-wal").read_bytes()
    except FileNotFoundError:
        return b""
