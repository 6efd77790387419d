"""The archive's tables, and their rows as Python sees them.

It is users' data, so a released step of `MIGRATIONS` is never edited.

    identity   A random id, by which the index knows its archive.
    profiles   Each profile's agent, name, last known path and switches. `cursors` has how far its reader has come.
    sessions   Each session's status. `record` packs its row and usage, the agent's version if that is poorer, and what
               it had spent at earlier syncs. A forgotten one has only `forgotten`: times, links and checksums.
    blocks     A session's messages in reading order (`place`), about 64 kB to a block. `records` packs them as the
               agent stored them, without NULLs, and `headers` their `MessageHeader`s. A number is never used again.
    messages   The block and position of each message id.
    prompts    Each system prompt once, by its SHA-256.
    calls      The logged model calls of each session.
    pictures   Each picture's session, its path in the profile, and its file in `pictures/`, named by its SHA-256.

A packed value is MessagePack in one zstd frame with a checksum; text that is not valid UTF-8 is extension type 1.
Another agent's message is `{uid, kind, at, lines}`, and a title that the user gives its session is `own_title`.
When the agent's ids start again, the earlier messages move up by an odd multiple of `SERIES_SIZE`. An imported message
whose id is taken gets one above an even multiple.
"""

import os
from pathlib import Path
from typing import NamedTuple

from hermes_tui.config.profiles import Profile

VERSION_TABLE = "archive_version"
MIGRATIONS = [
    [
        "CREATE TABLE identity (uid TEXT NOT NULL)",
        "INSERT INTO identity VALUES (lower(hex(randomblob(8))))",
        """CREATE TABLE profiles (
            number INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL,
            path BLOB NOT NULL, archive_path BLOB NOT NULL, notes_key TEXT NOT NULL, keeping INT NOT NULL,
            file_id INT NOT NULL, left_out TEXT NOT NULL, announced INT NOT NULL, epoch INT NOT NULL,
            series INT NOT NULL, last_id INT NOT NULL, change INT NOT NULL, generation INT NOT NULL, stamp TEXT,
            problem TEXT, last_run REAL, last_compared REAL, holds_erased INT NOT NULL)""",
        "CREATE TABLE cursors (profile INTEGER PRIMARY KEY, data BLOB NOT NULL)",
        """CREATE TABLE sessions (
            number INTEGER PRIMARY KEY, profile INT NOT NULL, id TEXT NOT NULL, parent TEXT, status INT NOT NULL,
            pending INT NOT NULL, version TEXT, compared INT NOT NULL, change INT NOT NULL, revision INT NOT NULL,
            edits INT NOT NULL, lasting INT, rows INT NOT NULL, last_time REAL, only_here INT NOT NULL,
            unread INT NOT NULL, rows_before_loss INT NOT NULL, prompt BLOB, forgotten BLOB, record BLOB,
            UNIQUE (profile, id))""",
        "CREATE INDEX sessions_by_parent ON sessions (profile, parent) WHERE parent IS NOT NULL",
        "CREATE INDEX sessions_by_change ON sessions (profile, change)",
        "CREATE INDEX pending_sessions ON sessions (profile, pending) WHERE pending",
        "CREATE INDEX sessions_by_prompt ON sessions (prompt) WHERE prompt IS NOT NULL",
        """CREATE TABLE blocks (
            number INTEGER PRIMARY KEY AUTOINCREMENT, profile INT NOT NULL, session TEXT NOT NULL, place INT NOT NULL,
            size INT NOT NULL, headers BLOB NOT NULL, records BLOB NOT NULL, UNIQUE (profile, session, place))""",
        """CREATE TABLE messages (
            profile INT, id INT, block INT NOT NULL, position INT NOT NULL, PRIMARY KEY (profile, id)) WITHOUT ROWID""",
        "CREATE TABLE prompts (hash BLOB NOT NULL UNIQUE, data BLOB NOT NULL)",
        """CREATE TABLE calls (
            profile INT NOT NULL, session TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (profile, session))""",
        """CREATE TABLE pictures (
            profile INT NOT NULL, session TEXT NOT NULL, path TEXT NOT NULL, file TEXT NOT NULL,
            UNIQUE (profile, session, path))""",
        # These are wide so that a repair has a second copy of what no agent can give again. The first must not
        # begin with `profile`: SQLite would then scan it, because it covers, where it could look ids up.
        "CREATE INDEX session_marks ON sessions (change, profile, id, parent, status, lasting, rows, forgotten)",
        "CREATE INDEX pictures_by_file ON pictures (file, profile, session, path)",
        """CREATE INDEX profiles_by_path ON profiles (
            path, number, agent, name, kind, archive_path, notes_key, keeping, left_out, series, last_id)""",
    ]
]

SERIES_SIZE = 10**10
"""Ids below this are the agent's own. Those of its earlier databases, and of imported messages, lie above."""

# A session's status. One that is IN_DOUBT is in files that were replaced or damaged since it was last read.
PRESENT, IN_DOUBT, MISSING, GONE, DELETED = range(5)
"""MISSING lasts until the sync has decided between GONE and DELETED."""

# What a session still needs from its agent.
CURRENT, APPENDED, EDITED, UNCOPIED = range(4)

# What became of a message while its session stayed: it left, was undone by leaving, or left and repeats another.
STAYS, LEFT, TAKEN_BACK, LEFT_COPY = range(4)


class ProfileRow(NamedTuple):
    """A row of `profiles`."""

    number: int
    agent: str
    name: str
    kind: str
    path: bytes
    """Where its files were last found."""
    archive_path: bytes
    """Where the archive was at that time, to tell when both have moved."""
    notes_key: str
    keeping: bool = True
    file_id: int = 0
    """The inode at that path. While it stays, nobody needs to look for a move."""
    left_out: str = "[]"
    """The sources that are not kept, as JSON."""
    announced: bool = False
    """Whether the user has been told that it is kept."""
    epoch: int = 0
    """Changes when all that was derived from it must be looked at again."""
    series: int = 0
    """Goes up by two whenever the agent numbers its messages anew."""
    last_id: int = 0
    """The last that we gave to a message which came without one."""
    change: int = 0
    """That of the session which changed last."""
    generation: int = 0
    """Goes up whenever the agent's files may have changed."""
    stamp: str | None = None
    """What `stat` said of the files, if an equal answer proves that nothing has changed."""
    problem: str | None = None
    """Why the files could not be read, or not wholly."""
    last_run: float | None = None
    last_compared: float | None = None
    holds_erased: bool = False
    """Whether the file has yet to be rewritten after something was forgotten."""

    def as_profile(self) -> Profile:
        return Profile(self.name, Path(os.fsdecode(self.path)), self.kind, self.agent)  # type: ignore[arg-type]


class SessionRow(NamedTuple):
    """A row of `sessions`. One with no `record` only marks that the session went, or that it is forgotten."""

    number: int | None
    profile: int
    id: str
    parent: str | None = None
    status: int = GONE
    pending: int = CURRENT
    version: str | None = None
    compared: int = 0
    """The generation at which all of it last agreed with the agent's files."""
    change: int = 0
    revision: int = 0
    edits: int = 0
    lasting: int | None = None
    """With keeping off, how many of its messages stay when the agent drops them. None for all."""
    rows: int = 0
    last_time: float | None = None
    only_here: bool = False
    """Whether it has messages that the agent's session lacks."""
    unread: bool = False
    """Whether damage in the agent's files hides some of its messages."""
    rows_before_loss: int = 0
    """How many messages it had before one of our blocks was damaged."""
    prompt: bytes | None = None
    forgotten: bytes | None = None
    record: bytes | None = None


class MessageHeader(NamedTuple):
    """What is known of a message without unpacking it."""

    id: int
    role: str
    state: int
    special: bool
    """Whether it may be a summary, hidden, or more than one message."""
    time: float | None
    uid: str | None
    fate: int = STAYS
    poorer: int = 0
    """The checksum of the agent's version, if that lacks something which ours has."""
