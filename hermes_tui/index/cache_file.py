"""An SQLite file that may be thrown away, shared between threads and between instances of the app."""

import json
import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hermes_tui.readers.connections import primary_code, sqlite_uri
from hermes_tui.readers.hermes.migrations import use_wal
from hermes_tui.system.folders import cache_folder, kept_file, make_private_file, name_for
from hermes_tui.system.log import tolerating

AMONG = "IN (SELECT value FROM json_each(?))"
"""Takes a JSON list as its one parameter, so that no limit on the number of parameters applies."""
_SOURCE_FILE = "source.txt"
_WAIT_SECONDS = 60
_CACHED_STATEMENTS = 512
"""Each shard has statements of its own."""
_PRAGMAS = ("synchronous = NORMAL", "secure_delete = ON", "read_uncommitted = ON", "temp_store = MEMORY")
_ENVIRONMENT_FAULTS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_BUSY,
)


class CacheFailure(Exception):
    """A cache file let us down. If it is `damaged`, starting afresh will help; otherwise the disk is at fault."""

    def __init__(self, file: "CacheFile", cause: Exception) -> None:
        super().__init__(str(cause))
        self.file = file
        self.damaged = isinstance(cause, sqlite3.Error) and primary_code(cause) not in _ENVIRONMENT_FAULTS


class CacheReplaced(CacheFailure):
    """Another process has deleted the file or started it afresh."""


def folder_for(database: Path) -> Path:
    return cache_folder() / "index" / name_for(database)


def label_folder(database: Path) -> None:
    """Say whose cache this is, so that it can be removed when the database is gone."""
    label = folder_for(database) / _SOURCE_FILE
    if not os.path.exists(label):
        make_private_file(label).write_bytes(os.fsencode(os.path.realpath(database)))


def remove_folder(folder: Path) -> None:
    """Raises OSError if anything stays, as an open file does on Windows. The label goes last, for the next attempt."""
    for path in sorted(folder.iterdir(), key=lambda path: path.name == _SOURCE_FILE) if folder.is_dir() else ():
        with tolerating(FileNotFoundError):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    with tolerating(OSError):  # A running app may have begun a new index already.
        folder.rmdir()


def remove_orphans() -> None:
    """The index holds a database's words, so it must not outlive the database and its kept copy."""
    with tolerating(OSError):
        for folder in (cache_folder() / "index").iterdir():
            with tolerating(OSError):
                source = (folder / _SOURCE_FILE).read_bytes()
                if source and not os.path.exists(source) and not kept_file(Path(os.fsdecode(source))).exists():
                    remove_folder(folder)


class CacheFile:
    """With no path it lives in memory, for when the cache folder cannot be written."""

    def __init__(self, path: Path | None, version: int, tables: Sequence[str]) -> None:
        self.path = path
        self._version = version
        self._tables = ("CREATE TABLE meta (state BLOB, checksum INT)", *tables)
        self._idle: list[tuple[int, sqlite3.Connection]] = []

    def inode(self) -> int:
        try:
            return os.stat(self.path).st_ino if self.path else 0
        except OSError:
            return -1

    def _connect(self) -> sqlite3.Connection:
        target = sqlite_uri(make_private_file(self.path)) if self.path else f"file:{id(self)}?mode=memory&cache=shared"
        connection = sqlite3.connect(
            target,
            timeout=_WAIT_SECONDS,
            uri=True,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=_CACHED_STATEMENTS,
        )
        try:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            if self._version_of(connection) == 0:
                connection.execute("PRAGMA page_size = 16384")  # A common word is looked up an eighth sooner.
                use_wal(connection)
                connection.execute("BEGIN IMMEDIATE")
                if self._version_of(connection) == 0:
                    for statement in (*self._tables, f"PRAGMA user_version = {self._version}"):
                        connection.execute(statement)
                connection.execute("COMMIT")
            if self._version_of(connection) != self._version:
                raise sqlite3.DatabaseError("written by another version")
        except BaseException:
            connection.close()
            raise
        return connection

    @staticmethod
    def _version_of(connection: sqlite3.Connection) -> int:
        return int(connection.execute("PRAGMA user_version").fetchall()[0][0])

    def _take(self) -> tuple[int, sqlite3.Connection]:
        with tolerating(IndexError):
            inode, connection = self._idle.pop()
            if inode == self.inode():
                return inode, connection
            connection.close()
            self.close()
            raise CacheReplaced(self, FileNotFoundError(self.path))
        connection = self._connect()
        return self.inode(), connection

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            inode, connection = self._take()
            try:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                connection.commit()
            finally:
                connection.rollback()
                self._idle.append((inode, connection))
        except (sqlite3.Error, OSError) as error:
            raise CacheFailure(self, error) from error

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Around code that takes stored values apart: SQLite does not notice damage inside a value."""
        try:
            yield
        except (ValueError, TypeError, LookupError) as error:
            raise CacheFailure(self, sqlite3.DatabaseError("unreadable value")) from error

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self.transaction() as connection:
            return connection.execute(sql, parameters).fetchall()

    def scrub(self, *, rewrite: bool = False) -> None:
        """Overwrite deleted text in the file itself and empty the WAL, which still holds it.

        With `rewrite`, the scraps that rows left when they moved between pages go too.
        """
        with self.transaction() as connection:
            connection.commit()
            if rewrite:
                connection.execute("VACUUM")
            connection.execute("PRAGMA busy_timeout = 2000")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            connection.execute(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1000}")

    def discard(self) -> None:
        self.close()
        for suffix in ("-wal", "-shm", "") if self.path else ():
            with tolerating(OSError):
                os.remove(f"{self.path}{suffix}")

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for _inode, connection in idle:
            connection.close()


def read_meta(connection: sqlite3.Connection) -> dict[str, Any]:
    """The file's own state. All else is trusted on its word, so it carries a checksum."""
    for encoded, checksum in connection.execute("SELECT CAST(state AS BLOB), checksum FROM meta").fetchall():
        if zlib.crc32(encoded or b"") != checksum:
            raise sqlite3.DatabaseError("unreadable meta table")
        return dict(json.loads(encoded))
    return {}


def write_meta(connection: sqlite3.Connection, **values: object) -> None:
    encoded = json.dumps(read_meta(connection) | values).encode()
    connection.execute("REPLACE INTO meta (rowid, state, checksum) VALUES (1, ?, ?)", (encoded, zlib.crc32(encoded)))
