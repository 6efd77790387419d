"""Short write transactions that keep Hermes' rules, and what rules one out.

There is never any DDL, checkpoint or change of journal mode.
"""

import os
import re
import secrets
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from hermes_tui.errors import Busy, Damaged
from hermes_tui.model.cells import BrokenText, lenient_text
from hermes_tui.model.content import without_nul
from hermes_tui.model.runs import Unsafe, WriteBlocker
from hermes_tui.readers.database import Cells
from hermes_tui.readers.hermes.store import Schema, Store
from hermes_tui.system import log
from hermes_tui.system.processes import is_running
from hermes_tui.system.sqlite import is_busy, quoted, retrying
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

RunSql = Callable[[str, Sequence[object]], list[Cells]]
_FILLED_BY_US = {"sessions": {"id", "source", "started_at"}, "messages": {"session_id", "role", "timestamp"}}
_SHARED_FILE_SYSTEMS = ("nfs", "cifs", "smb", "9p", "virtiofs", "vboxsf", "drvfs", "fuse.sshfs", "fuse.rclone")
_WINDOWS_SHARE = re.compile(r"\\\\(?![?.]\\(?!UNC\\))", re.IGNORECASE)


def shared_file_system(path: str, mounts_file: str = "/proc/self/mounts") -> str | None:
    """Name a path's file system if SQLite's locks fail across it. That is known on Linux and Windows."""
    if _WINDOWS_SHARE.match(path):  # The real path of a mapped drive is one too, and so is WSL's.
        return "smb"
    try:
        with open(mounts_file, encoding="utf-8", errors="replace") as mounts:
            entries = [line.split()[1:3] for line in mounts]
        entries = [[folder.replace("\\040", " "), kind] for folder, kind in entries]
    except OSError as error:
        log.handled(error)
        return None
    above = [
        (len(folder), order, kind)
        for order, (folder, kind) in enumerate(entries)
        if (path + "/").startswith(folder.rstrip("/") + "/")
    ]
    kind = max(above)[2] if above else ""
    return kind if kind.startswith(_SHARED_FILE_SYSTEMS) else None


def _pid_namespace() -> str:
    with log.suppress_and_log(OSError):
        return str(os.stat("/proc/self/ns/pid").st_ino)
    return ""


def lease_holder() -> str:
    """Make up a name for one turn's lease, in Hermes' form."""
    namespace = _pid_namespace()
    return f"pid={os.getpid()}{namespace and f':pidns={namespace}'}:turn={secrets.token_hex(8)}:platform=hermes-tui"


def _is_abandoned(holder: object) -> bool:
    """Whether a lease's process has died. A pid from another namespace, or from an unnamed one, tells nothing."""
    fields = dict(field.partition("=")[::2] for field in str(holder).split(":"))
    pid, namespace = fields.get("pid", ""), _pid_namespace()
    if sys.platform == "linux" and not (namespace and fields.get("pidns") == namespace):
        return False
    return re.fullmatch(r"[1-9][0-9]{0,8}", pid) is not None and not is_running(int(pid))


def schema_blocker(schema: Schema) -> WriteBlocker | None:
    """Find what rules out adding rows anywhere in this file."""
    if "messages_fts_cjk_insert" in schema.objects:
        return WriteBlocker(_("This database uses Hermes' cjk_unicode61 tokenizer, which only Hermes can load."), False)
    for table, filled in _FILLED_BY_US.items():
        if unknown := sorted(schema.mandatory[table] - filled):
            message = _("This database requires a column that hermes-tui does not know: {column}.")
            return WriteBlocker(message.format(column=f"{table}.{unknown[0]}"), False)
    return None


def session_blocker(query: RunSql, schema: Schema, chain: Sequence[str], holder: str = "") -> WriteBlocker | None:
    """Find what rules out appending to the last session of `chain` right now. `holder` is our own lease."""
    tip, now, marks = chain[-1], time.time(), ",".join("?" * len(chain))
    rows = query(
        f"SELECT {schema.select('sessions', 'end_reason handoff_state chat_id')} FROM sessions WHERE id = ?", [tip]
    )
    if not rows:
        return WriteBlocker(_("The session's own row is missing from the database."), True)
    end_reason, handoff, chat_id = rows[0]
    if end_reason == "compression":
        return WriteBlocker(_("The session ended by compression, so Hermes would never see a turn added to it."), True)
    if handoff in ("pending", "running"):
        return WriteBlocker(_("Hermes is handing this conversation over to another platform."), True)
    for table, key, reason in (
        ("session_turn_leases", "conversation_id", _("Hermes is working here, and holds the turn lease.")),
        ("compression_locks", "session_id", _("Hermes is compressing this conversation.")),
    ):
        select = f"SELECT holder FROM {table} WHERE {key} IN ({marks}) AND expires_at > ?"
        holders = query(select, [*chain, now]) if table in schema.objects else []
        if any(other != holder and not _is_abandoned(other) for (other,) in holders):
            return WriteBlocker(reason, True)
    for table, key in (("session_admissions", "target_session_id"), ("worker_executions", "session_id")):
        select = f"SELECT 1 FROM {table} WHERE {key} IN ({marks}, ?) AND status <> 'terminal' LIMIT 1"
        if table in schema.objects and query(select, [*chain, chat_id]):
            return WriteBlocker(_("Hermes' gateway has a turn queued for this conversation."), True)
    return None


_TIMEOUT_SECONDS = 120.0
_CHECKPOINT_ABOVE_BYTES = 1_000_000


def damage_blocker(store: Store) -> WriteBlocker | None:
    """Refuse a damaged file, since any write spreads the damage."""
    message = _("{path} is damaged. Run “hermes doctor”.")
    return WriteBlocker(message.format(path=store.database.path), False) if store.database.is_damaged() else None


def file_blocker(store: Store) -> WriteBlocker | None:
    """Find what rules out any write to this file."""
    path, real_path = store.database.path, os.path.realpath(store.database.path)
    if blocker := damage_blocker(store):
        return blocker
    if store.schema.is_kept:
        reason = _("{path} is an old copy made by hermes-tui, and cannot be written to.").format(path=path)
    elif not os.access(path, os.W_OK) or not os.access(os.path.dirname(real_path), os.W_OK):
        reason = _("{path} or its folder is read-only.").format(path=path)
    elif kind := shared_file_system(real_path):
        reason = _("{path} is on a shared file system ({kind}), where writing is unsafe.").format(path=path, kind=kind)
    else:
        return None
    return WriteBlocker(reason, False)


class Transaction:
    def __init__(self, connection: sqlite3.Connection, store: Store) -> None:
        self._connection = connection
        self.schema = store.schema

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Cells]:
        cleaned = [valid_unicode(value) if isinstance(value, str) else value for value in values]
        return self._connection.execute(sql, cleaned).fetchall()

    def _known(self, table: str, values: Mapping[str, object]) -> dict[str, object]:
        return {name: value for name, value in values.items() if self.schema.has(table, name)}

    def insert(self, table: str, values: Mapping[str, object]) -> int:
        """Insert the values for which this file has columns. Every message goes in through here."""
        if table == "messages" and "messages_fts_trigram" in self.schema.objects:
            values = without_nul(values)
        known = {name: value for name, value in self._known(table, values).items() if value is not None}
        marks = ", ".join("CAST(? AS TEXT)" if isinstance(each, BrokenText) else "?" for each in known.values())
        self.query(
            f"INSERT INTO {table} ({', '.join(map(quoted, known))}) VALUES ({marks})",
            [each.raw if isinstance(each, BrokenText) else each for each in known.values()],
        )
        return int(self.query("SELECT last_insert_rowid()")[0][0])

    def update_session(
        self, session_id: str, assign: Mapping[str, object] | None = None, add: Mapping[str, float] | None = None
    ) -> None:
        assigned, added = self._known("sessions", assign or {}), self._known("sessions", add or {})
        clauses = [f"{name} = ?" for name in assigned] + [f"{name} = coalesce({name}, 0) + ?" for name in added]
        if clauses:
            values = [*assigned.values(), *added.values(), session_id]
            self.query(f"UPDATE sessions SET {', '.join(clauses)} WHERE id = ?", values)


def _begin(connection: sqlite3.Connection, statement: str, timeout: float, on_wait: Callable[[], None]) -> None:
    retrying(lambda: connection.execute(statement), is_busy, timeout, on_wait)


def _refresh(store: Store, timeout: float, on_wait: Callable[[], None]) -> None:
    """Read the schema again, waiting if need be: without WAL, another writer keeps out readers too."""

    def read() -> None:
        with store.database.without_waiting():
            store.refresh()
            store.database.query("SELECT 1 FROM sqlite_master LIMIT 1")

    retrying(read, lambda error: isinstance(error, Busy), timeout, on_wait)


@contextmanager
def writing(
    store: Store, timeout: float = _TIMEOUT_SECONDS, on_wait: Callable[[], None] = lambda: None
) -> Iterator[Transaction]:
    """Run one write transaction. `on_wait` is called repeatedly once another has held the lock for a second."""
    database = store.database
    try:
        _refresh(store, timeout, on_wait)
        if blocker := file_blocker(store):
            raise Unsafe(blocker)
        with database.pool.writer() as connection:
            connection.text_factory = lenient_text
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA wal_autocheckpoint = 0")
            _begin(connection, "BEGIN IMMEDIATE", timeout, on_wait)
            if store.schema.is_own and database.stamp().wal_size > _CHECKPOINT_ABOVE_BYTES:
                _checkpoint(store, connection)
                _begin(connection, "BEGIN IMMEDIATE", timeout, on_wait)
            yield Transaction(connection, store)
            _begin(connection, "COMMIT", timeout, on_wait)
    except Damaged as error:
        raise Unsafe(WriteBlocker(str(error), False)) from error
    except sqlite3.Error as error:
        raise database.explain(error) from error


def _checkpoint(store: Store, holder: sqlite3.Connection) -> None:
    """Empty our own profile's WAL while `holder` keeps every writer out.

    Many SQLite versions can corrupt a file when one connection checkpoints as another starts the WAL anew.
    """
    with closing(sqlite3.connect(store.database.pool.uri("mode=rw"), uri=True, isolation_level=None)) as other:
        other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    # Only a transaction that begins after the checkpoint starts the WAL anew.
    holder.execute("ROLLBACK")
    holder.execute("PRAGMA journal_size_limit = 0")
