"""Hermes behind the protocol that every reader follows: its database, and what is new in its log of model calls."""

import json
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from hermes_tui.config.profiles import Profile
from hermes_tui.errors import Damaged, StoreError
from hermes_tui.model import cells
from hermes_tui.model.call_log import MARKER, LoggedCall, logged_call
from hermes_tui.model.incoming import Changes, IncomingSession, Reader, Record, Retention
from hermes_tui.readers.hermes.changes import counts_in, digests, find_changes, version_of
from hermes_tui.readers.hermes.store import MessageCounts, Store, batches
from hermes_tui.system.log import suppress_and_log

_LOG_NAME = re.compile(r"agent\.log(?:\.(\d+))?")
_SIGN_BYTES = 256
_LONGEST_LINE = 4096


class LogMark(NamedTuple):
    """How far a file was read. It is known by its text, since rotation changes its name and may change its inode."""

    offset: int
    sign: int
    """A checksum of its first bytes, and of the last that were read."""


class LogReading(NamedTuple):
    before: LogMark | None
    """None for a file that is new to us, also one that was cut or written anew."""
    now: LogMark
    calls: list[LoggedCall]


def _log_files(database: Path) -> list[Path]:
    """List the logs, newest first: a file that is rotated meanwhile is then read twice rather than missed."""
    folder = database.parent / "logs"
    with suppress_and_log(OSError):
        found = filter(None, map(_LOG_NAME.fullmatch, os.listdir(folder)))
        paths = [folder / name[0] for name in sorted(found, key=lambda name: int(name[1] or 0))]
        return [path for path in paths if path.is_file()]
    return []


def _mark_at(file: BinaryIO, offset: int) -> LogMark:
    size, sign = min(offset, _SIGN_BYTES), 0
    for start in (0, offset - size):
        file.seek(start)
        sign = zlib.crc32(file.read(size), sign)
    return LogMark(offset, sign)


def _read_on(file: BinaryIO, before: LogMark | None) -> LogReading:
    """Read a log from its mark. A last line without its end is still being written, and is left for next time."""
    offset = position = file.seek(before.offset if before else 0)
    calls = []
    while line := file.readline(_LONGEST_LINE):
        if position == offset and MARKER in line and (call := logged_call(line.decode(errors="replace"))):
            calls.append(call)
        position += len(line)
        if line.endswith(b"\n"):
            offset = position
    return LogReading(before, _mark_at(file, offset), calls)


def read_logs(database: Path, marks: Iterable[LogMark]) -> Iterator[LogReading]:
    """Read what each log file has gained. A mark that does not come back belongs to a file that has gone."""
    unmatched = sorted(marks, reverse=True)
    seen: set[LogMark] = set()
    for path in _log_files(database):
        with suppress_and_log(OSError), path.open("rb") as file:
            before = next((mark for mark in unmatched if _mark_at(file, mark.offset) == mark), None)
            reading = _read_on(file, before)
            if reading.now.offset and reading.now not in seen:
                seen.add(reading.now)
                unmatched = [mark for mark in unmatched if mark != before]
                yield reading


PICTURE_FOLDERS = ("cache", "image_cache", "images", "browser_screenshots")
_ROWS_PER_STATEMENT = 2000
"""Few enough not to hold up Hermes' checkpoints."""
_TAIL_ABOVE_ROWS = 200
_INDEXES_CHECKED_ABOVE_ROWS = 20_000


class HermesReader(Reader):
    """Reads a profile's `state.db`, its log of model calls and its pictures."""

    def __init__(self, profile: Profile, *, is_input: bool = False) -> None:
        self._profile = profile
        self._is_input = is_input
        self._store: Store | None = None
        self._rows_read = 0

    @property
    def store(self) -> Store:
        """The database as it is now."""
        if self._store is None:
            self._store = Store(self._profile.database, is_input=self._is_input)
        self._store.refresh()
        return self._store

    def changes(self, cursor: Mapping[str, Any], versions: Mapping[str, str | None]) -> Changes:
        # The log is read first, so that the session of each of its calls is among those that are found.
        logs = [*read_logs(self._profile.database, map(LogMark._make, cursor.get("logs", ())))]
        store = self.store
        stamp = store.database.stamp()
        state = {"logs": [each.now for each in logs], "stamp": list(stamp) if stamp.settled else None}
        if cursor.get("stamp") == list(stamp) and all(versions.values()) and not store.database.damage.found_at():
            changes = Changes(dict(cursor), set(versions), [], files="untouched")
        else:
            changes = find_changes(store, cursor, versions)
            self.__dict__.pop("_picture_files", None)
        return changes._replace(cursor=changes.cursor | state, calls=[call for each in logs for call in each.calls])

    def changes_near(self, cursor: Mapping[str, Any], versions: Mapping[str, str | None]) -> Changes | None:
        store = self.store
        given = store.last_id_given() or 0
        if cursor and (cursor.get("inode") != store.database.stamp().inode or given < cursor["given"]):
            return None
        now = {session.id: session.version for session in self.sessions(self._with_relatives(set(versions)))}
        if store.database.damaged or store.database.damage.found_at() or not now.keys() >= versions.keys():
            return None
        changed = [key for key, version in now.items() if versions.get(key) != version]
        return Changes({**cursor, "given": given} if cursor else {}, set(now), changed)

    def newest(self, count: int) -> list[str]:
        database, found = self.store.database, set[str]()
        with suppress_and_log(Damaged):
            rows = database.query("SELECT rowid, id FROM sessions ORDER BY rowid DESC LIMIT 5")
            found.update(cells.key(key, rowid) for rowid, key in rows)
            below, sql = 2**63 - 1, "SELECT session_id, id FROM messages WHERE id < ? ORDER BY id DESC LIMIT 64"
            while len(found) < count and (rows := database.query(sql, (below,))):
                found.update(cells.key(key) for key, _id in rows)
                below = rows[-1][1]
        return self._with_relatives(found)

    def _with_relatives(self, found: set[str]) -> list[str]:
        database, parent = (store := self.store).database, store.schema.column("sessions", "parent_session_id")
        frontier = set(found)
        while frontier:
            wanted = (cells.among(column, batch) for batch in batches(frontier) for column in ("id", parent))
            links = (link for each in wanted for link in database.salvage(f"id, {parent}", "sessions", *each))
            frontier = {cells.key(key) for link in links for key in link if key is not None} - found
            found |= frontier
        return sorted(found)

    def _sessions(self, ids: Iterable[str]) -> Iterator[tuple[IncomingSession, MessageCounts, int | None]]:
        store = self.store
        for batch in batches(ids):
            known = digests(store, batch)  # First, so that a write which lands in between is found next time.
            yield from ((session, counts, known.get(session.id)) for session, counts in store.incoming(batch))

    def sessions(self, ids: Sequence[str] | None = None) -> Iterator[IncomingSession]:
        every = ids if ids is not None else {**digests(self.store), **self.store.message_counts()}
        for session, counts, digest in self._sessions(every):
            yield session._replace(version=version_of(digest, counts, session.columns.get("transcript_revision")))

    def read(self, versions: Mapping[str, str | None]) -> Iterator[IncomingSession]:
        store, rows = self.store, 0
        waiting: list[tuple[IncomingSession, int | None]] = []
        for session, counts, digest in self._sessions(versions):
            if before := self._unchanged_start(session, versions[session.id]):
                yield self._with_messages(session, digest, store.messages([session.id], before.last_id), before)
                continue
            waiting.append((session, digest))
            if (rows := rows + counts.rows) > _ROWS_PER_STATEMENT:
                yield from self._whole(waiting, rows)
                waiting, rows = [], 0
        yield from self._whole(waiting, rows)

    def _whole(self, sessions: Sequence[tuple[IncomingSession, int | None]], rows: int) -> Iterator[IncomingSession]:
        store = self.store
        self._rows_read += rows
        if self._rows_read > _INDEXES_CHECKED_ABOVE_ROWS:
            store.database.check_indexes()
        for batch in (sessions[start : start + 500] for start in range(0, len(sessions), 500)):
            messages = store.messages([session.id for session, _digest in batch])
            yield from (self._with_messages(session, digest, messages, None) for session, digest in batch)

    def _unchanged_start(self, session: IncomingSession, version: str | None) -> MessageCounts | None:
        """Give the counts of a long session's earlier messages, if they are all still there as they were."""
        if not version or session.tally.rows < _TAIL_ABOVE_ROWS or self.store.database.damaged:
            return None
        before, revision = counts_in(version)
        condition, values = cells.among("session_id", [session.id])
        now = self.store.message_counts(f"{condition} AND id <= {before.last_id}", values).get(session.id)
        is_same = now and now[:3] == before[:3] and revision == cells.count(session.columns.get("transcript_revision"))
        return before if is_same else None

    def _with_messages(
        self,
        session: IncomingSession,
        digest: int | None,
        found: Mapping[str, list[Record]],
        start: MessageCounts | None,
    ) -> IncomingSession:
        records, before = found.get(session.id, []), start or MessageCounts()
        counts = MessageCounts(
            before.rows + len(records),
            max((each["id"] for each in records), default=before.last_id),
            before.inactive_id_sum + sum(each["id"] for each in records if each.get("active") == 0),
        )
        database = self.store.database
        return session._replace(
            messages=records,
            version=version_of(digest, counts, session.columns.get("transcript_revision")),
            is_tail=start is not None,
            is_partial=database.damaged or database.damage.found_at() is not None,
        )

    def records(self, ids: Sequence[int]) -> dict[int, Record]:
        with suppress_and_log(StoreError), (store := self._store or self.store).database.without_waiting():
            store.refresh()
            return {record["id"]: record for record in store.records_by_id(ids)}
        return {}

    @cached_property
    def _picture_files(self) -> dict[str, list[Path]]:
        """List the profile's pictures by name, also as JSON spells it. A path in a message is never opened."""
        from hermes_tui.model.pictures import SUFFIXES  # A sync that copies no message does without it.

        found: dict[str, list[Path]] = {}
        for folder, _folders, names in (
            step for name in PICTURE_FOLDERS for step in os.walk(self._profile.folder / name)
        ):
            for path in (Path(folder, name) for name in names if name.lower().endswith(SUFFIXES)):
                once = json.dumps(path.name)[1:-1]
                for spelling in (
                    {path.name, once, json.dumps(once)[1:-1]} if path.is_file() and not path.is_symlink() else ()
                ):
                    found.setdefault(spelling, []).append(path)
        return found

    def pictures(self, records: Iterable[Record]) -> Iterator[Path]:
        if not (files := self._picture_files):
            return
        suffixes = re.compile(f"(?:{'|'.join(map(re.escape, {name[name.rindex('.') :] for name in files}))})\\b")
        for text in (cells.text(record.get(name)) or "" for record in records for name in ("content", "tool_calls")):
            for end in (found.end() for found in suffixes.finditer(text)):
                path = text[max(0, end - 1000) : end].rpartition("/")[2]
                # A backslash is a separator on Windows, but also opens JSON's escapes.
                names = (path, *(path[found.end() :] for found in re.finditer(r"\\", path)))
                yield from (file for name in names for file in files.get(name, ()))

    def retention(self) -> Retention:
        from hermes_tui.config.pruning import pruning_settings

        profile = self._profile
        is_a_home = profile.database.name == "state.db" and (profile.folder / "config.yaml").exists()
        if not (profile.kind == "hermes" or (profile.kind == "file" and is_a_home)):
            return Retention()
        store, (is_on, days) = self.store, pruning_settings(profile.folder)
        is_current = store.schema.has("messages", "message_uid")
        if is_on is False or days < 0:
            return Retention(None, "idle_since" if is_current else "ended_part_since")
        if is_current:
            return Retention(days)
        return Retention(days if is_on or self._pruned_lately() else None, "ended_part_since", days)

    def _pruned_lately(self) -> bool:
        with suppress_and_log(Damaged):
            if "state_meta" in self.store.schema.objects:
                for (last,) in self.store.database.query("SELECT value FROM state_meta WHERE key = 'last_auto_prune'"):
                    return time.time() - (cells.moment(last) or 0) < 30 * 86400
        return False

    def close(self) -> None:
        """Let go of the file: Hermes' prune and optimize refuse to run while another process has it open."""
        if self._store:
            self._store.close()
