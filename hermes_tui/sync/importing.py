"""Merging sessions from backups and exports. What the archive holds already is never overwritten."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from hermes_tui.archive.layout import IN_DOUBT, LEFT, STAYS, MessageHeader, SessionRow
from hermes_tui.archive.reading import Records, SessionVersions
from hermes_tui.archive.writing import ArchiveWriter, writing
from hermes_tui.model.columns import Columns, SessionRecord, parent_of, row_of, session_of
from hermes_tui.model.incoming import IncomingSession, MergedSession, MergeOutcome, Record
from hermes_tui.model.lineage import Evidence, Lineage
from hermes_tui.model.records import LIVE, MessageTally, Row, Session, latest
from hermes_tui.sync import sessions
from hermes_tui.sync.alignment import Alignment, MatchKey, is_within, key_of, keys_in
from hermes_tui.sync.forgetting import forgotten_in, message_checksum
from hermes_tui.sync.messages import MessageMerge, NewMessage, Stored, ends_in_zeros
from hermes_tui.sync.sessions import split_prompt

_INHERITED = ("source", "title", "model", "system_prompt", "cwd", "ended_at", "end_reason")
_PROMPTS_FOR_EVIDENCE = 8


def forgotten_among(records: Records, incoming: Iterable[IncomingSession]) -> set[str]:
    """Find the sessions that are part of a forgotten conversation, also those that we never held."""
    marks = {row.id: mark for row in records.session_rows("forgotten IS NOT NULL") if (mark := forgotten_in(row))}
    found: dict[str, Session] = {key: mark.as_session(key) for key, mark in marks.items()}
    telling: dict[str, list[Row]] = {}
    for each in incoming if marks else ():
        rows = [row_of(0, records.columns_of(record)) for record in each.messages]
        tally = MessageTally(len(rows), latest(*(row.timestamp for row in rows)))
        session = session_of(each.id, SessionRecord(each.columns), tally)
        if each.id not in found or session.parent_id or session.end_reason:
            found[each.id] = session
        prompts = [row for row in rows if row.role == "user"][:_PROMPTS_FOR_EVIDENCE] * bool(session.parent_id)
        telling[each.id] = prompts + [row for row in rows if "delegate_task" in (row.tool_calls or "")][:1]
    lineage = Lineage(
        found.values(), Evidence(lambda key, role: (row for row in telling.get(key, ()) if row.role == role))
    )
    roots = {lineage.root_of(key) for key in marks}
    return {key for key in found if lineage.root_of(key) in roots}


def _given(row: Columns) -> dict[str, Any]:
    return {name: cell for name, cell in row.items() if cell is not None and not name.startswith("kept_")}


def is_branch_of_ours(records: Records, session: IncomingSession) -> bool:
    """Whether a session is the branch that another archive made of our own version of a chat."""
    original = sessions.branched_by_import(session.id)
    if original is None or original != parent_of(session.columns) or records.session_row(session.id).record:
        return False
    ours = keys_in(records, original)
    return bool(ours) and is_within([key_of(records.columns_of(each)) for each in session.messages], ours)


def store_whole(
    writer: ArchiveWriter, session: IncomingSession, messages: Sequence[tuple[MessageHeader, Record]], **row: Any
) -> MergedSession:
    """Store a session as another archive had it, in place of ours. `row` sets fields of its `SessionRow`."""
    before = writer.records.session_row(session.id)
    merge, (record, prompt) = MessageMerge(writer, before), split_prompt(session)
    stored = writer.records.records(writer.records.ids([session.id]))
    merge.edited = any(stored.get(header.id, each) != each for header, each in messages)
    written = merge.write((header, None if stored.get(header.id) == each else each) for header, each in messages)
    written = written._replace(lasting=None, prompt=writer.put_prompt(prompt))._replace(**row)
    writer.put_session(before, written, SessionVersions(record))
    writer.add_calls(session.calls)
    added = len(messages) - before.rows
    return MergedSession(session.id, "new" if not before.record else "extended" if added else "known", added)


class Importer:
    """Merges sessions from any file with those that the archive holds: it fills gaps, extends and branches."""

    def __init__(self, records: Records, forgotten: set[str], free_below: int) -> None:
        """A message keeps its id if that is below `free_below` and unused: the agent will not give it out again."""
        self._records = records
        self._forgotten = forgotten
        self._free_below = free_below

    def merge(self, session: IncomingSession) -> MergedSession:
        """Merge one session, wholly or not at all."""
        if session.id in self._forgotten:
            return MergedSession(session.id, "forgotten")
        session = session._replace(messages=[*map(_given, session.messages)])
        with writing(self._records) as writer:
            return self.merge_in(writer, session)

    def merge_unless_held(self, session: IncomingSession, repeated: Sequence[Record]) -> MergedSession:
        """Merge a session that repeats another under a new id, if it is the only copy of that one."""
        records, new = self._records, [*map(key_of, repeated)]
        prompts = [record for record in repeated if record.get("role") == "user"]
        if not records.session_row(session.id).record:
            said = {message_checksum(record) for record in prompts}
            marks = map(forgotten_in, records.session_rows("forgotten IS NOT NULL"))
            if any(mark and said.issubset(mark.checksums) for mark in marks):
                return MergedSession(session.id, "forgotten")
            opening = key_of(prompts[0])
            for key in (key for key, first in self._openings.items() if first.says(opening)):
                if is_within(new, keys_in(records, key)):
                    return MergedSession(session.id, "known")
            self._openings[session.id] = opening
        return self.merge(session)

    @cached_property
    def _openings(self) -> dict[str, MatchKey]:
        """Give each session's first prompt."""
        records = self._records
        firsts = {key: next(records.rows_by(key, "user"), None) for key in records.session_ids("record IS NOT NULL")}
        return {key: MatchKey.of(row, LIVE) for key, row in firsts.items() if row}

    def merge_in(self, writer: ArchiveWriter, session: IncomingSession) -> MergedSession:
        """Merge one session inside a transaction that has begun."""
        records = self._records
        before = records.session_row(session.id)
        if before.forgotten:
            return MergedSession(session.id, "forgotten")
        if is_branch_of_ours(records, session):
            return MergedSession(session.id, "known")
        merge, old = MessageMerge(writer, before), records.versions(before)
        new = [*merge.arrivals(session.messages)]
        alignment, gives_times = _aligned(merge, new)
        replies = [ours for ours, at in alignment.pairs if at is not None and new[at].header.role == "assistant"]
        overlap = sessions.Overlap(
            ours=sum(each.role == "assistant" for each in merge.old),
            shared=len(replies) - replies.count(None),
            new=replies.count(None),
            last_time=latest(*(each.header.time for each in new)),
        )
        theirs_record, prompt = split_prompt(session)
        if alignment.diverges_at is not None:
            own = sessions.less_spending(theirs_record, sessions.shared_spending(old, theirs_record, overlap))
            if sessions.known_shared_spending(old, theirs_record, overlap) is None:
                own = sessions.as_estimate(own)
            return self._branch(writer, session, own, new[alignment.diverges_at :])
        added = sum(pair.old is None for pair in alignment.pairs)
        is_newer = bool(added) and alignment.pairs[-1].old is None
        row = before._replace(lasting=None, prompt=before.prompt or writer.put_prompt(prompt))
        if added or gives_times or before.unread:
            stored = merge.write(self._messages(writer, before, merge, new, alignment, is_newer=is_newer))
            row = stored._replace(lasting=None, prompt=row.prompt)
            if added or merge.edited:  # Whether the agent's damage hides still more shows at the next comparison.
                row = row._replace(unread=merge.has_zeroed, compared=0 if before.unread else row.compared)
        if merge.old and not is_newer and not any(each.header.time for each in new):
            # The time of such a file only stands in for those of its messages.
            theirs_record = theirs_record._replace(columns={**theirs_record.columns, "last_activity_at": None})
        record = theirs_record
        if old.ours.columns:
            record = sessions.richer(old, theirs_record, overlap, is_newer=is_newer, adds_up=False)
        agents = (old.agents or old.ours) if before.status <= IN_DOUBT else None
        versions = (
            sessions.new_versions(old, record, agents, overlap.ours) if before.record else SessionVersions(record)
        )
        writer.put_session(before, row, versions)
        writer.add_calls(session.calls)
        if not before.record:  # The log may have calls of this session that were passed over.
            writer.set_cursor(records.cursor() | {"logs": []})
            writer.set_state(stamp=None)
        outcome: MergeOutcome = "new" if not before.record else "extended" if added else "known"
        return MergedSession(session.id, outcome, added)

    def _branch(
        self, writer: ArchiveWriter, session: IncomingSession, own: SessionRecord, rest: Sequence[NewMessage]
    ) -> MergedSession:
        """Keep a version that went on differently."""
        rows = ((each, row_of(0, self._records.columns_of(each.record))) for each in rest)
        first = next(each.record for each, row in rows if MatchKey.of(row, each.header.state).is_turn)
        key = sessions.branch_id(session.id, first)
        columns = {
            name: cell for name, cell in own.columns.items() if name in (*_INHERITED, *sessions.SPENDING_COLUMNS)
        } | {
            "id": key,
            "system_prompt": session.columns.get("system_prompt"),
            "parent_session_id": session.id,
            "model_config": json.dumps({"_branched_from": session.id}),
            "started_at": first.get("timestamp") or session.columns.get("started_at"),
        }
        if title := columns.get("title"):
            columns["title"] = f"{title} #2"
        messages = [{**record, "session_id": key} for record in session.messages]
        merged = self.merge_in(
            writer, IncomingSession(key, columns, messages, [{**row, "session_id": key} for row in own.usage])
        )
        return merged._replace(id=session.id, outcome="branched" if merged.outcome == "new" else merged.outcome)

    def _messages(
        self,
        writer: ArchiveWriter,
        row: SessionRow,
        merge: MessageMerge,
        new: Sequence[NewMessage],
        alignment: Alignment,
        *,
        is_newer: bool,
    ) -> Iterator[Stored]:
        """Give the merged messages. One of ours changes only by gaining its time, its lost end or its later state."""
        wanted = {new[theirs].header.id for ours, theirs in alignment.pairs if ours is None and theirs is not None}
        free = {key for key in wanted if 0 < key < self._free_below} - {each.id for each in merge.old}
        free -= self._records.owners(free).keys()
        for ours, theirs in alignment.pairs:
            arrival = None if theirs is None else new[theirs]
            if ours is None and arrival:
                key = arrival.header.id if arrival.header.id in free else writer.new_id(imported=True)
                free.discard(key)
                yield merge.arrived(arrival, key, LEFT if row.status <= IN_DOUBT else STAYS)
                continue
            header = merge.old[ours or 0]
            is_zeroed = row.unread and ends_in_zeros(merge.stored(header))
            if arrival and arrival.header.time is not None and (header.time is None or is_zeroed):
                fuller: Record = {**merge.stored(header), **arrival.record}
                merge.edited = True
                yield arrival.header._replace(id=header.id, fate=header.fate), fuller
            elif arrival and is_newer and arrival.header.state != LIVE and row.status > IN_DOUBT:
                yield header._replace(state=arrival.header.state), None  # It was compacted or undone since.
            else:
                yield header, None


def _aligned(merge: MessageMerge, new: Sequence[NewMessage]) -> tuple[Alignment, bool]:
    """Pair the messages, and tell whether the new have the times that ours lack, from a `session_<id>.json`."""
    alignment = merge.align(merge.old, new, {}, "import")
    if not (merge.old and merge.old[0].time is None and any(each.header.time for each in new)):
        return alignment, False
    # Such a file holds the context, so its rows may be compaction's copies rather than their originals.
    live = [at for at, each in enumerate(new) if each.header.state == LIVE]
    pairs = merge.align(merge.old, [new[at] for at in live], {}, "import").pairs
    same = {ours: live[theirs] for ours, theirs in pairs if ours is not None and theirs is not None}
    return min(merge.align(merge.old, new, same, "import"), alignment, key=lambda each: len(each.pairs)), True
