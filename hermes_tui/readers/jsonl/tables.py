"""Dictionaries that move to a temporary SQLite file when they grow, and can be saved for the next process."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgpack

from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import sqlite_uri

T = TypeVar("T")

_ROWS_AT_ONCE = 1000


def _encoder() -> Callable[[object], Any]:
    return msgpack.Packer(default=list, unicode_errors="surrogatepass").pack  # type: ignore[no-any-return]


def _decoded(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogatepass")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


class Table(Generic[T]):
    """A dictionary in the order of insertion. A value that is changed must be set again."""

    def __init__(self, name: str, make: Callable[[Any], T]) -> None:
        """`make` turns a stored value, in which tuples have become lists, back into its type."""
        self.name = name
        self.database: sqlite3.Connection | None = None
        self._make = make
        self._recent: dict[str, T] = {}

    def __setitem__(self, key: str, value: T) -> None:
        self._recent[key] = value

    def get(self, key: str) -> T | None:
        if key in self._recent or not self.database:
            return self._recent.get(key)
        sql = f"SELECT value FROM {self.name} WHERE key = ?"
        row = self.database.execute(sql, (key.encode(errors="surrogatepass"),)).fetchone()
        return self._make(_decoded(row[0])) if row else None

    def values(self, start: int = 0) -> Iterator[T]:
        """Go through the values, leaving out the first `start`."""
        if not self.database:
            return iter([*islice(self._recent.values(), start, None)])
        self.flush(self.database)
        return self._stored(self.database, start)

    def _stored(self, database: sqlite3.Connection, start: int) -> Iterator[T]:
        sql = f"SELECT value FROM {self.name} WHERE rowid > ? ORDER BY rowid LIMIT {_ROWS_AT_ONCE}"
        while rows := database.execute(sql, (start,)).fetchall():
            yield from (self._make(_decoded(value)) for (value,) in rows)
            start += len(rows)

    def flush(self, database: sqlite3.Connection) -> None:
        """Move what is in memory to the database."""
        sql = f"INSERT INTO {self.name} VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2"
        encoded = _encoder()
        rows = ((key.encode(errors="surrogatepass"), encoded(value)) for key, value in self._recent.items())
        database.execute(f"CREATE TABLE IF NOT EXISTS {self.name} (key UNIQUE, value)")
        database.executemany(sql, rows)  # The transaction stays open, which makes each later look-up cheaper.
        self.database, self._recent = database, {}


class TableFile(sqlite3.Connection):
    """The temporary file of some tables. Each process works on a copy of its own, so nothing has to be locked."""

    def __init__(self) -> None:
        super().__init__("", check_same_thread=False)
        self.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000; CREATE TABLE state (value)")

    def __del__(self) -> None:
        self.close()

    def save(self, stem: Path, state: object) -> None:
        """Store a copy with this state, under a name that ends in its checksum. Earlier copies go."""
        with self:
            self.execute("REPLACE INTO state (rowid, value) VALUES (1, ?)", (_encoder()(state),))
        with suppress_and_log(OSError, sqlite3.Error):
            remove_saved(stem)
            with closing(sqlite3.connect(path := make_private_file(stem.with_suffix(f".{os.getpid()}")))) as copy:
                copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                self.backup(copy)
            os.replace(path, stem.with_suffix(f".{_digest(path)}"))

    def load(self, stem: Path) -> Any:
        """Take in a sound saved copy, and give its state. None if there is none."""
        with suppress_and_log(OSError, sqlite3.Error):
            for path in stem.parent.glob(f"{stem.name}.*"):
                if path.suffix[1:] == _digest(path):
                    with closing(sqlite3.connect(f"{sqlite_uri(path)}?immutable=1", uri=True)) as copy:
                        copy.backup(self)
                    return _decoded(self.execute("SELECT value FROM state").fetchall()[0][0])
        return None


def remove_saved(stem: Path) -> None:
    with suppress_and_log(OSError):
        for path in stem.parent.glob(f"{stem.name}.*"):
            path.unlink()
