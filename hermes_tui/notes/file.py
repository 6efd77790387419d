"""The notes file: one for all profiles, versioned, and never rebuilt."""

import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hermes_tui.errors import UserError
from hermes_tui.system.folders import cannot_write, make_private_file
from hermes_tui.system.log import handled
from hermes_tui.system.sqlite import explain, is_busy, migrate, retrying
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

T = TypeVar("T")
_TIMEOUT_SECONDS = 30
NOTES_NAME = "notes.db"
VERSION_TABLE = "notes_version"
MIGRATIONS = [
    [
        """CREATE TABLE marks (
            database TEXT NOT NULL, conversation TEXT NOT NULL, kind TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (database, kind, conversation, value))""",
        """CREATE TABLE memory (
            database TEXT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (database, kind, key))""",
        """CREATE TABLE runs (
            database TEXT NOT NULL, input_id TEXT NOT NULL, conversation TEXT NOT NULL, session TEXT NOT NULL,
            after_id INTEGER NOT NULL, timestamp REAL NOT NULL, engine TEXT NOT NULL,
            outcome TEXT, reason TEXT NOT NULL, reply_id INTEGER NOT NULL, calls TEXT NOT NULL,
            PRIMARY KEY (database, input_id))""",
        "CREATE INDEX runs_by_conversation ON runs (database, conversation, timestamp)",
    ],
    ["ALTER TABLE runs ADD COLUMN reply_timestamp REAL"],
]


class NotesFile:
    """One connection to the notes, shared by all threads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            make_private_file(self.path), timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA secure_delete = ON")
            migrate(connection, VERSION_TABLE, MIGRATIONS, self.path)
        except BaseException:
            connection.close()
            raise
        return connection

    def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run work on the connection, trying again while it is locked. Other threads can read in the pauses."""

        def attempt() -> T:
            with self._lock:
                self._connection = self._connection or self._connect()
                return work(self._connection)

        try:
            return retrying(attempt, is_busy, _TIMEOUT_SECONDS)
        except sqlite3.Error as error:
            if type(error) is sqlite3.DatabaseError:
                message = _("The notes file {path} is damaged. Move it away to start with empty notes.")
                raise UserError(message.format(path=self.path)) from error
            raise UserError(str(explain(error, self.path))) from error
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def read(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Run a query. If the notes cannot be read it gives no rows, so browsing goes on; the next write says why."""
        if self._connection is None and not os.path.exists(self.path):
            return []
        try:
            return self._use(lambda connection: connection.execute(sql, _clean(values)).fetchall())
        except UserError as error:
            handled(error)
            return []

    def write(self, *statements: tuple[str, Sequence[object]]) -> None:
        """Run statements in one transaction."""

        def in_one_transaction(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                for sql, values in statements:
                    connection.execute(sql, _clean(values))

        self._use(in_one_transaction)

    def rewrite(self) -> None:
        """Leave no deleted text in the file or in its WAL."""

        def vacuum(connection: sqlite3.Connection) -> None:
            connection.execute("VACUUM")
            # A checkpoint that readers hold up raises nothing, so SQLite itself has to wait for them.
            connection.execute(f"PRAGMA busy_timeout = {_TIMEOUT_SECONDS * 1000}")
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                connection.execute("PRAGMA busy_timeout = 0")

        self._use(vacuum)

    def problem(self) -> str | None:
        """Say why the notes cannot be written, if they cannot."""
        try:
            self.write()
        except UserError as error:
            return str(error)
        return None

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None


def _clean(values: Sequence[object]) -> list[object]:
    return [valid_unicode(value) if isinstance(value, str) else value for value in values]
