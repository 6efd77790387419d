"""Adds turns to a profile's own state.db, and reads there what Hermes would resume."""

import hashlib
import os
from collections.abc import Callable, Sequence

from hermes_tui.api.archive import Archive
from hermes_tui.model.cells import among
from hermes_tui.model.columns import model_config, row_of
from hermes_tui.model.records import Row, Session
from hermes_tui.model.runs import RunRecord, WriteBlocker
from hermes_tui.readers.hermes.transaction import damage_blocker, lease_holder, session_blocker
from hermes_tui.readers.hermes.writer import HermesWriter, write_blocker
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.shells import typed_command
from hermes_tui.system.sqlite import ProcessLock
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import _

LARGE_WAL_BYTES = 20_000_000
"""Five times the size at which SQLite would checkpoint by itself."""


def large_wal(archive: Archive) -> tuple[str, str] | None:
    """Give a finding and its remedy. We never checkpoint Hermes' file, so without Hermes its WAL only grows."""
    profile, size = archive.profile, 0
    with suppress_and_log(OSError):
        size = os.stat(f"{os.path.realpath(profile.database)}-wal").st_size
    if profile.kind in ("own", "demo") or size < LARGE_WAL_BYTES:
        return None
    text = _("{path}-wal has grown to {size}. Nothing is lost, but opening the history gets slower.")
    by_sqlite = typed_command(["sqlite3", str(profile.database), "PRAGMA wal_checkpoint(TRUNCATE)"])
    by_hermes = typed_command(["hermes", "-p", profile.name, "sessions", "stats"])
    ways = _("{one}, or {other}").format(one=by_hermes, other=by_sqlite) if profile.kind == "hermes" else by_sqlite
    remedy = _("Never delete it. To shrink it, close Hermes and hermes-tui, and run {command}").format(command=ways)
    return text.format(path=profile.database, size=megabytes(size)), remedy


def conversation_lock(archive: Archive, name: str) -> ProcessLock:
    """Give the OS lock that keeps two runs out of one conversation."""
    digest = hashlib.sha256(os.fsencode(f"{os.path.realpath(archive.profile.database)}\0{name}")).hexdigest()[:24]
    return ProcessLock(archive.notes.file.path.parent / "locks" / digest)


class HermesAppender(HermesWriter):
    """Hermes' writer, with what has to be read before writing. Each one holds Hermes' turn lease under its own name."""

    def __init__(self, archive: Archive, on_wait: Callable[[], None] = lambda: None) -> None:
        super().__init__(archive.store, lease_holder(), on_wait)
        self._records = archive.records

    def blocker(self, chain: Sequence[str] = ()) -> WriteBlocker | None:
        """Say why we must not append to `chain`, or with no chain, why we must not add a session."""
        return write_blocker(self._store, chain)

    def damage(self) -> WriteBlocker | None:
        return damage_blocker(self._store)

    def session_blocker(self, chain: Sequence[str]) -> WriteBlocker | None:
        """Say why nobody, Hermes included, should append to `chain` right now."""
        return session_blocker(self._store.database.query, self._store.schema, chain)

    def highest_id(self) -> int:
        self._store.refresh()
        return self._store.highest_id()

    def last_id(self, session_id: str) -> int:
        """Give the id of a session's last message in Hermes, or zero."""
        self._store.refresh()
        counts = self._store.message_counts(*among("session_id", [session_id])).get(session_id)
        return counts.last_id if counts else 0

    def session(self, session_id: str) -> Session | None:
        self._store.refresh()
        return self._store.sessions([session_id]).get(session_id)

    def live_rows(self, session_id: str, last: int | None = None) -> list[Row]:
        """Give the rows that the model is sent. For a session that is only here, those that restoring would give it."""
        rows = self._store.live_rows(session_id, last)
        return rows if rows or self._store.sessions([session_id]) else self._records.live_rows(session_id)

    def endpoint(self, session_id: str) -> str:
        """Give the endpoint that the session's row names, if any."""
        url = model_config(self._store.session_columns([session_id]).get(session_id, {})).get("base_url")
        return url.strip() if isinstance(url, str) else ""

    def row_in(self, chain: Sequence[str], row_id: int) -> Row | None:
        found = (each for each in self._store.records_by_id([row_id]) if each.get("session_id") in chain)
        if record := next(found, None):
            return row_of(row_id, record)
        return self._records.rows([row_id]).get(row_id) if self._records.owners([row_id]).get(row_id) in chain else None

    def input_row(self, run: RunRecord) -> int | None:
        return self._store.find_input(run.session, run.after_id, run.timestamp)
