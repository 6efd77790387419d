"""Removing a value from the database of one of our own profiles. An agent's is never edited in this way."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from hermes_tui.model.cells import BrokenText, lenient_text
from hermes_tui.system.sqlite import explain, quoted, sqlite_uri
from hermes_tui.text.safe import valid_unicode

_WAIT_SECONDS = 60


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    uri = f"{sqlite_uri(path)}?mode=rw"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None, timeout=_WAIT_SECONDS)) as connection:
            connection.text_factory = lenient_text
            connection.execute("PRAGMA secure_delete = ON")
            yield connection
    except sqlite3.Error as error:
        raise explain(error, path) from error


def _tables(connection: sqlite3.Connection) -> tuple[list[str], list[str]]:
    """Give the ordinary tables, and the full-text ones, which triggers fill."""
    found = connection.execute("SELECT name, upper(sql) FROM sqlite_master WHERE type = 'table'").fetchall()
    searched = [name for name, sql in found if "USING FTS5" in sql]
    others = ("sqlite_", *searched)
    return [name for name, sql in found if not name.startswith(others) and "WITHOUT ROWID" not in sql], searched


def _update(connection: sqlite3.Connection, table: str, rowid: int, column: str, cell: Any) -> None:
    mark = "CAST(? AS TEXT)" if isinstance(cell, BrokenText) else "?"
    cell = cell.raw if isinstance(cell, BrokenText) else valid_unicode(cell) if isinstance(cell, str) else cell
    if (table, column) == ("sessions", "title"):  # Titles are unique.
        titles = (f"{cell} #{number}" if number > 1 else cell for number in count(1))
        cell = next(
            t for t in titles if not connection.execute("SELECT 1 FROM sessions WHERE title = ?", (t,)).fetchall()
        )
    sql = f"UPDATE OR REPLACE {quoted(table)} SET {quoted(column)} = {mark} WHERE rowid = ?"
    connection.execute(sql, (cell, rowid))


def rewrite_rows(path: Path, rewrite: Callable[[dict[str, Any]], dict[str, Any]], *, write: bool) -> bool:
    """Put every row through `rewrite`, and say whether any differs. After a write, `compact` must follow."""
    with _connected(path) as connection:
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        changes = []
        for table in _tables(connection)[0]:
            cursor = connection.execute(f"SELECT rowid, * FROM {quoted(table)}")
            names = [each[0] for each in cursor.description[1:]]
            for rowid, *cells in cursor:
                row = dict(zip(names, cells, strict=True))
                changes += [(table, rowid, *each) for each in rewrite(row).items() if each[1] != row[each[0]]]
        for change in changes if write else ():
            _update(connection, *change)
        connection.execute("COMMIT")
        return bool(changes)


def compact(path: Path) -> bool:
    """Drop the old words from the full-text tables, the free pages and the WAL. False if a reader holds on to that."""
    with _connected(path) as connection:
        for table in map(quoted, _tables(connection)[1]):
            connection.execute(f"INSERT INTO {table} ({table}) VALUES ('rebuild')")
        connection.execute("VACUUM")
        connection.execute("PRAGMA busy_timeout = 2000")
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
