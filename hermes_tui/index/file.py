"""The index's file and its tables. It is derived from the archive, and may be thrown away at any time."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from hermes_tui.model.usage import Caveats, Usage
from hermes_tui.system.sqlite import SharedFile, use_wal

VERSION = 4
"""Raise it with any change to what the index holds."""
FIGURES = (*Usage._fields, *(f"caveat_{name}" for name in Caveats._fields))
TABLES = (
    # How far each profile has come, and what its usage was worked out with.
    "CREATE TABLE profiles (number INTEGER PRIMARY KEY, archive TEXT, epoch INT, change INT, zone TEXT, runs TEXT)",
    """CREATE TABLE conversations (
        profile INT, id TEXT, source TEXT, surface TEXT, job TEXT, archived INT, hidden INT, pinned INT, automated INT,
        parts INT, started_at REAL, last_active REAL, cost REAL, tokens REAL, size INT, kept INT, copied INT,
        deleted INT, incomplete INT, idle_since REAL, ended_part_since REAL, titles TEXT, models TEXT, folders TEXT,
        forked_from TEXT, has_usage INT, PRIMARY KEY (profile, id)) WITHOUT ROWID""",
    "CREATE INDEX by_activity ON conversations (profile, last_active, id)",
    # Every keystroke of a search scans the titles, and this is narrower than the table.
    "CREATE INDEX by_titles ON conversations (profile, titles)",
    # Without their second column these two would not cover, and SQLite would scan the table instead.
    "CREATE INDEX without_usage ON conversations (profile, has_usage) WHERE NOT has_usage",
    "CREATE INDEX in_trash ON conversations (profile, deleted) WHERE deleted",
    """CREATE TABLE records (
        profile INT, conversation TEXT, record TEXT, preview TEXT, preview_ids TEXT, preview_generation INT,
        PRIMARY KEY (profile, conversation))""",
    """CREATE TABLE sessions (
        profile INT, id TEXT, conversation TEXT, family TEXT, title TEXT, PRIMARY KEY (profile, id)) WITHOUT ROWID""",
    "CREATE TABLE twins (profile INT, conversation TEXT, relation TEXT, other TEXT)",
    "CREATE INDEX twins_by_conversation ON twins (profile, conversation)",
    "CREATE INDEX sessions_by_family ON sessions (profile, family)",
    # The columns from `indexed` on belong to the text index.
    """CREATE TABLE chains (
        number INTEGER PRIMARY KEY AUTOINCREMENT, profile INT, root TEXT, conversation TEXT, parts TEXT,
        signature TEXT, revision TEXT, last_active REAL, rows INT,
        indexed TEXT DEFAULT '', indexed_revision TEXT, indexed_rows INT DEFAULT 0, tool_calls TEXT,
        entries INT DEFAULT 0, outline INT, unanswered INT, open_todos INT, UNIQUE (profile, root))""",
    "CREATE INDEX chains_by_conversation ON chains (profile, conversation)",
    "CREATE INDEX outdated_chains ON chains (profile) WHERE indexed IS NOT signature",
    """CREATE TABLE shards (
        number INTEGER PRIMARY KEY AUTOINCREMENT, profile INT, size INT, newest REAL, takes_appends INT,
        holds_deleted INT, tools TEXT)""",
    """CREATE TABLE docs (
        id INTEGER PRIMARY KEY, chain INT, shown INT, weight INT, message_id INT, piece INT, role INT, tools TEXT,
        checksum INT)""",
    "CREATE INDEX docs_by_chain ON docs (chain)",
    """CREATE TABLE activity (
        profile INT, chain INT, place INT, call INT, number INT, time REAL, message_id INT, carried INT, result_id INT,
        session TEXT, kind INT, failed INT, subject TEXT, folded TEXT, call_id TEXT,
        PRIMARY KEY (chain, place, call, number)) WITHOUT ROWID""",
    "CREATE INDEX activity_by_time ON activity (profile, time DESC)",
    "CREATE INDEX failures ON activity (profile, time) WHERE failed",
    f"""CREATE TABLE usage (
        profile INT, conversation TEXT, session TEXT, task TEXT, model TEXT, source TEXT, job TEXT, provider TEXT,
        estimable INT, started_at REAL, start_day TEXT, day TEXT, {", ".join(FIGURES)})""",
    "CREATE INDEX usage_by_conversation ON usage (profile, conversation)",
    "CREATE INDEX usage_by_day ON usage (profile, day)",
    # The price list takes 200 ms to load.
    "CREATE TABLE rates (provider TEXT, model TEXT, rates TEXT, PRIMARY KEY (provider, model))",
    # Which messages of an archive's block hold a secret, once masking has read it.
    "CREATE TABLE secret_places (block INTEGER PRIMARY KEY, checksum TEXT, positions TEXT)",
)


def cache_file(path: Path, version: int, tables: Sequence[str]) -> SharedFile:
    """Open a file that is made anew when it is missing. One of another version counts as damaged."""

    def version_of(connection: sqlite3.Connection) -> int:
        return int(connection.execute("PRAGMA user_version").fetchall()[0][0])

    def prepare(connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA temp_store = MEMORY")
        if version_of(connection) == 0:
            connection.execute("PRAGMA page_size = 8192")
            use_wal(connection)
            connection.execute("BEGIN IMMEDIATE")
            if version_of(connection) == 0:
                for statement in (*tables, f"PRAGMA user_version = {version}"):
                    connection.execute(statement)
            connection.execute("COMMIT")
        if version_of(connection) != version:
            raise sqlite3.DatabaseError("written by another version")

    return SharedFile(path, prepare)
