"""Reading a state.db that may be locked, damaged or replaced at any moment."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hermes_tui.errors import Busy, Damaged, StoreError
from hermes_tui.model.cells import lenient_text
from hermes_tui.readers.connections import DamageRecord, FileStat, pool_for
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.sqlite import explain, primary_code, quoted, time_left
from hermes_tui.text.i18n import _

Cells = tuple[Any, ...]
_TIMEOUT_MS = 5000
_BRIEF_TIMEOUT_MS = 15
_WALK_STEP = 4096
_MOST_LOST_ROWS = 2000
# With `-shm` read-only, we have to leave it to a writer to put that file in order.
_WAL_INDEX_NOT_READY = (sqlite3.SQLITE_READONLY_RECOVERY, sqlite3.SQLITE_READONLY_CANTINIT)
_LOOKS_TORN = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_MOST_TORN_READS = 20


def _fetch(connection: sqlite3.Connection, sql: str, parameters: Sequence[object]) -> list[Cells]:
    try:
        return connection.execute(sql, parameters).fetchall()
    except sqlite3.OperationalError as error:
        if primary_code(error) == sqlite3.SQLITE_IOERR:  # Seen in passing while Hermes repairs the file.
            time.sleep(0.05)
        elif "decode" not in str(error):
            raise
    except UnicodeDecodeError as error:
        handled(error)
    connection.text_factory = lenient_text
    try:
        return connection.execute(sql, parameters).fetchall()
    finally:
        connection.text_factory = str


class Database:
    """Reads an agent's SQLite file from any thread. No transaction outlives one statement."""

    def __init__(self, path: Path, *, is_input: bool = False) -> None:
        """With `is_input`, the file is read once: nothing is left beside it, and its damage is not remembered."""
        self.path = path
        self.pool = pool_for(path)
        self.pool.may_create_shm &= not is_input
        self.damage = DamageRecord(path, lasting=not is_input)
        self.damaged = False
        """Whether this process has met damage since the file last changed."""
        self.schema_damaged = False
        self.hides_rows = False
        """Whether SQLite's own indexes lack rows that the tables have."""
        self._indexes_counted = False
        self._walked: dict[str, tuple[FileStat, list[int]]] = {}
        self._thread = threading.local()
        self._seen = self.stamp(), self.pool.wal_inode()

    def stamp(self) -> FileStat:
        try:
            return self.pool.stamp()
        except OSError as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: OSError) -> StoreError:
        if isinstance(error, TimeoutError):
            return Busy(_("{path} is locked by another program.").format(path=self.path))
        if isinstance(error, FileNotFoundError):
            return StoreError(_("{path} does not exist.").format(path=self.path))
        if isinstance(error, IsADirectoryError):
            return StoreError(_("{path} is not an SQLite database.").format(path=self.path))
        return StoreError(_("Cannot read {path}: {reason}.").format(path=self.path, reason=error.strerror))

    def refresh(self) -> FileStat:
        """Drop connections that might still see files which have since been replaced."""
        (before, old_wal), (now, wal) = self._seen, (self.stamp(), self.pool.wal_inode())
        self._seen = now, wal
        rewritten = (now.inode, now.size, now.modified) != (before.inode, before.size, before.modified)
        if rewritten or wal != old_wal:
            self.close()
        if rewritten:
            self.damaged = self.schema_damaged = False
        if now.inode != before.inode or (self.hides_rows and now != before):
            self.hides_rows = self._indexes_counted = False
            self.check_indexes_if_damaged()
        return now

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        """Raise `Busy` at once in this thread instead of waiting for a lock: for checks that can be left out."""
        self._thread.timeout = _BRIEF_TIMEOUT_MS
        try:
            yield
        finally:
            self._thread.timeout = _TIMEOUT_MS

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Cells]:
        try:
            return self._query(sql, parameters)
        except OSError as error:
            raise self._unreadable(error) from error
        except sqlite3.Error as error:
            if primary_code(error) == sqlite3.SQLITE_CANTOPEN and not os.access(self.path, os.R_OK):
                raise StoreError(_("There is no permission to read {path}.").format(path=self.path)) from error
            raise self.explain(error) from error

    def _query(self, sql: str, parameters: Sequence[object]) -> list[Cells]:
        timeout = max(_BRIEF_TIMEOUT_MS, int(time_left(getattr(self._thread, "timeout", _TIMEOUT_MS) / 1000) * 1000))
        deadline = time.monotonic() + timeout / 1000
        failures: list[FileStat] = []

        def may_be_torn() -> bool:
            """A writer that does not see our locks can change pages under a read, which looks like damage."""
            if self.damaged or (stamp := self.stamp()) in failures or len(failures) == _MOST_TORN_READS:
                return False
            failures.append(stamp)
            time.sleep(0.005)
            return True

        while True:
            try:
                with self.pool.reader(timeout) as connection:
                    rows = _fetch(connection, sql, parameters)
                    if not self.pool.is_outdated(connection):
                        if self.schema_damaged or not connection.schema_damaged:
                            return rows
                        if not may_be_torn():
                            self.schema_damaged = True
                            self.damage.note(self.stamp())
                            return rows
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) in _WAL_INDEX_NOT_READY:
                    if time.monotonic() > deadline:
                        raise TimeoutError from error
                    time.sleep(0.005)
                elif primary_code(error) not in _LOOKS_TORN or not may_be_torn():
                    raise
            self.close()

    def explain(self, error: sqlite3.Error) -> StoreError:
        handled(error)  # Callers read around damage and locks, mostly without a word.
        if isinstance(explained := explain(error, self.path), Damaged):
            self._found_damage()
        return explained

    def _found_damage(self) -> None:
        if not self.damaged:
            self.damaged = True
            self.damage.note(self.stamp())

    def found_hidden_rows(self) -> None:
        self.hides_rows = True
        self._found_damage()

    def check_indexes(self, *, again: bool = False) -> bool:
        """Check whether SQLite's indexes hide rows. That walks the tables, so it is done once unless asked `again`."""
        if again or not self._indexes_counted:
            self._indexes_counted = True
            for table in ("sessions", "messages"):
                with suppress_and_log(Damaged):
                    # Twice, since a torn read can miscount as well.
                    if all(len(set(self._counts_of(table))) > 1 for _look in range(2)):
                        self.found_hidden_rows()
        return self.hides_rows

    def check_indexes_if_damaged(self) -> None:
        if self.damage.found_at():
            self.check_indexes()

    def _counts_of(self, table: str) -> Cells:
        """Count a table's rows by the table and by each index, in one statement so that all see the same commit."""
        indexes = self.query("SELECT name FROM pragma_index_list(?) WHERE NOT partial", [table])
        # `count(*)` would take the smallest index, whichever is named.
        counts = [f"(SELECT count(1) FROM {table} INDEXED BY {quoted(name)})" for (name,) in indexes]
        return self.query(f"SELECT {', '.join([f'(SELECT count(*) FROM {table} NOT INDEXED)', *counts])}")[0]

    def is_damaged(self) -> bool:
        """Whether any process has met damage. That counts until the file passes SQLite's own check of all its pages."""
        found_at, stamp = self.damage.found_at(), self.stamp()
        if found_at is None or (found_at == stamp and stamp.settled):
            return self.damaged or self.schema_damaged or found_at is not None
        self.close()
        self.schema_damaged = False
        with suppress_and_log(Damaged):
            # Table by table, which skips the full-text tables: they may need a tokenizer that only Hermes has.
            tables = self.query("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage")
            checks = (self.query(f"PRAGMA integrity_check({quoted(name)})") for (name,) in tables)
            if not self.schema_damaged and all(result == [("ok",)] for result in checks):
                self.damaged = self.hides_rows = False
                self.damage.clear()
                return False
        self.damage.note(stamp)
        return True

    def query_by_rowid(
        self, select: str, rowids: Sequence[int], condition: str = "1", values: Sequence[object] = ()
    ) -> list[Cells]:
        """Read rows by number. A damaged page costs only the rows on it."""
        try:
            numbers = ",".join(map(str, rowids))
            return self.query(f"{select} NOT INDEXED WHERE rowid IN ({numbers}) AND ({condition})", values)
        except Damaged:
            if len(rowids) <= 1:
                return []
        halves = rowids[: len(rowids) // 2], rowids[len(rowids) // 2 :]
        return [row for half in halves for row in self.query_by_rowid(select, half, condition, values)]

    def salvage(self, columns: str, table: str, condition: str, values: Sequence[object] = ()) -> list[Cells]:
        """Read the rows that meet a condition, as far as they can be reached around damaged pages."""
        select = f"SELECT {columns} FROM {table}"
        if not self.hides_rows:
            with suppress_and_log(Damaged):
                return self.query(f"{select} WHERE {condition}", values)
            with suppress_and_log(Damaged):  # If the table is damaged, an index may still say which rows to try.
                rowids = self.query(f"SELECT rowid FROM {table} WHERE {condition}", values)
                return self.query_by_rowid(select, [rowid for (rowid,) in rowids])
        with suppress_and_log(Damaged):  # Or it is the other way round.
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

    def close(self) -> None:
        self.pool.close()
