"""SQLite plumbing: errors in plain words, locks and waiting for them, migrations and a pool of connections."""

import errno
import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Any, TypeVar

from hermes_tui.errors import Busy, Damaged, StoreError, UserError
from hermes_tui.system.folders import cannot_write, make_private_file
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _

T = TypeVar("T")
_LEAVING_SECONDS = 2.0
_leaving_at = inf


@contextmanager
def leaving() -> Iterator[None]:
    """Give the waits of all threads, also those under way, two seconds between them."""
    global _leaving_at
    _leaving_at = time.monotonic() + _LEAVING_SECONDS
    try:
        yield
    finally:
        _leaving_at = inf


def time_left(timeout: float) -> float:
    """Shorten a timeout to what is left if the program is leaving. A wait cannot be cut short once it has begun."""
    return max(0.0, min(timeout, _leaving_at - time.monotonic()))


def retrying(
    attempt: Callable[[], T],
    is_locked: Callable[[Exception], bool],
    timeout: float,
    on_wait: Callable[[], None] = lambda: None,
) -> T:
    """Repeat `attempt` while it fails on a lock. After the first second, `on_wait` is called before each pause."""
    start = time.monotonic()
    while True:
        try:
            return attempt()
        except Exception as error:
            waited = time.monotonic() - start
            if not is_locked(error) or not time_left(timeout - waited):
                raise
        if waited > 1:
            on_wait()
        time.sleep(random.uniform(0.02, 0.15))


AMONG = "IN (SELECT value FROM json_each(?))"
"""Takes a JSON list as its one parameter, so that no limit on the number of parameters applies."""
_WAIT_SECONDS = 60
_SMALLEST_WITH_TABLES = 16_384
_CACHED_STATEMENTS = 512  # Each shard of the text index has statements of its own.
_NOT_DAMAGE = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR),
    *(sqlite3.SQLITE_PERM, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_TOOBIG),
)


def primary_code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_busy(error: BaseException | None) -> bool:
    return primary_code(error) == sqlite3.SQLITE_BUSY


def sqlite_uri(path: str | Path) -> str:
    """Spell a path as a URI. `Path.as_uri` would make a host of a share's first part, which SQLite refuses."""
    return "file:" + "".join(f"%{byte:02x}" for byte in os.fsencode(path))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def explain(error: sqlite3.Error, path: Path) -> StoreError:
    """Turn SQLite's error into one for the user."""
    code, exact = primary_code(error), getattr(error, "sqlite_errorcode", 0)
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) or (
        code == sqlite3.SQLITE_ERROR and "vtable constructor failed" in str(error)
    ):
        return Busy(_("{path} is locked by another program.").format(path=path))
    if code == sqlite3.SQLITE_NOTADB:
        return StoreError(_("{path} is not an SQLite database.").format(path=path))
    if code == sqlite3.SQLITE_CORRUPT:
        return Damaged(_("{path} is damaged. Run “hermes doctor”.").format(path=path))
    if code == sqlite3.SQLITE_FULL or exact == sqlite3.SQLITE_IOERR_SHMSIZE:
        return StoreError(_("The disk that holds {path} is full.").format(path=path))
    if exact == sqlite3.SQLITE_READONLY_ROLLBACK:
        message = _("A crash left {journal}. Start Hermes once, which undoes the unfinished write. Do not delete it.")
        return StoreError(message.format(journal=f"{os.path.realpath(path)}-journal"))
    if code == sqlite3.SQLITE_READONLY:
        return StoreError(_("{path} or its folder is read-only.").format(path=path))
    return StoreError(_("Cannot use {path}: {reason}.").format(path=path, reason=error))


class ProcessLock:
    """A lock between processes that dies with its holder: an exclusive transaction on an empty SQLite file.

    That is an OS file lock on every platform, it also excludes our other threads, and it costs no import.
    """

    def __init__(self, path: Path | None) -> None:
        """With no path it guards something that no other process can reach, and is always free."""
        self._path = path
        self._holding: sqlite3.Connection | None = None

    def acquire(self, wait: float = 0) -> bool:
        if self._path is None:
            return True
        if make_private_file(self._path).stat().st_size:
            os.truncate(self._path, 0)  # Anything in it is damage.
        connection = sqlite3.connect(self._path, timeout=wait, isolation_level=None, check_same_thread=False)
        try:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            connection.close()
            if is_busy(error):
                return False
            raise
        self._holding = connection
        return True

    def release(self) -> None:
        if self._holding is not None:
            self._holding.close()
            self._holding = None


def use_wal(connection: sqlite3.Connection) -> None:
    """Switch to WAL. That ignores the busy timeout, so processes that start together must try again."""
    for attempts_left in reversed(range(200)):
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        except sqlite3.OperationalError as error:
            if not attempts_left or not is_busy(error):
                raise
            time.sleep(0.02)
        else:
            return


def _version(connection: sqlite3.Connection, table: str) -> int:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchall():
        return 0
    return int(connection.execute(f"SELECT coalesce(max(version), 0) FROM {table}").fetchall()[0][0])


def migrate(connection: sqlite3.Connection, table: str, steps: Sequence[Sequence[str]], path: Path) -> None:
    """Apply the steps that the file lacks, all or none. A released step is never edited: add another."""
    version = _version(connection, table)
    if version > len(steps):
        raise UserError(_("{path} was written by a newer hermes-tui. Please upgrade.").format(path=path))
    if version == len(steps):
        return
    use_wal(connection)
    connection.execute("BEGIN IMMEDIATE")
    try:
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} (version INTEGER NOT NULL)")
        for step in steps[_version(connection, table) :]:
            for statement in step:
                connection.execute(statement)
        connection.execute(f"DELETE FROM {table}")
        connection.execute(f"INSERT INTO {table} VALUES (?)", (len(steps),))
        connection.execute("COMMIT")
    except BaseException:
        connection.rollback()
        raise


def _is_out_of_room(error: Exception) -> bool:
    is_full = primary_code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    return is_full or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)


class FileFailure(StoreError):
    """One of our files let us down. Unless it is `damaged`, the disk or another program is at fault."""

    def __init__(self, file: "SharedFile", cause: Exception) -> None:
        self.file = file
        self.damaged = isinstance(cause, sqlite3.Error) and primary_code(cause) not in _NOT_DAMAGE
        if self.damaged:
            super().__init__(_("{path} is damaged.").format(path=file.path))
        else:
            is_sqlite = isinstance(cause, sqlite3.Error)
            super().__init__(str(explain(cause, file.path) if is_sqlite else cannot_write(file.path, cause)))  # type: ignore[arg-type]


class SharedFile:
    """An SQLite file of ours that threads and processes share. `prepare` makes or checks its tables."""

    def __init__(self, path: Path, prepare: Callable[[sqlite3.Connection], None]) -> None:
        self.path = path
        self._prepare = prepare
        self._idle: list[tuple[int, sqlite3.Connection]] = []
        self._thread = threading.local()
        self._in_memory: sqlite3.Connection | None = None
        self.no_room: str | None = None
        """Why it lives in memory: the disk had no room to make it."""

    def inode(self) -> int:
        """Identify the file, which another process may delete or replace. Zero if there is none."""
        try:
            return -2 if self._in_memory else os.stat(self.path).st_ino
        except OSError:
            return 0

    def _open(self, options: str, *pragmas: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"file:/{id(self)}?vfs=memdb" if self.no_room else f"{sqlite_uri(self.path)}?{options}",
            timeout=time_left(_WAIT_SECONDS),
            uri=True,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=_CACHED_STATEMENTS,
        )
        try:
            for pragma in (*pragmas, "synchronous = NORMAL", "secure_delete = ON", "journal_size_limit = 4000000"):
                connection.execute(f"PRAGMA {pragma}")
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _take(self, *, write: bool) -> tuple[int, sqlite3.Connection]:
        """Give a connection and the inode for which it may be used again."""
        with suppress_and_log(IndexError):
            inode, connection = self._idle.pop()
            if inode == self.inode():
                return inode, connection
            connection.close()
            self.close()
        try:
            if not self._in_memory:
                make_private_file(self.path)
            connection = self._open("mode=rw")
        except (sqlite3.OperationalError, OSError) as error:
            handled(error)
            if is_busy(error) or self.no_room:
                raise
            if self.size() < _SMALLEST_WITH_TABLES and _is_out_of_room(error):
                self.no_room = str(FileFailure(self, error))
                self._in_memory = self._open("")  # It lasts while one connection does.
                return self._take(write=write)
            if write or isinstance(error, OSError):
                raise
            # On a full or read-only disk there is no room for the WAL's index, but an exclusive reader needs none.
            unlocked = f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none"
            return 0, self._open(unlocked, "locking_mode = EXCLUSIVE")
        return self.inode(), connection

    def lock(self, name: str) -> ProcessLock:
        """Give a lock beside the file."""
        return ProcessLock(None if self._in_memory else self.path.with_name("locks") / name)

    @property
    def is_writing(self) -> bool:
        """Whether this thread is inside a write transaction."""
        return bool(getattr(self._thread, "current", (None, False))[1])

    @contextmanager
    def connection(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Lend a connection with no transaction begun."""
        try:
            inode, connection = self._take(write=write)
            try:
                yield connection
            finally:
                connection.rollback()
                self._idle.append((inode, connection)) if inode else connection.close()
        except sqlite3.Error as error:
            raise FileFailure(self, error) from error
        except OSError as error:
            if error.filename is None or not self.path.is_relative_to(os.fsdecode(error.filename)):
                raise
            raise FileFailure(self, error) from error

    @contextmanager
    def transaction(self, *, write: bool = False, wait: float = _WAIT_SECONDS) -> Iterator[sqlite3.Connection]:
        """Run in one transaction. Whatever this thread reads inside it sees the same state, and its own writes."""
        outer = getattr(self._thread, "current", (None, False))
        if outer[0] and (outer[1] or not write):
            try:
                yield outer[0]
            except sqlite3.Error as error:
                raise FileFailure(self, error) from error
            return
        with self.connection(write=write) as connection:
            if write:
                connection.execute(f"PRAGMA busy_timeout = {int(time_left(wait) * 1000)}")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            self._thread.current = connection, write
            try:
                yield connection
            finally:
                self._thread.current = outer
            connection.commit()

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        with self.transaction() as connection:
            return connection.execute(sql, values).fetchall()

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Wrap code that takes stored values apart: SQLite does not notice damage inside a value."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise FileFailure(self, sqlite3.DatabaseError("unreadable value")) from error

    def scrub(self, *, rewrite: bool = False) -> bool:
        """Empty the WAL, which still holds deleted text. False if a reader keeps that from being done.

        With `rewrite`, the scraps that rows left when they moved between pages go too.
        """
        with self.connection(write=True) as connection:
            connection.execute(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1000}")
            if rewrite:
                connection.execute("VACUUM")
            connection.execute("PRAGMA busy_timeout = 2000")
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]

    def stamp(self) -> list[tuple[int, int]]:
        """Give the size and time of the file and of its WAL."""
        found = []
        for path in (self.path, f"{self.path}-wal"):
            with suppress_and_log(OSError):
                found.append(((status := os.stat(path)).st_size, status.st_mtime_ns))
        return found

    def size(self) -> int:
        return sum(size for size, _time in self.stamp())

    def delete(self) -> None:
        """Remove the file. Raises OSError if it stays, as an open one does on Windows."""
        self.close()
        for suffix in ("-wal", "-shm", ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for _inode, connection in idle:
            connection.close()
