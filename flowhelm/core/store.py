"""Stored state: typed records in one SQLite file."""

import logging
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from flowhelm.core.errors import SetupError

log = logging.getLogger("store")

SCHEMA_VERSION = 1
T = TypeVar("T")


class Store:
    """Holds its file exclusively, so two controllers never share one state."""

    def __init__(self, path: Path | str) -> None:
        self.path = path
        self._backlog: dict[tuple[str, str], str | None] = {}
        try:
            self._db = sqlite3.connect(path, timeout=0.5, check_same_thread=False)
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise SetupError(f"{path} was written by a newer Flowhelm (schema {version})")
            self._db.executescript(f"""
                PRAGMA journal_mode = WAL;
                CREATE TABLE IF NOT EXISTS records (
                    kind TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, key));
                PRAGMA user_version = {SCHEMA_VERSION};
            """)
        except sqlite3.Error as error:
            if error.sqlite_errorname == "SQLITE_BUSY":
                raise SetupError(f"another controller uses {path}: give this one its own --state-dir") from None
            raise SetupError(f"cannot open {path}: {error}") from None

    def read(self, kind: str) -> dict[str, str]:
        return dict(self._db.execute("SELECT key, value FROM records WHERE kind = ? ORDER BY rowid", [kind]))

    def write(self, kind: str, values: Mapping[str, str | None], durable: bool) -> None:
        """All or nothing. None deletes. Any write survives `kill -9`, and a durable one a power cut."""
        try:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._db:
                for place, value in (self._backlog | {(kind, key): value for key, value in values.items()}).items():
                    if value is None:
                        self._db.execute("DELETE FROM records WHERE kind = ? AND key = ?", place)
                    else:
                        self._db.execute("REPLACE INTO records VALUES (?, ?, ?)", [*place, value])
        except sqlite3.Error as error:
            raise SetupError(f"cannot write to {self.path}: {error}") from None
        self._backlog.clear()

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
        if self._backlog:
            with suppress(SetupError):
                self.write("", {}, durable=False)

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
        try:
            return [self._adapter.validate_json(text) for text in self._stored.values()]
        except ValidationError:
            raise SetupError(f"{self._store.path} holds a damaged record among its {self._kind}") from None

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
