"""Read-only connections to a state.db.

The file is touched only through SQLite and `stat`: closing any other handle on it would drop this process's locks.
"""

import os
import sqlite3
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.errors import UserError
from hermes_tui.store.cells import lenient_text
from hermes_tui.text.i18n import _

Cells = tuple[Any, ...]
_NO_SHARED_MEMORY = (sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)
_PATIENCE_MS = 5000
_IMPATIENT_MS = 15
# A commit becomes visible some time after its bytes are written, and some file systems keep times to 2 s.
_SETTLING_SECONDS = 2.0
_WALK_STEP = 4096
_MOST_LOST_ROWS = 2000


class StoreError(UserError):
    """The database cannot be read or written."""


class Busy(StoreError):
    """Another process holds a lock."""


class Damaged(StoreError):
    """SQLite found a corrupt page."""


class Stamp(NamedTuple):
    """What `stat` says of the database and its WAL."""

    inode: int
    size: int
    modified: int
    wal_size: int
    wal_modified: int

    @property
    def settled(self) -> bool:
        """Whether an equal stamp later on proves that nothing has changed since now."""
        return abs(time.time() - max(self.modified, self.wal_modified) / 1e9) > _SETTLING_SECONDS


def primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def explain(error: sqlite3.Error, path: Path) -> StoreError:
    code = primary_code(error)
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) or "vtable constructor failed" in str(error):
        return Busy(_("{path} is locked by another program.").format(path=path))
    if code == sqlite3.SQLITE_NOTADB:
        return StoreError(_("{path} is not an SQLite database.").format(path=path))
    if code == sqlite3.SQLITE_CORRUPT:
        return Damaged(_("{path} is damaged. Run “hermes doctor”.").format(path=path))
    if code == sqlite3.SQLITE_FULL or getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_SHMSIZE:
        return StoreError(_("The disk that holds {path} is full.").format(path=path))
    if code == sqlite3.SQLITE_READONLY:
        return StoreError(_("{path} or its folder is read-only.").format(path=path))
    return StoreError(_("Cannot use {path}: {reason}.").format(path=path, reason=error))


def _fetch(connection: sqlite3.Connection, sql: str, parameters: Sequence[object]) -> list[Cells]:
    try:
        return connection.execute(sql, parameters).fetchall()
    except sqlite3.OperationalError as error:
        if primary_code(error) == sqlite3.SQLITE_IOERR:  # Seen in passing while Hermes repairs the file.
            time.sleep(0.05)
        elif "decode" not in str(error):
            raise
    except UnicodeDecodeError:
        pass
    connection.text_factory = lenient_text
    try:
        return connection.execute(sql, parameters).fetchall()
    finally:
        connection.text_factory = str


class Database:
    """A small pool of connections, usable from any thread. No transaction outlives one statement."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._real_path = os.path.realpath(path)
        self.damaged = False
        self.schema_damaged = False
        self._idle: list[sqlite3.Connection] = []
        self._walked: dict[str, tuple[Stamp, list[int]]] = {}
        self._generation = 0
        self._last_used = 0.0
        self._snapshot = False
        self._thread = threading.local()
        self._seen = self.stamp()

    def stamp(self) -> Stamp:
        try:
            main = os.stat(self._real_path)
        except FileNotFoundError as error:
            raise StoreError(_("{path} does not exist.").format(path=self.path)) from error
        except OSError as error:
            message = _("Cannot read {path}: {reason}.")
            raise StoreError(message.format(path=self.path, reason=error.strerror)) from error
        if not stat.S_ISREG(main.st_mode):
            raise StoreError(_("{path} is not an SQLite database.").format(path=self.path))
        try:
            wal = os.stat(self._real_path + "-wal")
            wal_size, wal_modified = wal.st_size, wal.st_mtime_ns if wal.st_size else 0
        except OSError:
            wal_size = wal_modified = 0
        return Stamp(main.st_ino, main.st_size, main.st_mtime_ns, wal_size, wal_modified)

    def refresh(self) -> Stamp:
        """Drop connections that might still see a file which has since been replaced."""
        now = self.stamp()
        if now[:3] != self._seen[:3] or (self._snapshot and now != self._seen):
            self.damaged = False
            self.close()
        self._seen = now
        return now

    def uri(self, options: str) -> str:
        return f"{Path(self._real_path).as_uri()}?{options}"

    def _open(self, options: str, *pragmas: str) -> sqlite3.Connection:
        connection = sqlite3.connect(self.uri(options), uri=True, isolation_level=None, check_same_thread=False)
        try:
            connection.execute(f"PRAGMA busy_timeout = {self._patience()}")
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
            try:
                connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if isinstance(error, sqlite3.Error) and primary_code(error) != sqlite3.SQLITE_CORRUPT:
                    raise
                # On a read-only connection this only makes SQLite skip the entries that it cannot parse.
                connection.execute("PRAGMA writable_schema = ON")
                connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
                self.schema_damaged = True
            # Several connections are open at once, and the system caches the file anyway. This reads the schema.
            connection.execute("PRAGMA cache_size = -512")
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect(self) -> sqlite3.Connection:
        stamp = self.stamp()
        try:
            return self._open("mode=ro")
        except sqlite3.OperationalError as error:
            no_room = getattr(error, "sqlite_errorcode", 0) in _NO_SHARED_MEMORY
            if not no_room and primary_code(error) not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
                raise
            if not os.access(self._real_path, os.R_OK):
                raise StoreError(_("There is no permission to read {path}.").format(path=self.path)) from error
        # A WAL database where SQLite cannot make its shared memory file: the folder is read-only, or the disk is full.
        self._snapshot = True
        if not stamp.wal_size:
            return self._open("immutable=1")
        # `immutable` would ignore the WAL; an exclusive connection keeps the WAL's index in its own memory.
        return self._open(f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none", "locking_mode = EXCLUSIVE")

    def _patience(self) -> int:
        return getattr(self._thread, "patience", _PATIENCE_MS)

    @contextmanager
    def impatiently(self) -> Iterator[None]:
        """Raise `Busy` at once in this thread instead of waiting for a lock: for reads that draw a frame."""
        self._thread.patience = _IMPATIENT_MS
        try:
            yield
        finally:
            self._thread.patience = _PATIENCE_MS

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        generation = self._generation
        try:
            try:
                connection = self._idle.pop()
                connection.execute(f"PRAGMA busy_timeout = {self._patience()}")
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                self._last_used = time.monotonic()
                if generation == self._generation:
                    self._idle.append(connection)
                else:
                    connection.close()
        except sqlite3.Error as error:
            self.damaged = self.damaged or primary_code(error) == sqlite3.SQLITE_CORRUPT
            raise explain(error, self.path) from error

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Cells]:
        with self.connection() as connection:
            return _fetch(connection, sql, parameters)

    def query_by_rowid(
        self, select: str, rowids: Sequence[int], condition: str = "1", values: Sequence[object] = ()
    ) -> list[Cells]:
        """Rows by number. A damaged page costs only the rows on it."""
        try:
            numbers = ",".join(map(str, rowids))
            return self.query(f"{select} NOT INDEXED WHERE rowid IN ({numbers}) AND ({condition})", values)
        except Damaged:
            if len(rowids) <= 1:
                return []
        halves = rowids[: len(rowids) // 2], rowids[len(rowids) // 2 :]
        return [row for half in halves for row in self.query_by_rowid(select, half, condition, values)]

    def salvage(self, columns: str, table: str, condition: str, values: Sequence[object] = ()) -> list[Cells]:
        """The rows that meet a condition, as far as they can be reached around damaged pages."""
        select = f"SELECT {columns} FROM {table}"
        with suppress(Damaged):
            return self.query(f"{select} WHERE {condition}", values)
        with suppress(Damaged):  # If the table is damaged, an index may still say which rows to try.
            rowids = self.query(f"SELECT rowid FROM {table} WHERE {condition}", values)
            return self.query_by_rowid(select, [rowid for (rowid,) in rowids])
        with suppress(Damaged):  # Or it is the other way round.
            return self.query(f"{select} NOT INDEXED WHERE {condition}", values)
        stamp = self.stamp()
        if table not in self._walked or self._walked[table][0] != stamp:
            self._walked[table] = stamp, self._reachable_rowids(table)
        reachable = self._walked[table][1]
        batches = (reachable[start : start + _WALK_STEP] for start in range(0, len(reachable), _WALK_STEP))
        return [row for batch in batches for row in self.query_by_rowid(select, batch, condition, values)]

    def _reachable_rowids(self, table: str) -> list[int]:
        """Walk a table in order. Past a damaged page, try the following numbers one by one."""
        found: list[int] = []
        after, step, misses = 0, _WALK_STEP, 0
        while misses < _MOST_LOST_ROWS:
            try:
                rows = self.query(f"SELECT rowid FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?", (after, step))
            except Damaged:
                after, step, misses = (after + 1, 1, misses + 1) if step == 1 else (after, step // 2, misses)
                continue
            if not rows:
                break
            found += (rowid for (rowid,) in rows)
            after, step, misses = found[-1], min(step * 2, _WALK_STEP), 0
        return found

    def close_if_idle(self, seconds: float) -> None:
        """Hermes' prune and optimize refuse to run while another process has the file open."""
        if self._idle and time.monotonic() - self._last_used > seconds:
            self.close()

    def close(self) -> None:
        self._generation += 1
        idle, self._idle = self._idle, []
        while idle:
            idle.pop().close()
