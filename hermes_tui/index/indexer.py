"""Bringing the full-text index up to date. Work is committed in batches, so a build that is killed resumes."""

import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hermes_tui.history.transcript import Transcript
from hermes_tui.index.cache_file import CacheFailure, write_meta
from hermes_tui.index.catalogue import Catalogue, Chain
from hermes_tui.index.documents import PIECES, TOOL_SEPARATOR, Document, documents
from hermes_tui.index.query import ROLES
from hermes_tui.index.terms import indexed_form
from hermes_tui.index.text_index import SHARD_BITS, SHARD_SIZE, TextIndex, shard_table
from hermes_tui.store.store import Store

Progress = Callable[[int, int], None]
_BATCH_CHARACTERS = 32_000_000
_FIRST_BATCH = 2000
_APPEND_BELOW = 4096
_ASSISTANT = ROLES.index("assistant")


class _Known(NamedTuple):
    id: int
    checksum: int


def _checksum(document: Document) -> int:
    return zlib.crc32(document.text.encode(), document.role)


class Indexer:
    def __init__(self, store: Store, catalogue: Catalogue, index: TextIndex) -> None:
        self._store = store
        self._catalogue = catalogue
        self._index = index

    def run(self, progress: Progress, *, wait: bool, purge: bool = True) -> bool:
        """False if another process is at it and we were not to wait."""
        lock = self._index.writer_lock()
        try:
            while not lock.acquire(wait=0.5 if wait else 0):
                if not wait:
                    return False
                progress(0, self._index.current_backlog(self._catalogue).rows)
        except (OSError, sqlite3.Error) as error:
            raise CacheFailure(self._index.file, error) from error
        try:
            self._catch_up(progress)
            if purge and self._index.holds_deleted_text():
                self._drop_tainted_shards()
                self._index.file.scrub()
                self._catch_up(progress)
        finally:
            lock.release()
        return True

    def _catch_up(self, progress: Progress) -> None:
        backlog = self._index.current_backlog(self._catalogue)
        with self._index.file.transaction(write=True) as connection:
            for root in backlog.gone:
                docs = "SELECT id FROM docs WHERE chain = (SELECT number FROM chains WHERE root = ?)"
                _forget(connection, connection.execute(docs, (root,)).fetchall())
                connection.execute("DELETE FROM chains WHERE root = ?", (root,))
            shards = _ShardWriter(connection, self._index, appending=backlog.rows < _APPEND_BELOW)
            done, batch_limit = 0, _FIRST_BATCH
            for chain in backlog.outdated:
                for _document in self._update_chain(connection, shards, chain):
                    done += 1
                    if shards.waiting >= min(batch_limit, shards.room) or shards.characters > _BATCH_CHARACTERS:
                        shards.flush()
                        connection.commit()
                        progress(min(done, backlog.rows), backlog.rows)
                        connection.execute("BEGIN IMMEDIATE")
                        batch_limit = SHARD_SIZE
            shards.flush()
            write_meta(connection, state=backlog.state)

    def _update_chain(self, connection: sqlite3.Connection, shards: "_ShardWriter", chain: Chain) -> Iterator[None]:
        """Yields after each message that it reads, where the caller may commit."""
        found = connection.execute("SELECT number, revision FROM chains WHERE root = ?", (chain.root,)).fetchone()
        if found is None:
            sql = "INSERT INTO chains (root, conversation, revision, rows) VALUES (?, ?, ?, 0)"
            found = connection.execute(sql, (chain.root, chain.conversation, chain.revision)).lastrowid, chain.revision
        number, trusted = found[0], found[1] == chain.revision
        self._store.database.damaged, damaged_before = False, self._store.database.damaged
        transcript = self._store.messages.transcript(chain.parts)
        known, calls = self._reconcile(connection, number, transcript, trusted=trusted)
        wanted = [
            entry for entry in transcript.entries if not trusted or (entry.id, PIECES.index(entry.piece)) not in known
        ]
        for document in documents(transcript, wanted):
            checksum, old = _checksum(document), known.get((document.message_id, document.piece))
            if old is None or old.checksum != checksum:
                _forget(connection, [(old.id,)] if old else [])
                shards.add(number, document, checksum, chain.last_active)
            if document.tools and document.role == _ASSISTANT:
                calls[document.tools] += 1
            yield
        damaged = self._store.database.damaged
        self._store.database.damaged |= damaged_before
        names: Counter[str] = Counter()
        for tools, count in calls.items():
            for name in filter(None, tools.split(TOOL_SEPARATOR)):
                names[name] += count
        connection.execute(
            "UPDATE chains SET conversation = ?, signature = ?, revision = ?, rows = ?, tool_calls = ?, damaged = ?"
            " WHERE number = ?",
            (
                chain.conversation,
                chain.signature,
                chain.revision,
                chain.rows,
                json.dumps(names) if names else "",
                damaged,
                number,
            ),
        )
        if damaged:
            write_meta(connection, met_damage=True)

    def _reconcile(
        self, connection: sqlite3.Connection, number: int, transcript: Transcript, *, trusted: bool
    ) -> tuple[dict[tuple[int, int], _Known], Counter[str]]:
        """Hide the documents that left the transcript, and forget those whose rows are gone."""
        sql = "SELECT message_id, piece, id, shown, checksum, role, tools FROM docs WHERE chain = ?"
        rows = connection.execute(sql, (number,)).fetchall()
        known: dict[tuple[int, int], _Known] = {}
        calls: Counter[str] = Counter()
        if not rows:
            return known, calls
        visible = {(entry.id, PIECES.index(entry.piece)) for entry in transcript.entries}
        undone = {entry.id for entry in transcript.undone} if trusted else set()
        for message_id, piece, doc_id, shown, checksum, role, tools in rows:
            is_visible = (message_id, piece) in visible
            if not is_visible and message_id not in undone:
                _forget(connection, [(doc_id,)])
                continue
            if bool(shown) != is_visible:
                connection.execute("UPDATE docs SET shown = ? WHERE id = ?", (is_visible, doc_id))
            known[message_id, piece] = _Known(doc_id, checksum)
            if trusted and is_visible and tools and role == _ASSISTANT:
                calls[tools] += 1
        return known, calls

    def _drop_tainted_shards(self) -> None:
        with self._index.file.transaction(write=True) as connection:
            for (number,) in connection.execute("SELECT number FROM shards WHERE holds_deleted").fetchall():
                span = (number << SHARD_BITS, ((number + 1) << SHARD_BITS) - 1)
                connection.execute(
                    "UPDATE chains SET signature = NULL WHERE number IN (SELECT chain FROM docs WHERE id BETWEEN ? AND ?)",
                    span,
                )
                connection.execute("DELETE FROM docs WHERE id BETWEEN ? AND ?", span)
                connection.execute("DELETE FROM shards WHERE number = ?", (number,))
                connection.execute(f"DROP TABLE {shard_table(number)}")
            write_meta(connection, state=None)


def _forget(connection: sqlite3.Connection, doc_ids: list[tuple[int]]) -> None:
    if doc_ids:
        connection.executemany("DELETE FROM docs WHERE id = ?", doc_ids)
        shards = {(doc_id >> SHARD_BITS,) for (doc_id,) in doc_ids}
        connection.executemany("UPDATE shards SET holds_deleted = 1 WHERE number = ?", shards)


class _ShardWriter:
    """Fills shards. New messages have shards of their own, so that an old one never comes to look recent."""

    def __init__(self, connection: sqlite3.Connection, index: TextIndex, *, appending: bool) -> None:
        self._connection = connection
        self._engine = index.engine
        self._appending = appending
        sql = "SELECT number, size FROM shards WHERE takes_appends AND size < ? AND NOT holds_deleted"
        open_shard = connection.execute(sql, (SHARD_SIZE,)).fetchone() if appending else None
        self._number: int = open_shard[0] if open_shard else 0
        self._size: int = open_shard[1] if open_shard else SHARD_SIZE
        self._docs: list[tuple[object, ...]] = []
        self._texts: list[tuple[int, str]] = []
        self._newest = 0.0
        self.characters = 0

    @property
    def waiting(self) -> int:
        return len(self._docs)

    @property
    def room(self) -> int:
        return SHARD_SIZE - self._size or SHARD_SIZE

    def add(self, chain_number: int, document: Document, checksum: int, last_active: float) -> None:
        if self._size == SHARD_SIZE:
            cursor = self._connection.execute("INSERT INTO shards VALUES (NULL, 0, 0, ?, 0)", (self._appending,))
            self._number, self._size = cursor.lastrowid or 0, 0
            self._engine.create(self._connection, shard_table(self._number))
        doc_id = (self._number << SHARD_BITS) + self._size + len(self._docs)
        d = document
        self._docs.append((doc_id, chain_number, d.weight, d.message_id, d.piece, d.role, d.tools, checksum))
        self._texts.append((doc_id, indexed_form(d.text)))
        self.characters += len(d.text)
        self._newest = max(self._newest, last_active)

    def flush(self) -> None:
        if not self._docs:
            return
        self._connection.executemany("INSERT INTO docs VALUES (?, ?, 1, ?, ?, ?, ?, ?, ?)", self._docs)
        self._connection.executemany(
            f"INSERT INTO {shard_table(self._number)} (rowid, text) VALUES (?, ?)", self._texts
        )
        self._size += len(self._docs)
        sql = "UPDATE shards SET size = ?, newest = max(newest, ?) WHERE number = ?"
        self._connection.execute(sql, (self._size, self._newest, self._number))
        self._docs, self._texts, self._newest, self.characters = [], [], 0.0, 0
