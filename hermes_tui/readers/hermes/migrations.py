"""Numbered steps that bring one of our own SQLite files up to date."""

import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _


def use_wal(connection: sqlite3.Connection) -> None:
    """Switching to WAL ignores the busy timeout, so processes that start together must try again."""
    for attempts_left in reversed(range(200)):
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        except sqlite3.OperationalError as error:
            if not attempts_left or error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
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
