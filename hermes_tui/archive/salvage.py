"""Reading the rows of a damaged archive page by page, so that a bad page costs only what lay on it.

SQLite reaches a row only through the list of tables and the pages above its own. So a scratch copy gets a new first
page with a single table, which is pointed at each leaf in turn. Freed pages are zeroed, and bring nothing back.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.sqlite import primary_code

Cells = tuple[Any, ...]

_TABLE_LEAF = b"\x0d"
_PAGE_COUNT = slice(28, 32)
_WIDEST_ROW = 40
_BEYOND_THE_ROW = "no such cell"
_NOT_DAMAGE = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY)


@contextmanager
def despite_damage() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if primary_code(error) in _NOT_DAMAGE:
            raise
        handled(error)


def open_leniently(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    return connection


def _put_first_page(path: Path) -> int:
    """Give the file a list of tables that has only `page`, and return the size of its pages."""
    with closing(sqlite3.connect(":memory:")) as template:
        columns = ", ".join(f"c{at} DEFAULT '{_BEYOND_THE_ROW}'" for at in range(_WIDEST_ROW))
        template.execute(f"CREATE TABLE page ({columns})")
        ((size,),) = template.execute("PRAGMA page_size")
        page = bytearray(template.serialize()[:size])
    page[_PAGE_COUNT] = bytes(4)  # SQLite then goes by the size of the file.
    with path.open("r+b") as file:
        file.write(page)
    return int(size)


def _leaves(path: Path, size: int) -> list[int]:
    with path.open("rb") as file:
        pages = enumerate(iter(lambda: file.read(size), b""), 1)
        return [number for number, page in pages if page.startswith(_TABLE_LEAF) and len(page) == size]


def _rows_on(connection: sqlite3.Connection, page: int) -> Iterator[Cells]:
    connection.execute("PRAGMA writable_schema = ON")
    connection.execute("UPDATE sqlite_master SET rootpage = ?", (page,))
    connection.execute("PRAGMA writable_schema = RESET")
    rowids = []
    with despite_damage():
        rowids = connection.execute("SELECT rowid FROM page").fetchall()
    for (rowid,) in rowids:
        with despite_damage():
            for first, *rest in connection.execute("SELECT * FROM page WHERE rowid = ?", (rowid,)).fetchall():
                while rest and rest[-1] == _BEYOND_THE_ROW:
                    rest.pop()
                yield rowid if first is None else first, *rest  # An INTEGER PRIMARY KEY is stored as NULL.


def rows_by_page(damaged: Path, scratch: Path) -> Iterator[Cells]:
    """Give every row that can be read, of whichever table. The scratch copy is the caller's to delete."""
    shutil.copyfile(damaged, make_private_file(scratch))
    _put_first_page(scratch)
    with suppress_and_log(FileNotFoundError):
        shutil.copyfile(f"{damaged}-wal", f"{scratch}-wal")
        with closing(open_leniently(scratch)) as connection, despite_damage():
            connection.execute("PRAGMA writable_schema = ON")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    leaves = _leaves(scratch, _put_first_page(scratch))
    with closing(open_leniently(scratch)) as connection:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("PRAGMA synchronous = OFF")
        for page in leaves:
            yield from _rows_on(connection, page)
