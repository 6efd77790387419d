"""The notes file, which is versioned and never rebuilt, and reading and writing one profile's notes in it."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, Unpack

from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.model.runs import ConversationFacts, RunRecord
from hermes_tui.model.usage import ModelUsage, Usage
from hermes_tui.system.folders import cannot_write, make_private_file
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.sqlite import explain, is_busy, migrate, retrying
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

T = TypeVar("T")
_TIMEOUT_SECONDS = 30
NOTES_NAME = "notes.db"
VERSION_TABLE = "notes_version"
MIGRATIONS = [
    [
        """CREATE TABLE marks (
            database TEXT NOT NULL, conversation TEXT NOT NULL, kind TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (database, kind, conversation, value))""",
        """CREATE TABLE memory (
            database TEXT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (database, kind, key))""",
        """CREATE TABLE runs (
            database TEXT NOT NULL, input_id TEXT NOT NULL, conversation TEXT NOT NULL, session TEXT NOT NULL,
            after_id INTEGER NOT NULL, timestamp REAL NOT NULL, engine TEXT NOT NULL,
            outcome TEXT, reason TEXT NOT NULL, reply_id INTEGER NOT NULL, calls TEXT NOT NULL,
            PRIMARY KEY (database, input_id))""",
        "CREATE INDEX runs_by_conversation ON runs (database, conversation, timestamp)",
    ],
    ["ALTER TABLE runs ADD COLUMN reply_timestamp REAL"],
]


class NotesFile:
    """One connection to the notes, shared by all threads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            make_private_file(self.path), timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA secure_delete = ON")
            migrate(connection, VERSION_TABLE, MIGRATIONS, self.path)
        except BaseException:
            connection.close()
            raise
        return connection

    def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run work on the connection, trying again while it is locked. Other threads can read in the pauses."""

        def attempt() -> T:
            with self._lock:
                self._connection = self._connection or self._connect()
                return work(self._connection)

        try:
            return retrying(attempt, is_busy, _TIMEOUT_SECONDS)
        except sqlite3.Error as error:
            if type(error) is sqlite3.DatabaseError:
                message = _("The notes file {path} is damaged. Move it away to start with empty notes.")
                raise UserError(message.format(path=self.path)) from error
            raise UserError(str(explain(error, self.path))) from error
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def read(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Run a query. If the notes cannot be read it gives no rows, so browsing goes on; the next write says why."""
        if self._connection is None and not os.path.exists(self.path):
            return []
        try:
            return self._use(lambda connection: connection.execute(sql, _clean(values)).fetchall())
        except UserError as error:
            handled(error)
            return []

    def write(self, *statements: tuple[str, Sequence[object]]) -> None:
        """Run statements in one transaction."""

        def in_one_transaction(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                for sql, values in statements:
                    connection.execute(sql, _clean(values))

        self._use(in_one_transaction)

    def rewrite(self) -> None:
        """Leave no deleted text in the file or in its WAL."""

        def vacuum(connection: sqlite3.Connection) -> None:
            connection.execute("VACUUM")
            # A checkpoint that readers hold up raises nothing, so SQLite itself has to wait for them.
            connection.execute(f"PRAGMA busy_timeout = {_TIMEOUT_SECONDS * 1000}")
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                connection.execute("PRAGMA busy_timeout = 0")

        self._use(vacuum)

    def problem(self) -> str | None:
        """Say why the notes cannot be written, if they cannot."""
        try:
            self.write()
        except UserError as error:
            return str(error)
        return None

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None


def _clean(values: Sequence[object]) -> list[object]:
    return [valid_unicode(value) if isinstance(value, str) else value for value in values]


MarkKind = Literal["pin", "archive", "tag", "approval", "seen_in_trash"]
MemoryKind = Literal["draft", "position", "chat", "provider", "session", "offer", "preference", "secrets"]
PathKind = Literal["mirrors", "exports", "backups"]


class Notes:
    def __init__(self, file: NotesFile, database: str) -> None:
        self.file = file
        self._database = database

    def marks(self, kind: MarkKind) -> dict[str, list[str]]:
        """Give the values of one kind of mark, by conversation."""
        found: dict[str, list[str]] = {}
        sql = "SELECT conversation, value FROM marks WHERE database = ? AND kind = ? ORDER BY value"
        for conversation, value in self.file.read(sql, (self._database, kind)):
            found.setdefault(conversation, []).append(value)
        return found

    def set_marks(self, kind: MarkKind, marks: Iterable[tuple[str, str, bool]]) -> None:
        """Add and remove marks. Each is (conversation, value, whether it is to be present)."""
        add = "REPLACE INTO marks (database, conversation, kind, value) VALUES (?, ?, ?, ?)"
        remove = "DELETE FROM marks WHERE database = ? AND conversation = ? AND kind = ? AND value = ?"
        self.file.write(
            *((add if present else remove, (self._database, key, kind, value)) for key, value, present in marks)
        )

    def _scope(self, kind: MemoryKind) -> str:
        return "" if kind in ("preference", "secrets") else self._database

    def get(self, kind: MemoryKind, key: str = "") -> Any:
        sql = "SELECT value FROM memory WHERE database = ? AND kind = ? AND key = ?"
        rows = self.file.read(sql, (self._scope(kind), kind, key))
        return json.loads(rows[0][0]) if rows else None

    def put(self, kind: MemoryKind, key: str, value: object) -> None:
        """Store a value, or delete it with None. Preferences, and what is known of secrets, belong to all profiles."""
        where = (self._scope(kind), kind, key)
        if value is None:
            self.file.write(("DELETE FROM memory WHERE database = ? AND kind = ? AND key = ?", where))
        else:
            value = self.without_scrubbed(value) if kind == "draft" else value  # An open app still has the old text.
            self.file.write(("REPLACE INTO memory VALUES (?, ?, ?, ?)", (*where, json.dumps(value))))

    def without_scrubbed(self, value: Any) -> Any:
        """Mask again what a scrub took out of a draft or a search."""
        if not (stored := self.get("secrets", "scrubbed")):
            return value
        from hermes_tui.secrets.masker import rewrite_record
        from hermes_tui.secrets.removing import places_from, removing_at

        remove = removing_at(each for each in places_from(stored) if not each.holder.session)
        return rewrite_record(value, lambda text, _name: remove(text, ""))

    def paths(self, kind: PathKind) -> list[Path]:
        return [*map(Path, self.get("preference", kind) or ())]

    def remember_path(self, kind: PathKind, path: Path) -> None:
        """Note where a copy of the history went, for a later scrub. Failing to is no reason to stop the copy."""
        if (path := Path(os.path.realpath(path))) not in (known := self.paths(kind)):
            with suppress_and_log(UserError):
                self.put("preference", kind, [*map(str, [*known, path])])

    def facts(self, conversation: str) -> ConversationFacts:
        facts: ConversationFacts | None = self.get("session", conversation)
        return facts or {}

    def add_facts(self, conversation: str, **facts: Unpack[ConversationFacts]) -> None:
        self.put("session", conversation, self.facts(conversation) | facts)

    def chat_session(self, chat: str) -> str | None:
        session: str | None = self.get("chat", chat)
        return session

    def set_chat_session(self, chat: str, session: str | None) -> None:
        self.put("chat", chat, session)

    def approvals(self, conversation: str) -> set[str]:
        return set(self.marks("approval").get(conversation, ()))

    def approve(self, conversation: str, subjects: Iterable[str]) -> None:
        self.set_marks("approval", [(conversation, subject, True) for subject in subjects])

    def provider(self) -> ProviderSettings:
        return ProviderSettings(**self.get("provider") or {})

    def set_provider(self, entered: ProviderSettings) -> None:
        """Remember the endpoint, model and key variable that the user typed in, and nothing else of these settings."""
        values = {"base_url": entered.base_url, "model": entered.model, "key_env": entered.key_env}
        self.put("provider", "", values if any(values.values()) else None)

    def _positions(self) -> dict[str, list[int]]:
        """Give the place where each conversation was left. Each begins with a message's id."""
        rows = self.file.read(
            "SELECT key, value FROM memory WHERE database = ? AND kind = 'position'", [self._database]
        )
        return {key: json.loads(value) for key, value in rows}

    def message_ids(self) -> set[int]:
        replies = self.file.read("SELECT reply_id FROM runs WHERE database = ? AND reply_id", [self._database])
        return {key for key, *_rest in (*replies, *self._positions().values())}

    def renumber(self, ids: Mapping[tuple[str, int], int]) -> None:
        """Follow messages to their new ids, which are given by conversation and old id."""
        if not ids:
            return
        move = "UPDATE memory SET value = ? WHERE database = ? AND kind = 'position' AND key = ?"
        places = ((key, [ids[key, old], *rest]) for key, (old, *rest) in self._positions().items() if (key, old) in ids)
        runs = self.file.read("SELECT input_id, conversation, reply_id FROM runs WHERE database = ?", [self._database])
        follow = "UPDATE runs SET reply_id = ?, after_id = 0 WHERE database = ? AND input_id = ?"
        self.file.write(
            *((move, (json.dumps(place), self._database, key)) for key, place in places),
            *((follow, (ids[key, reply], self._database, run)) for run, key, reply in runs if (key, reply) in ids),
        )

    def forget(self, session_ids: Sequence[str]) -> None:
        """Delete everything about these sessions, and every trace of it in the file."""
        if not self.file.path.exists():
            return
        among, values = "IN (SELECT value FROM json_each(?2))", (self._database, json.dumps(session_ids))
        chat = f"kind = 'chat' AND json_extract(memory.value, '$') {among}"
        self.file.write(
            (f"DELETE FROM marks WHERE database = ?1 AND conversation {among}", values),
            (f"DELETE FROM memory WHERE database = ?1 AND (key {among} OR {chat})", values),
            (f"DELETE FROM runs WHERE database = ?1 AND (conversation {among} OR session {among})", values),
        )
        self.file.rewrite()

    def copy_from(self, database: str, *, without: Sequence[str]) -> None:
        """Copy another profile's notes, but for those about some sessions."""
        copied = {
            "marks": "conversation, kind, value",
            "memory": "kind, key, value",
            "runs": ", ".join(RunRecord._fields),
        }
        sql = "INSERT OR IGNORE INTO {0} (database, {1}) SELECT ?, {1} FROM {0} WHERE database = ?"
        if self.file.path.exists():
            self.file.write(*((sql.format(*each), (self._database, database)) for each in copied.items()))
            self.forget(without)

    def forget_all(self) -> None:
        if self.file.path.exists():
            self.file.write(
                *(
                    (f"DELETE FROM {table} WHERE database = ?", [self._database])
                    for table in ("marks", "memory", "runs")
                )
            )
            self.file.rewrite()

    def rewrite_texts(self, rewrite: Callable[[str], str]) -> None:
        """Change what was typed or said, in the notes of every profile. It may be JSON."""
        texts = (("marks", "value", "1"), ("memory", "value", "kind <> 'secrets'"), ("runs", "reason", "1"))
        changes = [
            (f"UPDATE OR REPLACE {table} SET {column} = ? WHERE {column} = ? AND {condition}", (new, old))
            for table, column, condition in texts
            for (old,) in self.file.read(f"SELECT {column} FROM {table} WHERE {condition}")
            if (new := rewrite(old)) != old
        ]
        if changes:
            self.file.write(*changes)

    def save_run(self, run: RunRecord) -> None:
        cells = {"database": self._database, **run._asdict(), "calls": json.dumps(run.calls)}
        sql = f"REPLACE INTO runs ({', '.join(cells)}) VALUES ({', '.join('?' * len(cells))})"
        self.file.write((sql, [*cells.values()]))

    def _runs(self, condition: str, *values: object) -> Iterator[RunRecord]:
        sql = f"SELECT {', '.join(RunRecord._fields)} FROM runs WHERE database = ? AND {condition}"
        for row in self.file.read(sql, (self._database, *values)):
            cells = dict(zip(RunRecord._fields, row, strict=True))
            calls = [ModelUsage(model, task, Usage(*usage)) for model, task, usage in json.loads(cells.pop("calls"))]
            yield RunRecord(**cells, calls=tuple(calls))

    def _run(self, condition: str, *values: object) -> RunRecord | None:
        return next(self._runs(condition, *values), None)

    def runs_of(self, conversation: str) -> list[RunRecord]:
        return list(self._runs("conversation = ? ORDER BY timestamp", conversation))

    def recorded_calls(self) -> dict[str, int]:
        """Give, for each conversation whose runs have recorded calls, a number that changes with them."""
        sql = "SELECT conversation, sum(length(calls)) FROM runs WHERE database = ? AND calls <> '[]' GROUP BY 1"
        return dict(self.file.read(sql, [self._database]))

    def runs(self, id_start: str) -> Iterator[RunRecord]:
        return self._runs("input_id BETWEEN ? AND ?", id_start, id_start + "\U0010ffff")

    def run(self, input_id: str) -> RunRecord | None:
        return self._run("input_id = ?", input_id)

    def last_run(self, conversation: str) -> RunRecord | None:
        return self._run("conversation = ? ORDER BY timestamp DESC LIMIT 1", conversation)

    def run_after(self, run: RunRecord) -> RunRecord | None:
        return self._run(
            "conversation = ? AND timestamp > ? ORDER BY timestamp LIMIT 1", run.conversation, run.timestamp
        )
