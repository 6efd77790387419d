"""The full-text index: what it holds, and what it still lacks.

It is split into shards of some thousand messages. Before SQLite 3.43 a contentless table cannot forget text,
so deleted text is purged by rebuilding its shard; and the first page of a search reads only the newest shard.
"""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from hermes_tui.index.cache_file import AMONG, CacheFile, read_meta, write_meta
from hermes_tui.index.catalogue.catalogue import Catalogue, Chain
from hermes_tui.index.text.documents import Scope
from hermes_tui.index.text.fts import Fts5
from hermes_tui.readers.hermes.locks import ProcessLock

VERSION = 8
SHARD_BITS = 20
"""A document's id is its shard's number, shifted by this, plus its place in the shard."""
_LONG_BACKLOG = 1500
_KEPT_SECONDS_PER_CHAIN = 0.0003
_INDEXED_CHAIN = "SELECT conversation, signature, revision, rows FROM chains WHERE root = ?"
ACTIVITY_TABLES = (
    """CREATE TABLE chains (
        number INTEGER PRIMARY KEY, root TEXT UNIQUE, conversation TEXT, signature TEXT, revision TEXT,
        rows INT, tool_calls TEXT, damaged INT, entries INT, outline INT, unanswered INT, open_todos INT)""",
    "CREATE INDEX chains_by_conversation ON chains (conversation)",
    """CREATE TABLE activity (
        chain INT, place INT, call INT, number INT, time REAL, message_id INT, carried INT, result_id INT, session TEXT,
        kind INT, failed INT, subject TEXT, folded TEXT, call_id TEXT,
        PRIMARY KEY (chain, place, call, number)) WITHOUT ROWID""",
    "CREATE INDEX activity_by_time ON activity (time)",
    "CREATE INDEX failures ON activity (time) WHERE failed",
)
_TABLES = (
    *ACTIVITY_TABLES,
    """CREATE TABLE shards (
        number INTEGER PRIMARY KEY AUTOINCREMENT, size INT, newest REAL, takes_appends INT, holds_deleted INT,
        tools TEXT)""",
    "CREATE INDEX damaged_chains ON chains (number) WHERE damaged",
    """CREATE TABLE docs (
        id INTEGER PRIMARY KEY, chain INT, shown INT, weight INT, message_id INT, piece INT, role INT, tools TEXT,
        checksum INT)""",
    "CREATE INDEX docs_by_chain ON docs (chain)",
    """CREATE TABLE shard_maps (
        shard INTEGER PRIMARY KEY, checksum INT, chains BLOB, ranks BLOB, weights BLOB, pieces BLOB,
        message_ids BLOB)""",
    f"""CREATE TRIGGER doc_changed AFTER UPDATE ON docs BEGIN
        DELETE FROM shard_maps WHERE shard = old.id >> {SHARD_BITS}; END""",
    f"""CREATE TRIGGER doc_deleted AFTER DELETE ON docs BEGIN
        DELETE FROM shard_maps WHERE shard = old.id >> {SHARD_BITS}; END""",
    f"""CREATE TRIGGER chain_moved AFTER UPDATE OF conversation ON chains WHEN old.conversation != new.conversation
        BEGIN DELETE FROM shard_maps WHERE shard IN (SELECT id >> {SHARD_BITS} FROM docs WHERE chain = old.number);
        END""",
)


class Backlog(NamedTuple):
    """How the index differs from the catalogue."""

    outdated: dict[str, str]
    """Each chain's root and conversation, newest first."""
    gone: list[str]
    rows: int
    """About how many messages must be read."""
    size: int
    """How many messages the outdated chains hold."""
    state: list[object]

    @property
    def stale_roots(self) -> set[str]:
        return {*self.outdated, *self.gone}

    @property
    def is_empty(self) -> bool:
        return not self.outdated and not self.gone


def shard_table(number: int) -> str:
    return f"text_{number}"


class TextIndex:
    def __init__(self, folder: Path, engine: Fts5) -> None:
        self.engine = engine
        self.file = CacheFile(folder / "text.db", VERSION * 10 + engine.number, _TABLES)
        self.lock_path = folder / "text.lock"
        self._recent: tuple[float, Backlog | None] = (0, None)

    def writer_lock(self) -> ProcessLock:
        return ProcessLock(self.lock_path)

    def backlog(self, catalogue: Catalogue, connection: sqlite3.Connection) -> Backlog:
        meta = catalogue.meta()
        state = [meta.get("epoch"), meta.get("version")]
        epoch, version = read_meta(connection).get("state") or (None, 0)
        if [epoch, version] == state:
            return Backlog({}, [], 0, 0, state)
        outdated: dict[str, str] = {}
        new = rows = size = 0
        for chain in catalogue.chains(newer_than=version if epoch == state[0] else 0):
            known = connection.execute(_INDEXED_CHAIN, (chain.root,)).fetchone()
            conversation, signature, revision, indexed_rows = known or (None, None, None, 0)
            if (conversation, signature, revision) != (chain.conversation, chain.signature, chain.revision):
                # Most chains are their own conversation, and one string can serve for both.
                outdated[chain.root] = chain.root if chain.root == chain.conversation else chain.conversation
                rows += max(1, chain.rows - indexed_rows) if signature and revision == chain.revision else chain.rows
                new, size = new + (known is None), size + chain.rows
        ((indexed,),) = connection.execute("SELECT count(*) FROM chains")
        gone: list[str] = []
        if indexed + new != catalogue.chain_count():
            gone = list({root for (root,) in connection.execute("SELECT root FROM chains")} - catalogue.chain_roots())
        return Backlog(outdated, gone, rows, size, state)

    def recent_backlog(self, catalogue: Catalogue, connection: sqlite3.Connection) -> Backlog:
        """For keystrokes during a long build, when working it out is slow: it may list chains indexed a moment ago."""
        (until, backlog), meta = self._recent, catalogue.meta()
        state = [meta.get("epoch"), meta.get("version")]
        if backlog and time.monotonic() < until and backlog.state == state != read_meta(connection).get("state"):
            return backlog
        backlog = self.backlog(catalogue, connection)
        is_long = len(backlog.outdated) > _LONG_BACKLOG
        self._recent = (
            time.monotonic() + len(backlog.outdated) * _KEPT_SECONDS_PER_CHAIN,
            backlog if is_long else None,
        )
        return backlog

    def current_backlog(self, catalogue: Catalogue) -> Backlog:
        with self.file.transaction() as connection:
            return self.backlog(catalogue, connection)

    def has_begun(self, root: str) -> bool:
        return bool(self.file.query("SELECT 1 FROM chains WHERE root = ?", (root,)))

    def covers(self, conversation: str, chains: Iterable[Chain]) -> bool:
        """Whether it holds these chains of the conversation as they are now, and no others."""
        rows = self.file.query("SELECT root, signature, revision FROM chains WHERE conversation = ?", (conversation,))
        return set(rows) == {(chain.root, chain.signature, chain.revision) for chain in chains}

    def holds_deleted_text(self) -> bool:
        return bool(self.file.query("SELECT 1 FROM shards WHERE holds_deleted LIMIT 1"))

    def met_damage(self) -> bool:
        return bool(self.file.query("SELECT 1 FROM chains WHERE damaged LIMIT 1"))

    def mark_stale(self, conversation_ids: Collection[str]) -> None:
        with self.file.transaction(write=True) as connection:
            connection.execute(
                f"UPDATE chains SET revision = '' WHERE conversation {AMONG}", (json.dumps([*conversation_ids]),)
            )
            write_meta(connection, state=None)

    def conversations_calling(self, tools: Collection[str], skipped_roots: Collection[str]) -> set[str]:
        keys = [json.dumps(name) + ":" for name in tools]
        condition = " OR ".join(["instr(tool_calls, ?)"] * len(keys))
        rows = self.file.query(f"SELECT root, conversation FROM chains WHERE {condition}", keys)
        return {owner for root, owner in rows if root not in skipped_roots}

    def tool_calls(self, skipped_roots: Collection[str]) -> dict[str, Counter[str]]:
        """For each conversation, how often each tool was called."""
        found: dict[str, Counter[str]] = {}
        rows = self.file.query("SELECT root, conversation, tool_calls FROM chains WHERE tool_calls > ''")
        with self.file.decoding():
            for root, owner, counts in rows:
                if root not in skipped_roots:
                    found.setdefault(owner, Counter()).update(json.loads(counts))
        return found

    def tool_names(self) -> list[str]:
        sql = "SELECT DISTINCT key FROM chains, json_each(tool_calls) WHERE tool_calls > '' ORDER BY 1"
        return [name for (name,) in self.file.query(sql)]

    def conversations_with(self, scope: Scope, skipped_roots: Collection[str]) -> set[str]:
        condition, values = scope.sql()
        docs = f"SELECT 1 FROM docs d WHERE d.chain = number AND {condition}"
        rows = self.file.query(f"SELECT root, conversation FROM chains WHERE EXISTS ({docs})", values)
        return {owner for root, owner in rows if root not in skipped_roots}

    def size_on_disk(self) -> int:
        ((pages,),), ((page_size,),) = self.file.query("PRAGMA page_count"), self.file.query("PRAGMA page_size")
        return int(pages * page_size)
