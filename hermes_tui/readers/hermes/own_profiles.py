"""Creating the database of one of our own profiles, and removing a secret from it. Neither is done to an agent's.

It has Hermes' schema 22, so that Hermes can open it, and a version number of our own.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from hermes_tui.model.cells import BrokenText, lenient_text
from hermes_tui.readers.hermes.store import OWN_VERSION_TABLE
from hermes_tui.system.folders import cannot_write, make_private_file
from hermes_tui.system.log import handled
from hermes_tui.system.sqlite import explain, migrate, quoted, sqlite_uri
from hermes_tui.text.safe import valid_unicode

_HERMES_SCHEMA = 22


def _columns(kind: str, names: str) -> str:
    return ", ".join(f"{name} {kind}" for name in names.split())


_TOKENS = "input_tokens output_tokens cache_read_tokens cache_write_tokens reasoning_tokens api_call_count"
_SESSION_TEXTS = (
    "user_id session_key chat_id chat_type thread_id display_name origin_json model model_config system_prompt "
    "end_reason cwd git_branch git_repo_root billing_provider billing_base_url billing_mode cost_status cost_source "
    "pricing_version title handoff_state handoff_platform handoff_error compression_failure_error profile_name"
)
_MESSAGE_TEXTS = (
    "tool_call_id tool_calls tool_name effect_disposition finish_reason reasoning reasoning_content "
    "reasoning_details codex_reasoning_items codex_message_items platform_message_id api_content"
)
_FIRST_LAYOUT = (
    "CREATE TABLE schema_version (version INTEGER NOT NULL)",
    f"INSERT INTO schema_version VALUES ({_HERMES_SCHEMA})",
    "CREATE TABLE state_meta (key TEXT PRIMARY KEY, value TEXT)",
    f"""CREATE TABLE sessions (
        id TEXT PRIMARY KEY, source TEXT NOT NULL, parent_session_id TEXT REFERENCES sessions(id),
        started_at REAL NOT NULL,
        {_columns("REAL", "ended_at estimated_cost_usd actual_cost_usd compression_failure_cooldown_until")},
        {_columns("TEXT", _SESSION_TEXTS)},
        {_columns("INTEGER DEFAULT 0", f"message_count tool_call_count expiry_finalized {_TOKENS}")},
        {_columns("INTEGER NOT NULL DEFAULT 0", "compression_fallback_streak rewind_count archived")})""",
    f"""CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT NOT NULL REFERENCES sessions(id), role TEXT NOT NULL,
        content TEXT, timestamp REAL NOT NULL, token_count INTEGER, {_columns("TEXT", _MESSAGE_TEXTS)},
        observed INTEGER DEFAULT 0, active INTEGER NOT NULL DEFAULT 1, compacted INTEGER NOT NULL DEFAULT 0)""",
    f"""CREATE TABLE session_model_usage (
        session_id TEXT NOT NULL REFERENCES sessions(id) ON DELETE CASCADE, model TEXT NOT NULL,
        {_columns("TEXT NOT NULL DEFAULT ''", "billing_provider billing_base_url billing_mode task")},
        {_columns("INTEGER NOT NULL DEFAULT 0", _TOKENS)},
        {_columns("REAL NOT NULL DEFAULT 0", "estimated_cost_usd actual_cost_usd")},
        cost_status TEXT, cost_source TEXT, first_seen REAL, last_seen REAL,
        PRIMARY KEY (session_id, model, billing_provider, billing_base_url, billing_mode, task))""",
    """CREATE TABLE compression_locks (
        session_id TEXT PRIMARY KEY, holder TEXT NOT NULL, acquired_at REAL NOT NULL, expires_at REAL NOT NULL)""",
    "CREATE INDEX idx_sessions_source ON sessions(source)",
    "CREATE INDEX idx_sessions_parent ON sessions(parent_session_id)",
    "CREATE INDEX idx_sessions_started ON sessions(started_at DESC)",
    "CREATE UNIQUE INDEX idx_sessions_title_unique ON sessions(title) WHERE title IS NOT NULL",
    "CREATE INDEX idx_messages_session ON messages(session_id, timestamp)",
    "CREATE INDEX idx_messages_session_active ON messages(session_id, active, timestamp)",
)


def hermes_search_tables() -> list[str]:
    """Hermes' own full-text tables, as far as this SQLite has them. Older releases never fill one that they add."""
    statements = []
    for table, options in (("messages_fts", "content"), ("messages_fts_trigram", "content, tokenize='trigram'")):
        create = f"CREATE VIRTUAL TABLE {table} USING fts5({options})"
        with closing(sqlite3.connect(":memory:")) as probe:
            try:
                probe.execute(create)
            except sqlite3.OperationalError as error:
                handled(error)
                continue
        text = " || ' ' || ".join(f"coalesce(new.{name}, '')" for name in ("content", "tool_name", "tool_calls"))
        add = f"INSERT INTO {table} (rowid, content) VALUES (new.id, {text});"
        remove = f"DELETE FROM {table} WHERE rowid = old.id;"
        statements.append(create)
        for event, body in (("insert", add), ("delete", remove), ("update", remove + add)):
            statements.append(f"CREATE TRIGGER {table}_{event} AFTER {event.upper()} ON messages BEGIN {body} END")
    return statements


def migrations(*, hermes_search: bool = True) -> list[list[str]]:
    return [[*_FIRST_LAYOUT, *(hermes_search_tables() if hermes_search else ())]]


def prepare_own_database(path: Path, *, hermes_search: bool = True) -> None:
    """Create a profile's database, or bring it up to date."""
    try:
        make_private_file(path)
        with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if not tables or OWN_VERSION_TABLE in tables:
                migrate(connection, OWN_VERSION_TABLE, migrations(hermes_search=hermes_search), path)
    except sqlite3.Error as error:
        raise explain(error, path) from error
    except OSError as error:
        raise cannot_write(path, error) from error


_WAIT_SECONDS = 60


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    uri = f"{sqlite_uri(path)}?mode=rw"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None, timeout=_WAIT_SECONDS)) as connection:
            connection.text_factory = lenient_text
            connection.execute("PRAGMA secure_delete = ON")
            yield connection
    except sqlite3.Error as error:
        raise explain(error, path) from error


def _tables(connection: sqlite3.Connection) -> tuple[list[str], list[str]]:
    """Give the ordinary tables, and the full-text ones, which triggers fill."""
    found = connection.execute("SELECT name, upper(sql) FROM sqlite_master WHERE type = 'table'").fetchall()
    searched = [name for name, sql in found if "USING FTS5" in sql]
    others = ("sqlite_", *searched)
    return [name for name, sql in found if not name.startswith(others) and "WITHOUT ROWID" not in sql], searched


def _update(connection: sqlite3.Connection, table: str, rowid: int, column: str, cell: Any) -> None:
    mark = "CAST(? AS TEXT)" if isinstance(cell, BrokenText) else "?"
    cell = cell.raw if isinstance(cell, BrokenText) else valid_unicode(cell) if isinstance(cell, str) else cell
    if (table, column) == ("sessions", "title"):  # Titles are unique.
        titles = (f"{cell} #{number}" if number > 1 else cell for number in count(1))
        cell = next(
            t for t in titles if not connection.execute("SELECT 1 FROM sessions WHERE title = ?", (t,)).fetchall()
        )
    sql = f"UPDATE OR REPLACE {quoted(table)} SET {quoted(column)} = {mark} WHERE rowid = ?"
    connection.execute(sql, (cell, rowid))


def rewrite_rows(path: Path, rewrite: Callable[[dict[str, Any]], dict[str, Any]], *, write: bool) -> bool:
    """Put every row through `rewrite`, and say whether any differs. After a write, `compact` must follow."""
    with _connected(path) as connection:
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        changes = []
        for table in _tables(connection)[0]:
            cursor = connection.execute(f"SELECT rowid, * FROM {quoted(table)}")
            names = [each[0] for each in cursor.description[1:]]
            for rowid, *cells in cursor:
                row = dict(zip(names, cells, strict=True))
                changes += [(table, rowid, *each) for each in rewrite(row).items() if each[1] != row[each[0]]]
        for change in changes if write else ():
            _update(connection, *change)
        connection.execute("COMMIT")
        return bool(changes)


def compact(path: Path) -> bool:
    """Drop the old words from the full-text tables, the free pages and the WAL. False if a reader holds on to that."""
    with _connected(path) as connection:
        for table in map(quoted, _tables(connection)[1]):
            connection.execute(f"INSERT INTO {table} ({table}) VALUES ('rebuild')")
        connection.execute("VACUUM")
        connection.execute("PRAGMA busy_timeout = 2000")
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
