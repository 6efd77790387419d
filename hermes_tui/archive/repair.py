"""Verifying the archive, and making a sound file of a damaged one."""

import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from hermes_tui.archive.blocks import BadBlock, pack, unpack
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.layout import (
    EDITED,
    GONE,
    IN_DOUBT,
    MIGRATIONS,
    PRESENT,
    SERIES_SIZE,
    UNCOPIED,
    VERSION_TABLE,
    MessageHeader,
    ProfileRow,
    SessionRow,
)
from hermes_tui.archive.reading import SessionVersions
from hermes_tui.errors import ReportProgress, unreported
from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import handled, tolerating
from hermes_tui.system.sqlite import FileFailure, migrate, primary_code

_PACKED = {"cursors": "data", "sessions": "record", "blocks": "headers, records", "prompts": "data", "calls": "data"}
_MOST_LOST_ROWS = 20_000
_ROWS_AT_ONCE = 64


def _is_sound(*blocks: bytes | None) -> bool:
    with tolerating(BadBlock):
        for block in blocks:
            _value = block is None or unpack(block)
        return True
    return False


def verify(file: ArchiveFile, progress: ReportProgress = unreported) -> bool:
    """Check every page and every block's checksum. Damage is marked, for the next sync to repair."""
    try:
        with file.transaction() as connection:
            is_sound = connection.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
            for done, (table, columns) in enumerate(_PACKED.items()):
                progress(done, len(_PACKED))
                is_sound = is_sound and all(
                    _is_sound(*row) for row in connection.execute(f"SELECT {columns} FROM {table}")
                )
    except FileFailure as failure:
        if not failure.damaged:
            raise
        is_sound = False
    if not is_sound:
        file.mark_damaged()
    return is_sound


def _readable_rows(old: sqlite3.Connection, table: str, width: int) -> Iterator[tuple[Any, ...]]:
    """Walk a table in order. Past a damaged page, try the following numbers one by one."""
    after, step, misses = 0, _ROWS_AT_ONCE, 0
    while misses < _MOST_LOST_ROWS:
        try:
            sql = f"SELECT rowid, * FROM {table} WHERE rowid {'=' if step == 1 else '>='} ? ORDER BY rowid LIMIT ?"
            rows = old.execute(sql, (after + 1, step)).fetchall()
        except sqlite3.DatabaseError as error:
            if primary_code(error) in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY):
                raise
            after, step, misses = (after + 1, 1, misses + 1) if step == 1 else (after, 1, misses)
            continue
        if not rows and step > 1:
            return
        yield from (row[1:] for row in rows if len(row) == width + 1)
        after, step, misses = (rows[-1][0], _ROWS_AT_ONCE, 0) if rows else (after + 1, _ROWS_AT_ONCE, misses + 1)


def _put(new: sqlite3.Connection, table: str, row: tuple[Any, ...]) -> None:
    new.execute(f"INSERT OR IGNORE INTO {table} VALUES (?{', ?' * (len(row) - 1)})", row)


def _salvage_blocks(old: sqlite3.Connection, new: sqlite3.Connection) -> Counter[tuple[int, str]]:
    """Copy the sound blocks, and count their messages by profile and session."""
    counts: Counter[tuple[int, str]] = Counter()
    for row in _readable_rows(old, "blocks", 7):
        number, profile, session_id, _place, _size, packed, records = row
        if (
            packed
            and records
            and isinstance(profile, int)
            and isinstance(session_id, str)
            and _is_sound(packed, records)
        ):
            ids = [MessageHeader._make(header).id for header in unpack(packed)]
            _put(new, "blocks", row)
            sql = "INSERT OR IGNORE INTO messages SELECT ?, value, ?, key FROM json_each(?)"
            new.execute(sql, (profile, number, json.dumps(ids)))
            counts[profile, session_id] += len(ids)
    return counts


def _salvage(old: sqlite3.Connection, new: sqlite3.Connection, file: ArchiveFile) -> None:
    """Copy what can be read. Every session that its agent still has is then read again from there."""
    counts, now = _salvage_blocks(old, new), time.time_ns()
    for table, width in (("cursors", 2), ("prompts", 2), ("calls", 3), ("pictures", 4)):
        for row in _readable_rows(old, table, width):
            if table == "pictures" or _is_sound(row[-1]):
                _put(new, table, row)
    rows = map(SessionRow._make, _readable_rows(old, "sessions", len(SessionRow._fields)))
    sessions = {(row.profile, row.id): row for row in rows if isinstance(row.id, str) and isinstance(row.rows, int)}
    blank = pack(SessionVersions())
    for key in counts.keys() - sessions.keys():
        sessions[key] = SessionRow(None, *key, rows=counts[key], record=blank)
    for key, row in sessions.items():
        if row.record and row.pending != UNCOPIED:
            before = max(row.rows, row.rows_before_loss) if counts[key] < row.rows else row.rows_before_loss
            row = row._replace(rows=counts[key], rows_before_loss=before, edits=row.edits + 1)
        row = row._replace(record=row.record if _is_sound(row.record) else blank)
        if row.status in (PRESENT, IN_DOUBT):
            row = row._replace(status=IN_DOUBT, pending=max(row.pending, EDITED), version=None)
        _put(new, "sessions", row._replace(status=min(row.status, GONE) if not row.record else row.status))
    profiles = {row[0]: ProfileRow._make(row) for row in _readable_rows(old, "profiles", len(ProfileRow._fields))}
    for number in {profile for profile, _id in sessions} - profiles.keys():
        # It is known by its sessions alone, like one whose folder has moved.
        name, location = f"recovered-{number}", os.fsencode(file.path)
        ((highest,),) = new.execute("SELECT ifnull(max(id), 0) FROM messages WHERE profile = ?", (number,))
        series = highest // SERIES_SIZE // 2 * 2 + 2 * (highest >= SERIES_SIZE)
        profiles[number] = ProfileRow(
            number, "hermes", name, "hermes", file.path_for_homeless(number), location, "", series=series
        )
    for profile in profiles.values():
        _put(new, "profiles", profile._replace(epoch=now, stamp=None, change=now // 1000))
    for (uid,) in _readable_rows(old, "identity", 1):
        new.execute("UPDATE identity SET uid = ?", (uid,))
    # A block's number is never given out twice, since other processes may have it in their caches.
    new.execute("DELETE FROM sqlite_sequence WHERE name = 'blocks'")
    new.execute("INSERT INTO sqlite_sequence SELECT 'blocks', ifnull(max(number), 0) + 1000 FROM blocks")


def repair(file: ArchiveFile) -> None:
    """Rebuild a damaged archive from all that can be read. The damaged file stays beside it."""
    with file.locked():
        if not file.is_damaged:
            return
        file.close()
        aside = file.path.with_name(f"archive-damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.db")
        fresh = file.path.with_suffix(".new")
        try:
            for leftover in file.path.parent.glob(f"{fresh.name}*"):
                leftover.unlink()
            with closing(sqlite3.connect(make_private_file(fresh), isolation_level=None)) as new:
                migrate(new, VERSION_TABLE, MIGRATIONS, fresh)
                _rebuild(file, new, aside)
            fresh.unlink()
        except (OSError, sqlite3.Error) as error:
            raise FileFailure(file, error) from error
        file.mark_damaged(False)


def _rebuild(file: ArchiveFile, new: sqlite3.Connection, aside: Path) -> None:
    path = file.path
    with closing(sqlite3.connect(path, isolation_level=None, timeout=60)) as old:
        old.text_factory = lambda raw: raw.decode(errors="replace")
        try:
            old.execute("SELECT count(*) FROM sqlite_master").fetchall()
        except sqlite3.DatabaseError as error:
            if primary_code(error) not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            handled(error)
        else:
            new.execute("BEGIN")
            _salvage(old, new, file)
            new.execute("COMMIT")
            with closing(sqlite3.connect(make_private_file(aside))) as copy:
                old.backup(copy)
            # Through SQLite and in one transaction, since other processes may have the file open.
            new.backup(old)
            old.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            return
    for suffix in ("-wal", "-shm", ""):  # Not even its list of tables can be read.
        with tolerating(FileNotFoundError):
            os.replace(f"{path}{suffix}", f"{aside}{suffix}")
