"""Connections to a state.db that leave no trace on it, and the record that it was found damaged.

Even with `mode=ro`, SQLite writes to the `-shm` file, and empties it if it sees no other process's lock there. Where
locks are not shared (a container's bind mount, a network or VM share) that kills a live writer, and a reader cannot
tell whether they are. So `-shm` is always opened read-only, and is never created for a database that nobody has open.

The files are touched only through SQLite and `stat`: closing any other handle on them would drop this process's locks.
"""

import json
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from hermes_tui.readers.files import SETTLING_SECONDS
from hermes_tui.system.folders import data_folder, make_private_file, name_for
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.sqlite import primary_code, sqlite_uri

_NO_SHARED_MEMORY = (sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)
_HOLDER_WAIT_MS = 5000
_READ_SCHEMA = "SELECT 1 FROM sqlite_master LIMIT 1"


class FileStat(NamedTuple):
    """What `stat` says of the database and its WAL."""

    inode: int
    size: int
    modified: int
    wal_size: int
    wal_modified: int

    @property
    def settled(self) -> bool:
        """Whether an equal stamp later on proves that nothing has changed since now."""
        return abs(time.time() - max(self.modified, self.wal_modified) / 1e9) > SETTLING_SECONDS


class Connection(sqlite3.Connection):
    options = ""
    schema_damaged = False
    frozen_at: tuple[FileStat, bool] | None = None
    """Set if it takes no locks and looks for no changes: it is good only while the files stay as they were."""


class Pool:
    """The connections to one file. There is one pool per process, because they all share one mapping of `-shm`."""

    def __init__(self, real_path: str) -> None:
        self._path = real_path
        self._idle: list[Connection] = []
        self._generation = 0
        self._changed = threading.Condition()
        self._lent = 0
        self._draining = False
        self._writers = 0
        self.may_create_shm = True

    def stamp(self) -> FileStat:
        main = os.stat(self._path)
        if not stat.S_ISREG(main.st_mode):
            raise IsADirectoryError(self._path)
        try:
            wal = os.stat(self._path + "-wal")
            wal_size, wal_modified = wal.st_size, wal.st_mtime_ns if wal.st_size else 0
        except OSError:
            wal_size = wal_modified = 0
        return FileStat(main.st_ino, main.st_size, main.st_mtime_ns, wal_size, wal_modified)

    def wal_inode(self) -> int:
        try:
            return os.stat(self._path + "-wal").st_ino
        except OSError:
            return 0

    def uri(self, options: str) -> str:
        return f"{sqlite_uri(self._path)}?{options}"

    def _open(self, options: str, wait_ms: int, *pragmas: str) -> Connection:
        connection = sqlite3.connect(
            self.uri(options),
            timeout=wait_ms / 1000,
            isolation_level=None,
            check_same_thread=False,
            factory=Connection,
            uri=True,
        )
        connection.options = options
        try:
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
            try:
                connection.execute(_READ_SCHEMA).fetchall()
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if isinstance(error, sqlite3.Error) and primary_code(error) != sqlite3.SQLITE_CORRUPT:
                    raise
                # On a read-only connection this only makes SQLite skip the entries that it cannot parse.
                connection.execute("PRAGMA writable_schema = ON")
                connection.execute(_READ_SCHEMA).fetchall()
                connection.schema_damaged = True
            # Several connections are open at once, and the system caches the file anyway.
            connection.execute("PRAGMA cache_size = -512")
        except BaseException:
            connection.close()
            raise
        return connection

    def _uses_wal(self) -> bool:
        """Whether the database uses a WAL. Without locks SQLite refuses to open one, and so creates no files for it."""
        try:
            with closing(sqlite3.connect(self.uri("mode=ro&nolock=1"), uri=True)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return primary_code(error) == sqlite3.SQLITE_CANTOPEN
        return False

    def _connect(self, wait_ms: int) -> Connection:
        """Open a connection for reading, in the way that leaves the files as they are."""
        stamp = self.stamp()
        state, has_shm = (stamp, stamp.settled), os.path.exists(self._path + "-shm")
        try:
            # A copy, which nobody has open. Its WAL needs an index to be read.
            if stamp.wal_size and not has_shm and self.may_create_shm:
                self._open("mode=ro", wait_ms).close()
                has_shm = True
            if (has_shm and self.wal_inode()) or not (stamp.wal_size or self._uses_wal()):
                return self._open("mode=ro&readonly_shm=1", wait_ms)
        except sqlite3.OperationalError as error:  # The folder is read-only, or the disk is full.
            cannot_make_files = primary_code(error) == sqlite3.SQLITE_CANTOPEN or error.sqlite_errorcode in (
                sqlite3.SQLITE_READONLY_DIRECTORY,
                *_NO_SHARED_MEMORY,
            )
            if not cannot_make_files:
                raise
        if stamp.wal_size:  # `immutable` would ignore the WAL; an exclusive connection indexes it in its own memory.
            unlocked = f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none"
            connection = self._open(unlocked, wait_ms, "locking_mode = EXCLUSIVE")
        else:
            connection = self._open("mode=ro&immutable=1", wait_ms)
        connection.frozen_at = state
        return connection

    def is_outdated(self, connection: Connection) -> bool:
        """Whether the files have changed under a connection that takes no locks, so that its read may be torn."""
        return connection.frozen_at is not None and connection.frozen_at != ((now := self.stamp()), now.settled)

    @contextmanager
    def reader(self, wait_ms: int) -> Iterator[Connection]:
        """Lend a connection for reading."""
        with self._changed:
            if not self._changed.wait_for(lambda: not self._draining, wait_ms / 1000):
                raise TimeoutError
            self._lent += 1
            connection, generation = self._idle.pop() if self._idle else None, self._generation
        try:
            if connection:
                connection.execute(f"PRAGMA busy_timeout = {wait_ms}")
            else:
                connection = self._connect(wait_ms)
            yield connection
        finally:
            with self._changed:
                if connection and generation == self._generation:
                    self._idle.append(connection)
                elif connection:
                    connection.close()
                self._lent -= 1
                self._changed.notify_all()

    @contextmanager
    def writer(self) -> Iterator[sqlite3.Connection]:
        """Lend a connection for writing.

        The first connection of a process decides how `-shm` is mapped, so the readers are closed before and after.
        """
        with self._changed:
            self._changed.wait_for(lambda: not self._draining)
            if not self._writers:
                self._draining = True
                self._changed.wait_for(lambda: not self._lent)
                self.close()
            try:
                # It outlives the writer: SQLite checkpoints and deletes the WAL when the last connection closes.
                holder = self._open("mode=ro", _HOLDER_WAIT_MS)
                self._writers += 1
            finally:
                self._draining = False
                self._changed.notify_all()
        try:
            connection = sqlite3.connect(self.uri("mode=rw"), uri=True, timeout=0.2, isolation_level=None)
            with closing(connection):
                yield connection
        finally:
            with self._changed:
                self._writers -= 1
                if not self._writers:
                    self._draining = True
                    self._changed.wait_for(lambda: not self._lent)
                    self.close()
                    self._draining = False
                    self._changed.notify_all()
                holder.close()

    def close(self) -> None:
        """Close the idle connections. Those that are in use are closed when they come back."""
        with self._changed:
            self._generation += 1
            while self._idle:
                self._idle.pop().close()


_pools: WeakValueDictionary[str, Pool] = WeakValueDictionary()
_making_pool = threading.Lock()


def pool_for(path: Path) -> Pool:
    real_path = os.path.realpath(path)
    with _making_pool:
        return _pools.setdefault(real_path, Pool(real_path))


class DamageRecord:
    """The mark that a database is damaged. It lies in the data folder, since clearing the cache mends no file."""

    def __init__(self, database: Path, *, lasting: bool = True) -> None:
        self._path = data_folder() / "damaged" / name_for(database)
        self._lasting = lasting
        self._unsaved: FileStat | None = None

    def found_at(self) -> FileStat | None:
        """Give the files' state when the damage was last seen."""
        try:
            return FileStat(*json.loads(self._path.read_bytes()))
        except OSError:
            return self._unsaved
        except (ValueError, TypeError) as error:
            handled(error)
            return FileStat(0, 0, 0, 0, 0)

    def note(self, stamp: FileStat) -> None:
        try:
            if not self._lasting:
                self._unsaved = stamp
            elif self.found_at() != stamp:
                make_private_file(self._path).write_text(json.dumps(stamp))
        except OSError as error:
            handled(error)
            self._unsaved = stamp

    def clear(self) -> None:
        self._unsaved = None
        with suppress_and_log(OSError):
            self._path.unlink()
