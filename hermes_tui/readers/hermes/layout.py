"""Our own profiles: Hermes' schema 22, so that Hermes can open them, with a version number of our own."""

import sqlite3
from contextlib import closing
from pathlib import Path

from hermes_tui.readers.hermes.store import OWN_VERSION_TABLE
from hermes_tui.system.folders import cannot_write, make_private_file
from hermes_tui.system.log import handled
from hermes_tui.system.sqlite import explain, migrate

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
