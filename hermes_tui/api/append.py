"""The door for adding turns. All here is about the profile's own state.db: what Hermes would resume."""

import hashlib
import os
from collections.abc import Callable, Sequence

from hermes_tui.api.archive import Archive
from hermes_tui.model.appending import Hazard
from hermes_tui.model.records import Row, Session
from hermes_tui.model.runs import RunRecord
from hermes_tui.readers.hermes.hazards import lease_holder, session_hazard
from hermes_tui.readers.hermes.locks import ProcessLock
from hermes_tui.readers.hermes.transaction import damage_hazard
from hermes_tui.readers.hermes.writer import Writer, hazard_for


def conversation_lock(archive: Archive, name: str) -> ProcessLock:
    digest = hashlib.sha256(os.fsencode(f"{os.path.realpath(archive.profile.database)}\0{name}")).hexdigest()[:24]
    return ProcessLock(archive.notes.file.path.parent / "locks" / digest)


class Appender(Writer):
    """The writer, and what has to be read before writing. Each one has its own name for Hermes' turn lease."""

    def __init__(self, archive: Archive, on_wait: Callable[[], None] = lambda: None) -> None:
        super().__init__(archive.store, lease_holder(), on_wait)
        self._union = archive.union

    def hazard(self, chain: Sequence[str] = ()) -> Hazard | None:
        """Why we must not append to `chain`, or with no chain, why we must not add a session."""
        return hazard_for(self._store, chain)

    def damage(self) -> Hazard | None:
        return damage_hazard(self._store)

    def session_hazard(self, chain: Sequence[str]) -> Hazard | None:
        """Why nobody, Hermes included, should append to `chain` right now."""
        return session_hazard(self._store.database.query, self._store.schema, chain)

    def highest_id(self) -> int:
        self._union.refresh()
        return self._store.messages.highest_id()

    def session(self, session_id: str) -> Session | None:
        self._union.refresh()
        return next(iter(self._store.sessions.by_id([session_id])), None)

    def live_rows(self, session_id: str, last: int | None = None) -> list[Row]:
        """For a session that is only kept, those that it will have once it is restored."""
        is_only_kept = self._union.kept and not self._store.messages.ids(session_id)
        return (self._union.messages if is_only_kept else self._store.messages).live_rows(session_id, last)

    def endpoint(self, session_id: str) -> str:
        """The one that the session's row names, if any."""
        url = self._store.sessions.model_config(session_id).get("base_url")
        return url.strip() if isinstance(url, str) else ""

    def row_in(self, chain: Sequence[str], row_id: int) -> Row | None:
        messages = self._union.messages
        return messages.rows([row_id]).get(row_id) if any(row_id in messages.ids(each) for each in chain) else None

    def input_row(self, run: RunRecord) -> int | None:
        return self._store.messages.find_input(run.session, run.after_id, run.timestamp)
