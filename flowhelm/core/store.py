"""Stored state: typed records in one SQLite file."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from flowhelm.core.errors import SetupError
from flowhelm.core.state_file import damaged_record, explain_failure, open_state

log = logging.getLogger("store")

CHECKPOINT_SECONDS = 5.0
T = TypeVar("T")


class Store:
    """Holds its file exclusively, so two controllers never share one state.

    A write goes to SQLite's write-ahead log (WAL), and a checkpoint moves it to the file itself: a durable write at
    once, and others within `CHECKPOINT_SECONDS`. So the file alone is whole, whatever becomes of the WAL.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = path
        self._db = open_state(path)
        self._lock = threading.RLock()  # The last checkpoint comes from the thread that stops the controller.
        self._backlog: dict[tuple[str, str], str | None] = {}
        self._in_wal_since: float | None = None

    def read(self, kind: str) -> dict[str, str]:
        try:
            return dict(self._db.execute("SELECT key, value FROM records WHERE kind = ? ORDER BY rowid", [kind]))
        except sqlite3.Error as error:
            raise explain_failure("read", self.path, error) from None

    def write(self, kind: str, values: Mapping[str, str | None], durable: bool) -> None:
        """All or nothing. None deletes. Any write survives `kill -9`, and a durable one a power cut."""
        changes = self._backlog | {(kind, key): value for key, value in values.items()}
        with self._lock:
            try:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                with self._db:
                    for place, value in changes.items():
                        if value is None:
                            self._db.execute("DELETE FROM records WHERE kind = ? AND key = ?", place)
                        else:
                            self._db.execute("REPLACE INTO records VALUES (?, ?, ?)", [*place, value])
            except sqlite3.Error as error:
                raise explain_failure("write to", self.path, error) from None
            self._backlog.clear()
            self._in_wal_since = self._in_wal_since or time.monotonic()
            if durable:
                self.checkpoint()

    def checkpoint(self) -> None:
        """Moves all writes to the file itself. If that fails they stay safe in the WAL, and it is tried again."""
        with self._lock:
            try:
                # An emptied WAL cannot be replayed in part over the newer file.
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                self._in_wal_since = None
            except sqlite3.Error as error:
                log.error("%s. Until then it needs %s-wal", explain_failure("write to", self.path, error), self.path)
                self._in_wal_since = time.monotonic()

    def write_soon(self, kind: str, values: Mapping[str, str | None]) -> None:
        """For what goes ahead whether it is stored or not. What cannot be written now goes with a later write."""
        was_behind = bool(self._backlog)
        self._backlog |= {(kind, key): value for key, value in values.items()}
        if not was_behind:
            try:
                self.write(kind, {}, durable=False)
            except SetupError as error:
                log.error("%s; trying again", error)

    def retry(self) -> None:
        """Does the writes and the checkpoint that are still due. Call it often."""
        if self._backlog:
            with suppress(SetupError):
                self.write("", {}, durable=False)
        if (since := self._in_wal_since) and time.monotonic() - since >= CHECKPOINT_SECONDS:
            self.checkpoint()

    def close(self) -> None:
        self._db.close()


class Records(Generic[T]):
    """The records of one kind. Saving a value that is already stored costs no write."""

    def __init__(self, store: Store, kind: str, value_type: type[T]) -> None:
        self._store = store
        self._kind = kind
        self._adapter = TypeAdapter(value_type)
        self._stored = store.read(kind)

    def load(self) -> list[T]:
        values = []
        for key, text in self._stored.items():
            try:
                values.append(self._adapter.validate_json(text))
            except ValidationError:
                raise damaged_record(self._store.path, self._kind, key) from None
        return values

    def save(self, values: Mapping[str, T | None], durable: bool = False) -> None:
        """None deletes. If this raises, nothing has changed."""
        self._save(values, partial(self._store.write, durable=durable))

    def save_soon(self, values: Mapping[str, T | None]) -> None:
        self._save(values, self._store.write_soon)

    def _save(self, values: Mapping[str, T | None], write: Callable[[str, Mapping[str, str | None]], None]) -> None:
        texts = {key: None if v is None else self._adapter.dump_json(v).decode() for key, v in values.items()}
        changes = {key: text for key, text in texts.items() if text != self._stored.get(key)}
        if changes:
            write(self._kind, changes)
        for key, text in changes.items():
            if text is None:
                del self._stored[key]
            else:
                self._stored[key] = text
