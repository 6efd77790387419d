"""Merging one session, as its agent has it now, into the archive: its messages, its own row and its system prompt."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from hermes_tui.archive.layout import CURRENT, DELETED, IN_DOUBT, MISSING, PRESENT, SessionRow
from hermes_tui.archive.reading import SessionVersions
from hermes_tui.archive.writing import ArchiveWriter
from hermes_tui.model.columns import SessionRecord
from hermes_tui.model.incoming import IncomingSession, Reader, Record
from hermes_tui.sync import sessions
from hermes_tui.sync.arrivals_and_losses import judge_missing, set_aside, was_seen_in_agent
from hermes_tui.sync.forgetting import forgotten_in, is_never_kept, without_forgotten
from hermes_tui.sync.messages import MessageMerge, Trust, header_of, is_zeroed


class Merger:
    """Merges the sessions that a reader gives, in one transaction."""

    def __init__(self, writer: ArchiveWriter, reader: Reader, folder: Path) -> None:
        """`folder` is the profile's, where its pictures lie."""
        self._writer = writer
        self._records = writer.records
        self._reader = reader
        self._folder = folder

    def merge(self, before: SessionRow, incoming: IncomingSession) -> dict[int, int]:
        """Merge a session into its row. Gives the new ids of the messages that got one, by the old."""
        mark = forgotten_in(before)
        session = without_forgotten(incoming, mark, self._records.columns_of) if mark else incoming
        if session and session.is_tail and not before.record:
            messages = [*session.messages]
            session = session._replace(messages=messages) if messages else None
        if session is None:  # All of it is forgotten.
            self._writer.put_session(before, self._as_read(before, incoming))
            return {}
        if self._may_have_started_again(before, session):
            session = session._replace(messages=[*session.messages])
            if not self._overlaps(before, session):
                before = self._retire_old_session(before, session)
                if before.status == DELETED:  # Nothing has been said in it since.
                    self._writer.put_session(before, before._replace(pending=CURRENT, version=session.version))
                    return {}
        return self._merge(before, session)

    def _as_read(self, before: SessionRow, session: IncomingSession) -> SessionRow:
        generation = self._writer.state.generation
        return before._replace(
            status=IN_DOUBT if session.is_partial else PRESENT,
            pending=CURRENT,
            version=session.version,
            compared=min(before.compared, generation - 1) if session.is_tail else generation,
        )

    def _may_have_started_again(self, before: SessionRow, session: IncomingSession) -> bool:
        """Whether it was deleted or emptied, and only its id is in use again."""
        if before.status == DELETED:
            return True
        if before.status != PRESENT or session.is_tail or session.is_partial or not (before.revision and before.rows):
            return False
        if not session.tally.rows:
            return was_seen_in_agent(self._records, before)
        old = self._records.versions(before)
        return sessions.starts_later(session.columns, (old.agents or old.ours).columns)

    def _overlaps(self, before: SessionRow, session: IncomingSession) -> bool:
        """Whether the agent has one of our messages, or any from their time."""
        ours = {sign for each in self._records.headers(before.id) for sign in (each.id, each.uid) if sign}
        theirs = (header_of(self._records.columns_of(record)) for record in session.messages)
        return any(
            not ours.isdisjoint((each.id, each.uid)) or (each.time or 0) <= (before.last_time or 0) for each in theirs
        )

    def _retire_old_session(self, before: SessionRow, session: IncomingSession) -> SessionRow:
        """Treat our messages as those of a session that has gone. Gives the row that the agent's are merged into."""
        writer = self._writer
        is_same_row = not sessions.starts_later(session.columns, self._records.versions(before).ours.columns)
        if before.status != DELETED:
            writer.put_session(before, before._replace(status=MISSING))
            judge_missing(
                writer,
                [self._records.session_row(before.id)],
                self._reader.retention(),
                deleted=[before.id] * is_same_row,
            )
            before = self._records.session_row(before.id)
        if before.status == DELETED and session.tally.rows:
            return set_aside(writer, before, with_spending=not is_same_row)
        return before

    def _merge(self, before: SessionRow, session: IncomingSession) -> dict[int, int]:
        writer, row = self._writer, self._as_read(before, session)
        if not before.record:
            row = row._replace(lasting=None if writer.state.keeping and not is_never_kept(row) else 0)
        trust: Trust = "damaged" if session.is_partial else "sound" if before.status == PRESENT else "doubtful"
        records = self._with_pictures(session) if row.lasting is None else iter(session.messages)
        first = [*islice(records, 1)] if session.is_tail and trust == "sound" else []
        messages = MessageMerge(writer, row, *first)
        row = messages.write(messages.following(chain(first, records), trust, is_tail=session.is_tail))
        row = row._replace(unread=messages.has_zeroed or (session.is_partial and row.rows < max(1, session.tally.rows)))

        old, (theirs, prompt) = self._records.versions(before), sessions.split_prompt(session)
        overlap, trust = messages.overlap(session.tally.last_time), _trust_in_row(old, theirs, trust)
        if trust != "damaged" and sessions.is_put_back(old, theirs, overlap):
            overlap, trust = overlap._replace(parted=True), "doubtful"
        if trust == "sound" or not old.ours.columns:
            record = sessions.followed(old, theirs)
        else:
            is_newer = not is_zeroed(theirs.columns, old.ours.columns)
            record = sessions.richer(old, theirs, overlap, is_newer=is_newer, adds_up=trust != "damaged")
        if not (before.prompt and _has_lost_prompt(old, theirs, prompt, trust)):
            row = row._replace(prompt=writer.put_prompt(prompt))
        writer.put_session(before, row, sessions.new_versions(old, record, theirs, overlap.ours))
        writer.add_calls(session.calls)
        return messages.moved

    def _with_pictures(self, session: IncomingSession) -> Iterator[Record]:
        for record in session.messages:
            for path in self._reader.pictures([record]):
                self._writer.add_picture(session.id, path.relative_to(self._folder).as_posix(), path)
            yield record


def _trust_in_row(old: SessionVersions, theirs: SessionRecord, trust: Trust) -> Trust:
    """Lower the trust in a session's own row if that has suffered, as it can in a file that passes for sound."""
    if is_zeroed(theirs.columns, (old.agents or old.ours).columns):
        return "damaged"
    is_new_stand_in = sessions.is_placeholder(theirs.columns) and not old.agents
    return "doubtful" if trust == "sound" and is_new_stand_in else trust


def _has_lost_prompt(old: SessionVersions, theirs: SessionRecord, prompt: object, trust: Trust) -> bool:
    if prompt is None:
        return trust != "sound" or old.agents is not None
    is_cut = isinstance(prompt, str) and prompt.endswith("\0")
    return is_cut or sessions.is_made_anew(old.ours.columns, theirs.columns)
