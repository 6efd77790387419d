"""Noting which sessions are new, changed or gone, whether age or a person took those, and which are kept for good."""

import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import count

from hermes_tui.archive.layout import (
    APPENDED,
    CURRENT,
    DELETED,
    EDITED,
    GONE,
    IN_DOUBT,
    MISSING,
    PRESENT,
    STAYS,
    UNCOPIED,
    SessionRow,
)
from hermes_tui.archive.reading import Records, SessionVersions
from hermes_tui.archive.writing import ArchiveWriter
from hermes_tui.model.columns import parent_of
from hermes_tui.model.incoming import Changes, Reader, Retention
from hermes_tui.model.lineage import Evidence, Lineage
from hermes_tui.model.records import Conversation, Link, Row, Session
from hermes_tui.sync.forgetting import inherited_from, is_never_kept
from hermes_tui.sync.messages import MessageMerge
from hermes_tui.sync.sessions import less_spending, spending_of, split_prompt
from hermes_tui.system.sqlite import AMONG
from hermes_tui.text.figures import DAY

PRUNED_BY_HAND_AFTER_DAYS = 14


def _age_counts_from(session: Session, chain: Conversation, retention: Retention) -> float:
    """Give the time from which a prune counts a session's age: its start, or its chain's last activity."""
    by_start = retention.counts_from == "ended_part_since"
    return (session.started_at if by_start else chain.last_active) or session.last_active or 0


def _oldest_left(writer: ArchiveWriter, retention: Retention) -> dict[str, float]:
    """Give, for each source, the time of the oldest session that a prune could have taken and did not."""
    present = set(writer.records.session_ids(f"status <= {IN_DOUBT} AND record IS NOT NULL"))
    lineage, oldest = writer.records.lineage(present), dict[str, float]()
    for start in {lineage.chain_start(key) for key in present}:
        chain = lineage.conversation(start)
        parts = [lineage.sessions[key] for key in chain.chain if key in present]
        by_start = retention.counts_from == "ended_part_since"
        if not chain.pinned and not chain.archived and (by_start or chain.idle_since is not None):
            for part in (part for part in parts if part.ended_at is not None):
                since = max(_age_counts_from(part, chain, retention), 0 if by_start else chain.idle_since or 0)
                oldest[part.source] = min(since, oldest.get(part.source, since))
    return oldest


def _age_took(lineage: Lineage, key: str, retention: Retention, oldest_left: Callable[[], dict[str, float]]) -> bool:
    """Whether the agent's retention was due for a missing session, or it looks like a prune by hand."""
    session, chain = lineage.sessions[key], lineage.conversation(lineage.chain_start(key))
    if session.pinned:
        return False
    since, now = _age_counts_from(session, chain, retention), time.time()
    has_ended = (session.ended_at if retention.counts_from == "ended_part_since" else chain.idle_since) is not None
    if retention.days is not None and has_ended and since + int(retention.days) * DAY <= now:
        return True
    idle_since = session.last_active if retention.counts_from == "ended_part_since" else chain.last_active
    is_idle = (idle_since or 0) + PRUNED_BY_HAND_AFTER_DAYS * DAY <= now
    return is_idle and oldest_left().get(session.source, since) >= since


def was_seen_in_agent(records: Records, row: SessionRow) -> bool:
    """Whether the agent had any of a session's messages at the last sync. If not, nobody can have deleted them."""
    return not row.only_here or any(header.fate == STAYS for header in records.headers(row.id))


def drop_unkept(writer: ArchiveWriter, row: SessionRow) -> SessionRow | None:
    """Erase what was only held while the agent had it. Returns the row, unless that was all of it."""
    if row.lasting == 0:
        writer.erase(row)
        return None
    if row.lasting is None:
        return row
    merge = MessageMerge(writer, row)
    merge.edited = len(merge.old) > row.lasting
    shorter = merge.write((header, None) for header in merge.old[: row.lasting])._replace(lasting=None)
    writer.put_session(row, shorter)
    return shorter


def judge_missing(
    writer: ArchiveWriter,
    rows: Sequence[SessionRow],
    retention: Retention,
    *,
    aged: Collection[str] = (),
    deleted: Collection[str] = (),
) -> None:
    """Move each missing session to the trash, unless age took it or it was empty. Of some, the cause may be known."""
    records = writer.records
    lineage = records.lineage(row.id for row in rows)
    oldest_left = cache(lambda: _oldest_left(writer, retention))

    def verdict(key: str) -> int:
        is_old = key not in deleted and (key in aged or _age_took(lineage, key, retention, oldest_left))
        # Only Hermes lets a person delete a sub-agent alone. With the others it shares its parent's fate.
        is_cleared = writer.state.agent != "hermes" and lineage.links.get(key) is Link.SUBAGENT
        return GONE if is_old or is_cleared else DELETED

    verdicts = {row.id: verdict(row.id) for row in rows if row.id in lineage.sessions}
    for row in rows:
        is_empty = not (row.rows or row.rows_before_loss)
        # Hermes clears away empty sessions itself. One that links the parts of a chain has to stay.
        if row.id not in verdicts or (is_empty and not lineage.children.get(row.id)):
            writer.erase(row)
        elif kept := drop_unkept(writer, row):
            status = verdicts[row.id] if not is_empty and was_seen_in_agent(records, kept) else GONE
            writer.put_session(records.session_row(row.id), kept._replace(status=status, pending=CURRENT, version=None))


def set_aside(writer: ArchiveWriter, row: SessionRow, *, with_spending: bool) -> SessionRow:
    """Give a session in the trash another id, since the agent goes on under its own. Returns an empty row for that."""
    records = writer.records
    key = next(key for n in count(1) if records.session_row(key := f"{row.id}_deleted{n}").number is None)
    writer.rename_session(row.id, key)
    ours = records.versions(row).ours
    if not with_spending:
        ours = less_spending(ours, spending_of(ours))
    # The trash takes a conversation whole, so the links to what is not in it are cut.
    parent = row.parent if row.parent and records.session_row(row.parent).status == DELETED else None
    ours = ours._replace(columns={**ours.columns, "id": key, "parent_session_id": parent})
    renamed = row._replace(id=key)
    writer.put_session(renamed, renamed._replace(pending=CURRENT, version=None), SessionVersions(ours))
    for child in records.session_rows(f"parent = ? AND status = {DELETED}", row.id):
        own = records.versions(child).ours
        writer.put_session(
            child, child, SessionVersions(own._replace(columns={**own.columns, "parent_session_id": key}))
        )
    return SessionRow(
        None, row.profile, row.id, forgotten=row.forgotten, revision=row.revision + 1, edits=row.edits + 1
    )


_HAS_NO_BLOCKS = "NOT EXISTS (SELECT 1 FROM blocks WHERE (profile, session) = (sessions.profile, sessions.id))"


class Intake:
    """Notes a reader's changes in one transaction."""

    def __init__(self, writer: ArchiveWriter, reader: Reader, copy: Callable[[Sequence[str]], None]) -> None:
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
                    drop_unkept(writer, row)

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
            drop_unkept(self._writer, self._records.session_row(key))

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


def unwanted_among(writer: ArchiveWriter, ids: Collection[str]) -> list[str]:
    """Find the sessions that are not to be kept. A sub-agent or a continuation goes the way of its conversation."""
    sources = json.loads(writer.state.left_out)
    if not (writer.state.keeping and sources):
        return [] if writer.state.keeping else [*ids]
    lineage = writer.records.lineage(ids)
    found = (key for key in ids if key in lineage.sessions)
    return [key for key in found if lineage.sessions[lineage.root_of(key)].source in sources]


def apply_switches(writer: ArchiveWriter, left_out: Sequence[str], keeping: bool | None = None) -> None:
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
