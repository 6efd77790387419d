"""Erasing conversations for good, and keeping them out when the agent or a backup still has them."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from hermes_tui.archive.blocks import pack, unpack
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.layout import IN_DOUBT, SessionRow
from hermes_tui.archive.reading import Records
from hermes_tui.archive.writing import drop_unused_pictures, writing
from hermes_tui.model import cells
from hermes_tui.model.columns import Columns, row_of
from hermes_tui.model.incoming import ColumnsOf, IncomingSession, Record
from hermes_tui.model.records import Session

_DISTINCTIVE_LENGTH = 20
"""People repeat shorter messages by chance."""


class Forgotten(NamedTuple):
    """What stays of a forgotten session: times and checksums, and no text."""

    until: float | None = None
    """The time of its last message. None if 0.2.0 forgot it, which went on showing it while Hermes had it."""
    checksums: Sequence[int] = ()
    """Of its title and messages, which the agent may write again under new times."""
    is_own: bool = True
    """False for a later session that merely opens with copies from a forgotten one."""
    parent_id: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    end_reason: str | None = None

    def as_session(self, session_id: str) -> Session:
        """Give enough of the session to tell a backup's continuation of it from a branch or a reset."""
        return Session(session_id, "", "", self.parent_id, None, None, self.started_at, self.ended_at, self.end_reason)


def forgotten_in(row: SessionRow) -> Forgotten | None:
    return Forgotten(*unpack(row.forgotten)) if row.forgotten else None


def inherited_from(parents_mark: bytes) -> bytes:
    """Make the mark for a session whose parent is forgotten."""
    mark = Forgotten(*unpack(parents_mark))
    return pack(Forgotten(mark.until, mark.checksums, is_own=False))


def is_never_kept(row: SessionRow) -> bool:
    """Whether it is shown while the agent has it and no longer, as 0.2.0 did with what it had forgotten."""
    mark = forgotten_in(row)
    return mark is not None and mark.until is None


def _checksum(*texts: object) -> int:
    return zlib.crc32(repr(texts).encode(errors="replace"))


def message_checksum(columns: Columns) -> int:
    return _checksum(*(cells.text(columns.get(name)) or "" for name in ("role", "content", "tool_calls")))


def without_forgotten(session: IncomingSession, mark: Forgotten, columns_of: ColumnsOf) -> IncomingSession | None:
    """Leave only what was said after a session was forgotten. None if that is nothing."""
    from hermes_tui.model.decode import summary_parts
    from hermes_tui.model.lineage import unnumbered

    if mark.until is None:
        return session
    until, checksums = mark.until, set(mark.checksums)

    def later() -> Iterator[Record]:
        is_opening = mark.is_own and not session.is_tail
        for record in session.messages:
            row = row_of(0, columns := columns_of(record))
            is_distinctive = is_opening or len(row.content or "") + len(row.tool_calls or "") > _DISTINCTIVE_LENGTH
            is_repeated = is_distinctive and message_checksum(columns) in checksums
            if (row.timestamp or 0) > until and not is_repeated and not summary_parts(row):
                is_opening = False
                yield record

    first = [*islice(records := later(), 1)]
    if not (first or session.is_tail):
        return None
    is_old_title = _checksum(unnumbered(cells.text(session.columns.get("title")) or "")) in checksums
    hidden = ["title"] * is_old_title + ["system_prompt"] * mark.is_own
    columns = {name: None if name in hidden else cell for name, cell in session.columns.items()}
    return session._replace(columns=columns, messages=chain(first, records))


def forget_sessions(records: Records, session_ids: Iterable[str]) -> None:
    """Erase sessions, and mark them so that they stay out. `finish_erasing` must follow."""
    from hermes_tui.model.lineage import unnumbered

    with writing(records) as writer:
        rows = [*map(records.session_row, session_ids)]
        # A later part may take its title from any of them.
        titles = {_checksum(unnumbered(records.session(row).title or "")) for row in rows}
        for row in rows:
            session, before = records.session(row), forgotten_in(row) or Forgotten()
            messages = records.messages(row.id, lambda _header: True)
            checksums = {message_checksum(records.columns_of(record)) for _header, record in messages}
            checksums |= {*before.checksums, *titles}
            until = max(row.last_time or 0, before.until or 0)
            links = session.parent_id, session.started_at, session.ended_at, session.end_reason
            writer.erase(row, pack(Forgotten(until, sorted(checksums), True, *links)))
            if row.status <= IN_DOUBT:  # Or it would be read again at every sync.
                writer.update_sessions([row.id], "status = ?, version = ?", row.status, row.version)
        writer.set_state(holds_erased=True)


def forget_profile(records: Records) -> None:
    """Erase all that the archive holds of a profile. `finish_erasing` must follow."""
    with records.file.writing() as connection:
        for table in ("blocks", "messages", "calls", "pictures", "cursors", "sessions"):
            connection.execute(f"DELETE FROM {table} WHERE profile = ?", (records.profile,))
        connection.execute("DELETE FROM prompts WHERE hash NOT IN (SELECT prompt FROM sessions WHERE prompt NOT NULL)")
        connection.execute("DELETE FROM profiles WHERE number = ?", (records.profile,))


def finish_erasing(file: ArchiveFile, wait_for_others: Callable[[], object] = lambda: None) -> None:
    """Rewrite the file. SQLite overwrites a deleted row, but not the scraps that it left in other pages."""
    drop_unused_pictures(file)
    for copy in file.damaged_copies():
        copy.unlink()
    with file.locked():
        file.scrub(rewrite=True)
    wait_for_others()  # Until the mark is cleared, a run that is killed is finished by the next.
    with file.writing() as connection:
        connection.execute("UPDATE profiles SET holds_erased = 0")
