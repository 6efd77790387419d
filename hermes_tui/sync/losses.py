"""Deciding what it means that a session has left a sound file: age took it, or a person deleted it."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import count

from hermes_tui.archive.layout import CURRENT, DELETED, GONE, IN_DOUBT, STAYS, SessionRow
from hermes_tui.archive.reading import Records, SessionVersions
from hermes_tui.archive.writing import Writer
from hermes_tui.model.incoming import Retention
from hermes_tui.model.lineage import Lineage
from hermes_tui.model.records import Conversation, Session
from hermes_tui.sync.messages import MessageMerge
from hermes_tui.sync.sessions import less_spending, spending_of

_DAY = 86_400
PRUNED_BY_HAND_AFTER_DAYS = 14


def _age_counts_from(session: Session, chain: Conversation, retention: Retention) -> float:
    """Give the time from which a prune counts a session's age: its start, or its chain's last activity."""
    by_start = retention.counts_from == "ended_part_since"
    return (session.started_at if by_start else chain.last_active) or session.last_active or 0


def _oldest_left(writer: Writer, retention: Retention) -> dict[str, float]:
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
    if retention.days is not None and has_ended and since + int(retention.days) * _DAY <= now:
        return True
    idle_since = session.last_active if retention.counts_from == "ended_part_since" else chain.last_active
    is_idle = (idle_since or 0) + PRUNED_BY_HAND_AFTER_DAYS * _DAY <= now
    return is_idle and oldest_left().get(session.source, since) >= since


def was_seen_in_agent(records: Records, row: SessionRow) -> bool:
    """Whether the agent had any of a session's messages at the last sync. If not, nobody can have deleted them."""
    return not row.only_here or any(header.fate == STAYS for header in records.headers(row.id))


def drop_passing(writer: Writer, row: SessionRow) -> SessionRow | None:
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
    writer: Writer,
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
        return GONE if is_old else DELETED

    verdicts = {row.id: verdict(row.id) for row in rows if row.id in lineage.sessions}
    for row in rows:
        is_empty = not (row.rows or row.rows_before_loss)
        # Hermes clears away empty sessions itself. One that links the parts of a chain has to stay.
        if row.id not in verdicts or (is_empty and not lineage.children.get(row.id)):
            writer.erase(row)
        elif kept := drop_passing(writer, row):
            status = verdicts[row.id] if not is_empty and was_seen_in_agent(records, kept) else GONE
            writer.put_session(records.session_row(row.id), kept._replace(status=status, pending=CURRENT, version=None))


def set_aside(writer: Writer, row: SessionRow, *, with_spending: bool) -> SessionRow:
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
