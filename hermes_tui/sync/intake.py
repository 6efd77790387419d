"""Noting in the archive which sessions went, which are new, which must be read, and which are kept for good."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence

from hermes_tui.archive.layout import (
    APPENDED,
    CURRENT,
    DELETED,
    EDITED,
    GONE,
    IN_DOUBT,
    MISSING,
    PRESENT,
    UNCOPIED,
    SessionRow,
)
from hermes_tui.archive.reading import SessionVersions
from hermes_tui.archive.writing import Writer
from hermes_tui.model.columns import parent_of
from hermes_tui.model.incoming import Changes, Reader
from hermes_tui.model.lineage import Evidence, Lineage
from hermes_tui.model.records import Row
from hermes_tui.sync.forgetting import inherited_from, is_never_kept
from hermes_tui.sync.losses import drop_passing
from hermes_tui.sync.sessions import split_prompt
from hermes_tui.system.sqlite import AMONG

_HAS_NO_BLOCKS = "NOT EXISTS (SELECT 1 FROM blocks WHERE (profile, session) = (sessions.profile, sessions.id))"


class Intake:
    """Notes a reader's changes in one transaction."""

    def __init__(self, writer: Writer, reader: Reader, copy: Callable[[Sequence[str]], None]) -> None:
        """`copy` brings the messages of sessions that cannot wait."""
        self._writer = writer
        self._records = writer.records
        self._reader = reader
        self._copy = copy

    def note_absence(self, known: Collection[str]) -> None:
        """Take in files that are missing or unreadable. They prove nothing, so nothing is called deleted."""
        if known:
            self._mark_lost(known, GONE)
            self._writer.set_cursor(self._records.cursor() | {"stamp": None, "inode": None})
        for row in filter(is_never_kept, self._records.session_rows("forgotten NOT NULL AND record NOT NULL")):
            self._writer.erase(row)

    def note_losses(self, changes: Changes, known: Collection[str]) -> None:
        """Take in the sessions that have left the files. Only one that left a sound file may have been deleted."""
        writer, files = self._writer, changes.files
        if files in ("replaced", "damaged"):
            writer.update_sessions(known, f"status = max(status, {IN_DOUBT})")
        if missing := set(known) - changes.present:
            self._mark_lost(missing, MISSING if files == "same" else GONE)
        if files != "damaged" and (missing or files != "same"):
            for row in self._records.session_rows(f"status = {GONE} AND lasting IS NOT NULL AND record IS NOT NULL"):
                if row.id not in changes.present:
                    drop_passing(writer, row)

    def _mark_lost(self, ids: Collection[str], status: int) -> None:
        never_read = self._records.session_ids(f"pending AND id {AMONG} AND {_HAS_NO_BLOCKS}", json.dumps([*ids]))
        self._writer.update_sessions(never_read, "rows_before_loss = max(rows, rows_before_loss), rows = 0")
        lost = f"status = max(status, {status}), pending = {CURRENT}, version = NULL"
        self._writer.update_sessions(ids, lost, shows=True)

    def note_arrivals(self, changes: Changes) -> None:
        """Add the new sessions, and mark the changed ones as still to be read."""
        writer, records, changed = self._writer, self._records, json.dumps(changes.changed)
        held = set(records.session_ids(f"id {AMONG} AND (record NOT NULL OR forgotten NOT NULL)", changed))
        for ids, pending in ((held - changes.edited, APPENDED), (held & changes.edited, EDITED)):
            writer.update_sessions(ids, f"pending = iif(pending = {UNCOPIED}, {EDITED}, max(pending, {pending}))")
        # One from the trash stays there until its messages have been seen.
        if returned := records.session_ids(f"status > {IN_DOUBT} AND status < {DELETED} AND id {AMONG}", changed):
            writer.update_sessions(held.intersection(returned), f"status = {IN_DOUBT}, version = NULL", shows=True)
        self.add_sessions([key for key in changes.changed if key not in held])
        writer.add_calls(changes.calls)
        writer.set_cursor(changes.cursor)
        if changes.deleted:
            self._move_to_trash([*changes.deleted])

    def _move_to_trash(self, ids: Sequence[str]) -> None:
        """Take in sessions that the agent marks as deleted, whose last messages it may still have."""
        self._copy(ids)
        held = self._records.session_ids(f"record IS NOT NULL AND id {AMONG}", json.dumps(ids))
        self._writer.update_sessions(held, f"status = {DELETED}, pending = {CURRENT}, version = NULL", shows=True)
        for key in held:
            drop_passing(self._writer, self._records.session_row(key))

    def add_sessions(self, ids: Sequence[str]) -> None:
        """Store new sessions' own rows, which is enough to list them."""
        if not ids:
            return
        writer, records, children = self._writer, self._records, []
        forgotten = {row.id: row.forgotten for row in records.session_rows("forgotten IS NOT NULL")}
        markers = {row.id: row for row in records.session_rows(f"id {AMONG}", json.dumps(ids))}
        for session in self._reader.sessions(ids):
            before = markers.get(session.id) or SessionRow(None, writer.profile, session.id)
            row = before._replace(status=PRESENT, lasting=None if writer.state.keeping else 0)
            if (parent := parent_of(session.columns)) and (mark := forgotten.get(parent)):
                forgotten[session.id] = inherited_from(mark)
                writer.put_session(before, row._replace(pending=EDITED, forgotten=forgotten[session.id]))
                continue
            record, prompt = split_prompt(session)
            row = row._replace(
                pending=UNCOPIED if session.tally.rows else CURRENT,
                prompt=writer.put_prompt(prompt),
                version=session.version,
                rows=session.tally.rows,
                last_time=session.tally.last_time,
            )
            writer.put_session(before, row, SessionVersions(record))
            if parent is not None:
                children.append(session.id)
        # Lineage reads the messages of the few families that the rows leave in doubt, so those are needed at once.
        Lineage(records.sessions(records.relatives(children)).values(), Evidence(self._rows_once_copied))
        if writer.state.keeping and (unwanted := unwanted_among(writer, ids)):
            writer.update_sessions(unwanted, "lasting = 0", shows=True)

    def _rows_once_copied(self, session_id: str, role: str) -> Iterator[Row]:
        self._copy([session_id])
        return self._records.rows_by(session_id, role)


def unwanted_among(writer: Writer, ids: Collection[str]) -> list[str]:
    """Find the sessions that are not to be kept. A sub-agent or a continuation goes the way of its conversation."""
    sources = json.loads(writer.state.left_out)
    if not (writer.state.keeping and sources):
        return [] if writer.state.keeping else [*ids]
    lineage = writer.records.lineage(ids)
    found = (key for key in ids if key in lineage.sessions)
    return [key for key in found if lineage.sessions[lineage.root_of(key)].source in sources]


def apply_switches(writer: Writer, left_out: Sequence[str], keeping: bool | None = None) -> None:
    """Store the switches. What is wanted now stays for good, and what no longer is stays as far as it has come."""
    records, before = writer.records, writer.state
    writer.set_state(left_out=json.dumps(sorted(left_out)), keeping=before.keeping if keeping is None else keeping)
    if writer.state == before:
        return
    every = records.session_ids("record IS NOT NULL")
    unwanted = set(unwanted_among(writer, every))
    unwanted.update(row.id for row in records.session_rows("forgotten IS NOT NULL") if is_never_kept(row))
    writer.update_sessions(set(every) - unwanted, "lasting = NULL", shows=True)
    present = unwanted.intersection(records.session_ids(f"status <= {IN_DOUBT} AND lasting IS NULL"))
    writer.update_sessions(present, f"lasting = rows * (pending <> {UNCOPIED})", shows=True)
