"""Changing one profile's sessions, messages and pictures in the archive."""

import hashlib
import json
import os
import shutil
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hermes_tui.archive.blocks import BLOCK_BYTES, encode, pack, pack_encoded
from hermes_tui.archive.file import WRITE_TIMEOUT, ArchiveFile
from hermes_tui.archive.layout import IN_DOUBT, SERIES_SIZE, MessageHeader, ProfileRow, SessionRow
from hermes_tui.archive.reading import Block, Records, SessionVersions
from hermes_tui.model.columns import parent_of
from hermes_tui.model.incoming import Record
from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import AMONG

if TYPE_CHECKING:
    from hermes_tui.model.call_log import LoggedCall

_TABLES_BY_SESSION = ("blocks", "calls", "pictures")
_PUT_SESSION = (
    f"REPLACE INTO sessions ({', '.join(SessionRow._fields)}) VALUES (?{', ?' * (len(SessionRow._fields) - 1)})"
)


class IdInUse(Exception):
    """A message came under an id that another session's message has."""


class ArchiveWriter:
    """Changes one profile within one transaction. `records` reads what it has written so far."""

    def __init__(self, records: Records, connection: sqlite3.Connection) -> None:
        self.records = records
        self.connection = connection
        self.profile = records.profile
        self.state = records.state()
        self._last_prompt: tuple[object, bytes | None] = None, None

    def set_state(self, **values: Any) -> None:
        self.state = self.state._replace(**values)

    def set_cursor(self, cursor: dict[str, Any]) -> None:
        self.connection.execute("REPLACE INTO cursors VALUES (?, ?)", (self.profile, pack(cursor)))

    def next_change(self) -> int:
        """Number a change. It follows the clock, so that a backup of the archive, put back, repeats no number."""
        self.set_state(change=max(self.state.change + 1, time.time_ns() // 1000))
        return self.state.change

    def new_id(self, *, imported: bool) -> int:
        """Number a message that came without an id."""
        self.set_state(last_id=self.state.last_id + 1)
        return self.state.last_id + (self.state.series + 2) * SERIES_SIZE * imported

    def update_sessions(self, ids: Iterable[str], assignments: str, *values: object, shows: bool = False) -> None:
        """Set columns of many sessions. If that `shows` in the list, the index is told."""
        change = f", change = {self.next_change()}" if shows else ""
        sql = f"UPDATE sessions SET {assignments}{change} WHERE profile = ? AND id {AMONG}"
        self.connection.execute(sql, (*values, self.profile, json.dumps([*ids])))

    def put_session(self, before: SessionRow, row: SessionRow, versions: SessionVersions | None = None) -> None:
        """Store a session's row if it differs from `before`, and with `versions` its record too."""
        if versions is not None and (not before.record or versions != self.records.versions(before)):
            row = row._replace(record=pack(versions), parent=parent_of(versions.ours.columns))
            self.records.file.holds_replaced_text |= bool(before.record) and _texts_differ(
                self.records, before, versions
            )
        if row._replace(version=before.version, compared=before.compared) != before or before.number is None:
            row = row._replace(change=self.next_change())
        if row != before:
            self.connection.execute(_PUT_SESSION, row)
        if before.prompt and before.prompt != row.prompt:
            sql = "DELETE FROM prompts WHERE hash = ?1 AND NOT EXISTS (SELECT 1 FROM sessions WHERE prompt = ?1)"
            self.records.file.holds_replaced_text |= self.connection.execute(sql, (before.prompt,)).rowcount > 0
            self._last_prompt = None, None

    def put_prompt(self, prompt: object) -> bytes | None:
        """Store a system prompt once, however many sessions share it, and give its hash."""
        if prompt != self._last_prompt[0]:
            digest = None if prompt is None else hashlib.sha256(encode(prompt)).digest()
            if digest and not self.connection.execute("SELECT 1 FROM prompts WHERE hash = ?", (digest,)).fetchall():
                self.connection.execute("INSERT INTO prompts VALUES (?, ?)", (digest, pack(prompt)))
            self._last_prompt = prompt, digest
        return self._last_prompt[1]

    def add_calls(self, calls: "Iterable[LoggedCall]") -> None:
        """Store the logged calls of the sessions that we hold."""
        by_session = defaultdict(set)
        for call in calls:
            by_session[call.session].add(call)
        held = self.records.session_ids(f"id {AMONG} AND record IS NOT NULL", json.dumps([*by_session]))
        known = self.records.calls(held)
        grown = [key for key in held if not by_session[key].issubset(known.get(key, ()))]
        for key in grown:
            every = sorted(by_session[key].union(known.get(key, ())), key=lambda call: (call.clock, call.number))
            data = pack([call[1:] for call in every])
            self.connection.execute("REPLACE INTO calls VALUES (?, ?, ?)", (self.profile, key, data))
        if grown:
            self.update_sessions(grown, "edits = edits", shows=True)

    def drop_calls(self, session_id: str) -> None:
        self.connection.execute("DELETE FROM calls WHERE profile = ? AND session = ?", (self.profile, session_id))

    def add_picture(self, session_id: str, relative: str, source: Path) -> None:
        """Copy a picture, since agents empty their folders. `relative` is its path in the profile's folder."""
        key, folder = (self.profile, session_id, relative), self.records.file.pictures
        if self.connection.execute("SELECT 1 FROM pictures WHERE (profile, session, path) = (?, ?, ?)", key).fetchall():
            return
        with suppress_and_log(FileNotFoundError, PermissionError):
            with source.open("rb") as picture:
                name = hashlib.file_digest(picture, "sha256").hexdigest() + source.suffix.lower()
            if not (folder / name).exists():
                copy_whole(source, folder / name)
            self.connection.execute("INSERT INTO pictures VALUES (?, ?, ?, ?)", (*key, name))

    def put_messages(
        self, session_id: str, old: Sequence[Block], messages: Iterable[tuple[MessageHeader, Record | None]]
    ) -> bool:
        """Make these a session's messages, and say whether anything changed.

        A record of None stands for the one that is stored under the header's id. The blocks before the first
        difference stay as they are.
        """
        places = {header.id: (block, at) for block in old for at, header in enumerate(block.headers)}
        remaining = iter(messages)
        before = [header for block in old for header in block.headers]
        same, first = 0, None
        for header, record in remaining:
            if record is not None or same == len(before) or header != before[same]:
                first = header, record
                break
            same += 1
        if first is None and same == len(before):
            return False
        # The last block is filled up, so that single appended messages do not each get one.
        start, count = places[before[min(same, len(before) - 1)].id] if before else (None, 0)
        again = before[same - count - (same == len(before)) : same] if start else []
        replaced = old[old.index(start) :] if start else old
        self._drop_ids(replaced)
        place = max((block.place for block in old), default=0)
        headers: list[MessageHeader] = []
        encoded: list[bytes] = []
        size = 0
        for part in ([(header, None) for header in again], [first] if first else [], remaining):
            for header, record in part:
                if record is None:
                    record = self.stored_record(*places[header.id])
                headers.append(header)
                encoded.append(data := encode(record))
                if (size := size + len(data)) > BLOCK_BYTES:
                    self._add_block(session_id, place := place + 1, headers, encoded)
                    headers, encoded, size = [], [], 0
        if headers:
            self._add_block(session_id, place + 1, headers, encoded)
        self.connection.executemany("DELETE FROM blocks WHERE number = ?", [(block.number,) for block in replaced])
        return True

    def stored_record(self, block: Block, position: int) -> Record:
        with self.records.file.decoding():  # A damaged block must not be written anew as if it were empty.
            return self.records.block_records(block.number)[position]

    def _drop_ids(self, blocks: Iterable[Block]) -> None:
        ids = [(self.profile, header.id) for block in blocks for header in block.headers]
        self.connection.executemany("DELETE FROM messages WHERE profile = ? AND id = ?", ids)

    def _add_block(self, session_id: str, place: int, headers: list[MessageHeader], encoded: list[bytes]) -> None:
        values = (
            self.profile,
            session_id,
            place,
            sum(map(len, encoded)),
            pack([*map(list, headers)]),
            pack_encoded(encoded),
        )
        number = self.connection.execute("INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?)", values).lastrowid
        self._add_ids(number or 0, headers)

    def _add_ids(self, block: int, headers: Sequence[MessageHeader]) -> None:
        sql = "INSERT OR IGNORE INTO messages SELECT ?, value, ?, key FROM json_each(?)"
        ids = json.dumps([header.id for header in headers])
        if self.connection.execute(sql, (self.profile, block, ids)).rowcount < len(headers):
            raise IdInUse

    def begin_series(self) -> int:
        """Move every message out of the agent's ids, which it gives out anew. Returns what was added to them."""
        shift = (self.state.series + 1) * SERIES_SIZE
        self.connection.execute("DELETE FROM messages WHERE profile = ?", (self.profile,))
        for session_id in self.records.session_ids("1"):
            for number, _place, old in self.records.blocks(session_id):
                headers = [each._replace(id=each.id + shift) if each.id < SERIES_SIZE else each for each in old]
                if headers != old:
                    self.connection.execute("UPDATE blocks SET headers = ? WHERE number = ?", (pack(headers), number))
                self._add_ids(number, headers)
        self.set_state(series=self.state.series + 2, epoch=time.time_ns())
        return shift

    def copy_from(self, origin: ProfileRow) -> None:
        """Fill an empty profile with another's sessions and switches. The next sync reads every session again."""
        columns = ", ".join(SessionRow._fields[2:])
        for sql in (
            f"INSERT INTO sessions SELECT NULL, ?1, {columns} FROM sessions WHERE profile = ?2",
            "INSERT INTO blocks SELECT NULL, ?1, session, place, size, headers, records FROM blocks WHERE profile = ?2",
            """INSERT INTO messages SELECT ?1, id, ours.number, position FROM messages m
                JOIN blocks theirs ON theirs.number = m.block
                JOIN blocks ours ON (ours.profile, ours.session, ours.place) = (?1, theirs.session, theirs.place)
                WHERE m.profile = ?2""",
            "INSERT INTO calls SELECT ?1, session, data FROM calls WHERE profile = ?2",
            "INSERT INTO pictures SELECT ?1, session, path, file FROM pictures WHERE profile = ?2",
        ):
            self.connection.execute(sql, (self.profile, origin.number))
        self.update_sessions(self.records.session_ids("1"), f"status = max(status, {IN_DOUBT}), version = NULL")
        inherited = ("keeping", "left_out", "announced", "series", "last_id", "change", "generation")
        self.set_state(**{name: getattr(origin, name) for name in inherited})

    def rename_session(self, old: str, new: str) -> None:
        for table, column in (("sessions", "id"), *((table, "session") for table in _TABLES_BY_SESSION)):
            sql = f"UPDATE {table} SET {column} = ? WHERE profile = ? AND {column} = ?"
            self.connection.execute(sql, (new, self.profile, old))

    def erase(self, row: SessionRow, forgotten: bytes | None = None) -> None:
        """Remove all of a session but its id."""
        self._drop_ids(self.records.blocks(row.id))
        for table in _TABLES_BY_SESSION:
            self.connection.execute(f"DELETE FROM {table} WHERE profile = ? AND session = ?", (self.profile, row.id))
        marker = SessionRow(row.number, row.profile, row.id, forgotten=forgotten or row.forgotten)
        self.put_session(row, marker._replace(revision=row.revision + 1, edits=row.edits + 1))
        self.records.file.holds_replaced_text = True


def _texts_differ(records: Records, before: SessionRow, versions: SessionVersions) -> bool:
    old, new = records.versions(before).ours.columns, versions.ours.columns
    return any(isinstance(cell, str) and cell != new.get(name) for name, cell in old.items())


_open_writers: dict[tuple[sqlite3.Connection, int], ArchiveWriter] = {}


@contextmanager
def writing(records: Records, timeout: float = WRITE_TIMEOUT) -> Iterator[ArchiveWriter]:
    """Change the profile in one transaction, under the archive's lock, or join the change that is under way."""
    with records.file.writing(timeout) as connection:
        # A second writer would give out the first one's message ids again.
        if outer := _open_writers.get(key := (connection, records.profile)):
            yield outer
            return
        writer = _open_writers[key] = ArchiveWriter(records, connection)
        before = writer.state
        try:
            yield writer
        finally:
            del _open_writers[key]
        if changed := {
            name: new for name, old, new in zip(before._fields, before, writer.state, strict=True) if new != old
        }:
            records.file.update_profile(records.profile, **changed)


def copy_whole(source: Path, target: Path) -> None:
    """Copy a file so that a crash leaves all of it or nothing."""
    unfinished = make_private_file(target.with_name(f"{target.name}.part"))
    shutil.copyfile(source, unfinished)
    with unfinished.open("r+b") as written:
        os.fsync(written.fileno())
    os.replace(unfinished, target)


def drop_unused_pictures(file: ArchiveFile) -> None:
    with file.writing(), suppress_and_log(FileNotFoundError):
        used = {name for (name,) in file.query("SELECT file FROM pictures")}
        for path in file.pictures.iterdir():
            if path.name not in used:
                path.unlink()
