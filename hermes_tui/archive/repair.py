"""Verifying the archive, and making a sound file of a damaged one, in which a bad page costs only what lay on it.

SQLite reaches a row only through the list of tables and the pages above its own. So a scratch copy gets a new first
page with a single table, which is pointed at each leaf in turn. Freed pages are zeroed, and bring nothing back.
"""

import json
import os
import shutil
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hermes_tui.archive.blocks import BadBlock, decompress, pack, unpack
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.layout import (
    EDITED,
    IN_DOUBT,
    MIGRATIONS,
    SERIES_SIZE,
    VERSION_TABLE,
    MessageHeader,
    ProfileRow,
    SessionRow,
)
from hermes_tui.archive.reading import SessionVersions
from hermes_tui.model.columns import SessionRecord
from hermes_tui.model.records import RECOVERED_SOURCE
from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.sqlite import FileFailure, migrate, primary_code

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


_THREADS = min(4, os.cpu_count() or 1)
_PACKED = {
    "cursors": "data",
    "sessions": "record, forgotten",
    "blocks": "headers, records",
    "prompts": "data",
    "calls": "data",
}
# A page does not say whose it is, so a row is known by its width and the type of its first cell.
_TABLES = {
    (1, str): "identity",
    (2, int): "cursors",
    (2, bytes): "prompts",
    (3, int): "calls",
    (4, int): "pictures",
    (7, int): "blocks",
    (len(SessionRow._fields), int): "sessions",
    (len(ProfileRow._fields), int): "profiles",
}


def _is_sound(*blocks: bytes | None) -> bool:
    """Tell whether blocks have their checksums, which cover all that is in them."""
    with suppress_and_log(BadBlock):
        for block in blocks:
            _value = block is None or decompress(block)
        return True
    return False


def verify(file: ArchiveFile) -> bool:
    """Check every page and every block's checksum. Damage is marked, for the next sync to repair."""

    def has_sound_share(share: int) -> bool:
        with file.transaction() as connection:
            if share == _THREADS:
                return connection.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
            mine = f"WHERE rowid % {_THREADS} = {share}"
            tables = (connection.execute(f"SELECT {cells} FROM {table} {mine}") for table, cells in _PACKED.items())
            return all(_is_sound(*row) for rows in tables for row in rows)

    try:
        file.query("SELECT 1")  # Opening it decides where it lives.
        with ThreadPoolExecutor(_THREADS + 1) as pool:  # SQLite and zstd both let other threads run.
            is_sound = all(pool.map(has_sound_share, range(_THREADS + 1)))
    except FileFailure as failure:
        if not failure.damaged:
            raise
        is_sound = False
    if not is_sound:
        file.mark_damaged()
    return is_sound


def _put(new: sqlite3.Connection, table: str, row: Cells) -> bool:
    return new.execute(f"INSERT OR IGNORE INTO {table} VALUES (?{', ?' * (len(row) - 1)})", row).rowcount > 0


def _put_block(new: sqlite3.Connection, row: Cells) -> int:
    """Copy a block if it is sound, and count its messages."""
    number, profile, session_id, _place, _size, headers, records = row
    is_named = isinstance(profile, int) and isinstance(session_id, str)
    if not (is_named and _is_sound(headers, records) and _put(new, "blocks", row)):
        return 0
    ids = [MessageHeader._make(header).id for header in unpack(headers)]
    sql = "INSERT OR IGNORE INTO messages SELECT ?, value, ?, key FROM json_each(?)"
    new.execute(sql, (profile, number, json.dumps(ids)))
    return len(ids)


def _from_index(damaged: Path, table: str, index: str) -> list[dict[str, Any]]:
    """Read the second copy that an index holds of some columns."""
    with closing(open_leniently(damaged)) as old, despite_damage():
        names = [name for (name,) in old.execute("SELECT name FROM pragma_index_info(?)", (index,))]
        rows = old.execute(f"SELECT {', '.join(names)} FROM {table} INDEXED BY {index} ORDER BY 1, 2").fetchall()
        return [dict(zip(names, row, strict=True)) for row in rows]
    return []


def _mended(row: SessionRow, messages: int) -> SessionRow:
    """Make a session's row agree with the blocks that are left, and have it read again if its agent has it."""
    if not _is_sound(row.record) or (messages and not row.record):
        stand_in = {"id": row.id, "source": RECOVERED_SOURCE, "parent_session_id": row.parent} if row.parent else {}
        row = row._replace(record=pack(SessionVersions(SessionRecord(stand_in))))
    if messages < row.rows:
        row = row._replace(rows_before_loss=max(row.rows, row.rows_before_loss))
    if row.status <= IN_DOUBT:
        row = row._replace(status=IN_DOUBT, pending=EDITED, version=None)
    forgotten = row.forgotten if _is_sound(row.forgotten) else pack([time.time()])
    return row._replace(rows=messages, revision=row.revision + 1, edits=row.edits + 1, forgotten=forgotten)


def _put_sessions(
    new: sqlite3.Connection, damaged: Path, rows: Iterable[Cells], counts: Counter[tuple[int, str]]
) -> None:
    sessions = {key: SessionRow(None, *key) for key, messages in counts.items() if messages}
    for each in _from_index(damaged, "sessions", "session_marks"):
        unreadable = b"" if each["rows"] else None
        sessions[each["profile"], each["id"]] = SessionRow(None, **each, record=unreadable)
    readable = (row for row in map(SessionRow._make, rows) if isinstance(row.id, str) and isinstance(row.rows, int))
    sessions |= {(row.profile, row.id): row for row in readable}
    for key, row in sorted(sessions.items(), key=lambda each: each[1].number is None):
        _put(new, "sessions", _mended(row, counts[key]))


def _nameless_profile(new: sqlite3.Connection, file: ArchiveFile, number: int) -> ProfileRow:
    """Make up a profile that is known by its sessions alone, like one whose folder has moved."""
    ((highest,),) = new.execute("SELECT ifnull(max(id), 0) FROM messages WHERE profile = ?", (number,))
    series = highest // SERIES_SIZE // 2 * 2 + 2 * (highest >= SERIES_SIZE)
    paths = file.placeholder_path(number), os.fsencode(file.path)
    return ProfileRow(number, "hermes", f"recovered-{number}", "hermes", *paths, "", series=series)


def _put_profiles(new: sqlite3.Connection, damaged: Path, rows: Iterable[Cells], file: ArchiveFile) -> None:
    profiles = {each["number"]: ProfileRow(**each) for each in _from_index(damaged, "profiles", "profiles_by_path")}
    profiles |= {row[0]: ProfileRow._make(row) for row in rows}
    numbers = {number for (number,) in new.execute("SELECT DISTINCT profile FROM sessions")}
    profiles |= {number: _nameless_profile(new, file, number) for number in numbers - profiles.keys()}
    now = time.time_ns()
    for profile in profiles.values():
        _put(new, "profiles", profile._replace(epoch=now, stamp=None, change=now // 1000))


def _salvage(damaged: Path, scratch: Path, new: sqlite3.Connection, file: ArchiveFile) -> None:
    """Copy what can be read."""
    counts, rows = Counter[tuple[int, str]](), defaultdict(list)
    new.execute("BEGIN")
    for row in rows_by_page(damaged, scratch):
        table = _TABLES.get((len(row), type(row[0])))
        if table == "blocks":
            counts[row[1], row[2]] += _put_block(new, row)
        elif table == "pictures" or (table in ("prompts", "calls") and _is_sound(row[-1])):
            _put(new, table, row)
        else:
            rows[table].append(row)
    for each in _from_index(damaged, "pictures", "pictures_by_file"):
        _put(new, "pictures", (each["profile"], each["session"], each["path"], each["file"]))
    for profile, data in (row for row in rows["cursors"] if row[1] and _is_sound(row[1])):
        _put(new, "cursors", (profile, pack(unpack(data) | {"stamp": None, "logs": []})))
    _put_sessions(new, damaged, rows["sessions"], counts)
    _put_profiles(new, damaged, rows["profiles"], file)
    new.executemany("UPDATE identity SET uid = ?", rows["identity"])
    # A block's number is never given out twice, since other processes may have it in their caches.
    new.execute("DELETE FROM sqlite_sequence WHERE name = 'blocks'")
    new.execute("INSERT INTO sqlite_sequence VALUES ('blocks', ?)", (int(time.time()) * 1000,))
    new.execute("COMMIT")


def _copy_aside(path: Path, aside: Path) -> bool:
    """Copy the damaged file through SQLite, and say whether that worked. If not, its bytes are copied."""
    with closing(sqlite3.connect(path, timeout=60)) as old, despite_damage():
        old.execute("SELECT count(*) FROM sqlite_master").fetchall()
        with closing(sqlite3.connect(make_private_file(aside))) as copy:
            old.backup(copy)
        return True
    for suffix in ("", "-wal"):
        if os.path.exists(f"{path}{suffix}"):
            shutil.copyfile(f"{path}{suffix}", make_private_file(Path(f"{aside}{suffix}")))
    return False


def _rebuild(file: ArchiveFile, work: Path) -> None:
    """Make a new file in the `work` folder. Nothing outside it changes until that is whole."""
    damaged, fresh = work / "damaged.db", work / "fresh.db"
    can_be_opened = _copy_aside(file.path, damaged)
    with closing(sqlite3.connect(make_private_file(fresh), isolation_level=None)) as new:
        migrate(new, VERSION_TABLE, MIGRATIONS, fresh)
        _salvage(damaged, work / "scratch.db", new, file)
        name = f"archive-damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.db"
        for suffix in ("", "-wal"):
            with suppress_and_log(FileNotFoundError):
                os.replace(f"{damaged}{suffix}", file.path.with_name(name + suffix))
        if can_be_opened:  # Through SQLite and in one transaction, since other processes may have it open.
            with closing(sqlite3.connect(file.path, timeout=60)) as old:
                new.backup(old)
                old.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            return
    for suffix in ("-wal", "-shm"):
        Path(f"{file.path}{suffix}").unlink(missing_ok=True)
    os.replace(fresh, file.path)


def repair(file: ArchiveFile) -> None:
    """Rebuild a damaged archive from all that can be read. The damaged file stays beside it."""
    with file.locked():
        if not file.is_damaged:
            return
        file.close()
        work = file.path.with_name("repairing")
        try:
            shutil.rmtree(work, ignore_errors=True)
            _rebuild(file, work)
        except (OSError, sqlite3.Error) as error:
            raise FileFailure(file, error) from error
        finally:
            shutil.rmtree(work, ignore_errors=True)
        file.mark_damaged(False)
