"""A state.db opened for reading. Schema differences end here."""

from collections.abc import Iterable
from pathlib import Path

from hermes_tui.history.lineage import Lineage
from hermes_tui.store.database import Database, Stamp
from hermes_tui.store.messages import Messages
from hermes_tui.store.schema import detect
from hermes_tui.store.sessions import Sessions


class Store:
    def __init__(self, path: Path) -> None:
        self.database = Database(path)
        self._detected_at = self.database.stamp()
        try:
            self._detect()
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
        return Lineage(self.sessions.families(session_ids))

    def close(self) -> None:
        self.database.close()
