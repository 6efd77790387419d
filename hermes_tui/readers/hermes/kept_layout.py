"""The kept file: Hermes' tables without their constraints and search tables, and our own, whose names begin `kept_`.

It is users' data. docs/keeping.md describes it, and a released step of `MIGRATIONS` is never edited.
"""

import json
from typing import NamedTuple

from hermes_tui.errors import UserError
from hermes_tui.readers.database import Database
from hermes_tui.readers.hermes.schema import KEPT_VERSION_TABLE
from hermes_tui.text.i18n import _

OWN_PREFIX = "kept_"
SERIES_SIZE = 10**10
# Hermes' other columns are added as they are met, and have no type, so that SQLite converts no value.
MIGRATIONS = [
    [
        """CREATE TABLE sessions (
            id TEXT PRIMARY KEY NOT NULL, parent_session_id TEXT, source, title TEXT, started_at, ended_at, end_reason,
            archived, hidden, pinned, system_prompt_hash)""",
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY, session_id TEXT NOT NULL, kept_place INTEGER, kept_vanished INTEGER,
            role, timestamp, active, compacted, content)""",
        """CREATE TABLE session_model_usage (
            session_id TEXT NOT NULL, model TEXT NOT NULL, billing_provider TEXT NOT NULL,
            billing_base_url TEXT NOT NULL, billing_mode TEXT NOT NULL, task TEXT NOT NULL,
            PRIMARY KEY (session_id, model, billing_provider, billing_base_url, billing_mode, task))""",
        "CREATE TABLE system_prompts (hash TEXT PRIMARY KEY NOT NULL, prompt)",
        "CREATE INDEX idx_sessions_parent ON sessions (parent_session_id)",
        "CREATE INDEX idx_messages_session ON messages (session_id, timestamp, active, kept_place)",
        "CREATE TABLE kept_sessions (id TEXT PRIMARY KEY, revision INTEGER NOT NULL, digest INTEGER) WITHOUT ROWID",
        "CREATE TABLE kept_forgotten (id TEXT PRIMARY KEY) WITHOUT ROWID",
        """CREATE TABLE kept_pictures (
            session_id TEXT, path TEXT, file TEXT NOT NULL, PRIMARY KEY (session_id, path)) WITHOUT ROWID""",
        """CREATE TABLE kept_calls (
            session_id TEXT NOT NULL, logged_at TEXT NOT NULL, number INTEGER NOT NULL, model TEXT NOT NULL,
            prompt INTEGER NOT NULL, output INTEGER NOT NULL, cache_read INTEGER NOT NULL, cache_write INTEGER,
            UNIQUE (session_id, logged_at, number, prompt))""",
        "CREATE TABLE kept_logs (offset INTEGER NOT NULL, sign INTEGER NOT NULL)",
        """CREATE TABLE kept_state (
            keeping INTEGER NOT NULL DEFAULT 0, database TEXT, left_out TEXT NOT NULL DEFAULT '[]', last_run REAL,
            series INTEGER NOT NULL DEFAULT 0, copied_up_to INTEGER NOT NULL DEFAULT 0,
            checked_up_to TEXT NOT NULL DEFAULT '', holds_deleted INTEGER NOT NULL DEFAULT 0)""",
        "INSERT INTO kept_state DEFAULT VALUES",
    ]
]


class KeptState(NamedTuple):
    keeping: bool = False
    left_out: tuple[str, ...] = ()
    """The sources that the last copy left out."""
    last_run: float | None = None
    series: int = 0
    copied_up_to: int = 0
    """Hermes' highest message id when the last copy began."""
    checked_up_to: str = ""
    """The session at which the search for rows that were edited in place goes on."""
    holds_deleted: bool = False
    """Whether the file has yet to be rewritten after something was forgotten."""


def read_state(database: Database) -> KeptState:
    if database.query(f"SELECT 1 FROM {KEPT_VERSION_TABLE} WHERE version > ?", [len(MIGRATIONS)]):
        raise UserError(_("{path} was written by a newer hermes-tui. Please upgrade.").format(path=database.path))
    for keeping, left_out, *rest in database.query(f"SELECT {', '.join(KeptState._fields)} FROM kept_state"):
        return KeptState(bool(keeping), tuple(json.loads(left_out)), *rest)
    return KeptState()


class Numbering(NamedTuple):
    """How the ids of the kept file relate to the archive's.

    Each database that Hermes has had at this path gets an even series of ids, and the odd one after it is for rows
    that have no id there. The current series shows under Hermes' own ids, and all others above any that Hermes gives
    out. So when the database starts again, no row has to be rewritten.
    """

    series: int = 0

    @property
    def base(self) -> int:
        return self.series * SERIES_SIZE

    @property
    def following(self) -> "Numbering":
        return Numbering(self.series + 2)

    def shown(self, stored: int) -> int:
        return stored - self.base if 0 <= stored - self.base < SERIES_SIZE else stored + SERIES_SIZE

    def stored(self, shown: int) -> int:
        return shown + self.base if shown < SERIES_SIZE else shown - SERIES_SIZE
