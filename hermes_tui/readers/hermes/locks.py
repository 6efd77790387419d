"""A lock between processes that dies with its holder."""

import sqlite3
from pathlib import Path

from hermes_tui.system.folders import make_private_file


class ProcessLock:
    """An exclusive transaction on an empty SQLite file.

    That is an OS file lock on every platform, it also excludes our other threads, and it costs no import.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._holding: sqlite3.Connection | None = None

    def acquire(self, wait: float = 0) -> bool:
        make_private_file(self._path)
        connection = sqlite3.connect(self._path, timeout=wait, isolation_level=None, check_same_thread=False)
        try:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            connection.close()
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                return False
            raise
        self._holding = connection
        return True

    def release(self) -> None:
        if self._holding is not None:
            self._holding.close()
            self._holding = None
