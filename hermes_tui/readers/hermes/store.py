"""A state.db opened for reading. Schema differences end here."""

from collections.abc import Iterable
from pathlib import Path

from hermes_tui.model.lineage import Lineage
from hermes_tui.model.records import RECOVERED_SOURCE, Session
from hermes_tui.readers.connections import Stamp
from hermes_tui.readers.database import Database
from hermes_tui.readers.hermes.messages import MessageReader, Messages
from hermes_tui.readers.hermes.schema import detect
from hermes_tui.readers.hermes.sessions import SessionReader, Sessions


def _seems_incomplete(family: list[Session]) -> bool:
    """Each of these happens in a sound file too, but is also what a damaged index looks like."""
    parents = {session.parent_id for session in family}
    return any(
        session.source == RECOVERED_SOURCE or (session.end_reason == "compression" and session.id not in parents)
        for session in family
    )


def lineage_of(
    session_ids: Iterable[str], sessions: SessionReader, messages: MessageReader, database: Database | None
) -> Lineage:
    wanted, hid_rows = set(session_ids), database and database.hides_rows
    family = sessions.families(wanted)
    if database and not hid_rows and _seems_incomplete(family) and database.check_indexes():
        family = sessions.families(wanted)
    return Lineage(family, messages)


class Store:
    def __init__(self, path: Path, *, is_input: bool = False) -> None:
        self.database = Database(path, is_input=is_input)
        self._detected_at = self.database.stamp()
        try:
            self._detect()
            self.database.check_indexes_if_damaged()
        except BaseException:
            self.database.close()
            raise

    def _detect(self) -> None:
        self.schema = detect(self.database)
        self.sessions = Sessions(self.database, self.schema)
        self.messages = Messages(self.database, self.schema)

    def refresh(self) -> Stamp:
        """Notice a replaced file, and columns that a newer Hermes has added."""
        stamp = self.database.refresh()
        if stamp != self._detected_at:
            self._detect()
            self._detected_at = stamp
        return stamp

    def lineage(self, session_ids: Iterable[str]) -> Lineage:
        return lineage_of(session_ids, self.sessions, self.messages, self.database)

    def close(self) -> None:
        self.database.close()
