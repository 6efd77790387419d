"""Bringing the full-text index up to date. Work is committed in batches, so a build that is killed resumes."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from hermes_tui.errors import ReportProgress
from hermes_tui.index.activity.recording import Recorded, Recorder
from hermes_tui.index.cache_file import AMONG, CacheFailure, write_meta
from hermes_tui.index.catalogue.catalogue import Catalogue, Chain
from hermes_tui.index.text.documents import PIECES, TOOL_SEPARATOR, with_documents
from hermes_tui.index.text.shard_writer import ShardWriter
from hermes_tui.index.text.text_index import SHARD_BITS, TextIndex, shard_table
from hermes_tui.model.transcript import Transcript
from hermes_tui.query.language import ROLES
from hermes_tui.readers.hermes.locks import ProcessLock
from hermes_tui.readers.hermes.union import Union
from hermes_tui.system.log import note

_APPEND_BELOW = 4096
_ASSISTANT = ROLES.index("assistant")


class _IndexedDocument(NamedTuple):
    id: int
    checksum: int


class _Slot(NamedTuple):
    """A chain's row in the index."""

    number: int
    trusted: bool
    """Whether the text of the messages that were indexed before can be taken as unchanged."""
    is_new: bool = False
    recorded: Recorded = Recorded()


class Indexer:
    def __init__(self, store: Union, catalogue: Catalogue, index: TextIndex, purge_others: Callable[[], None]) -> None:
        """`purge_others` removes what else was made from text that the index has just let go."""
        self._purge_others = purge_others
        self._store = store
        self._catalogue = catalogue
        self._index = index

    def run(self, progress: ReportProgress, *, wait: bool, purge: bool = True) -> bool:
        """False if another process is at it and we were not to wait."""
        lock = self._index.writer_lock()
        while not self._acquire(lock, 0.5 if wait else 0):
            if not wait:
                return False
            progress(0, self._index.current_backlog(self._catalogue).rows)
        try:
            is_new = not self._index.file.query("SELECT 1 FROM shards LIMIT 1")
            self._catch_up(progress)
            tainted = purge and self._index.holds_deleted_text()
            if tainted or is_new:  # A new index does not know what the one before it had.
                self._purge_others()
            if tainted:
                self._drop_tainted_shards()
                self._index.file.scrub()
                self._catch_up(progress)
                self._index.file.scrub()  # A long search may have kept the first from finishing.
        finally:
            lock.release()
        return True

    def _acquire(self, lock: ProcessLock, seconds: float) -> bool:
        try:
            if os.path.isfile(self._index.lock_path) and os.path.getsize(self._index.lock_path):
                os.truncate(self._index.lock_path, 0)  # Anything in it is damage.
            return lock.acquire(seconds)
        except (OSError, sqlite3.Error) as error:
            raise CacheFailure(self._index.file, error) from error

    def _catch_up(self, progress: ReportProgress) -> None:
        backlog = self._index.current_backlog(self._catalogue)
        if backlog.rows >= _APPEND_BELOW and (hermes := self._store.hermes):
            hermes.database.check_indexes()
        note("index: %d chains to read, %d gone", len(backlog.outdated), len(backlog.gone))
        with self._index.file.transaction(write=True) as connection:
            _remove_chains(connection, backlog.gone)
            writer = ShardWriter(connection, self._index.engine, appending=backlog.rows < _APPEND_BELOW)
            roots = [*backlog.outdated]
            slots = _Slots(connection, roots)
            connection.commit()
            done = 0
            try:
                for chain in self._catalogue.chains_at(roots):
                    for _message in self._update_chain(writer, chain, slots.take(chain)):
                        done += 1
                        if writer.is_full:
                            writer.commit(in_background=True)
                            progress(min(done, backlog.rows), backlog.rows)
                writer.commit()
            finally:
                writer.wait()
            with self._index.file.decoding():
                writer.draw_maps()
            connection.execute("BEGIN IMMEDIATE")
            write_meta(connection, state=backlog.state)

    def _update_chain(self, writer: ShardWriter, chain: Chain, slot: _Slot) -> Iterator[None]:
        """Yields after each message that it reads, where the caller may commit."""
        if slot.is_new:
            sql = "INSERT INTO chains (number, root, conversation, revision, rows) VALUES (?, ?, ?, ?, 0)"
            writer.execute(sql, slot.number, chain.root, chain.conversation, chain.revision)
        store = self._store
        store.damaged, damaged_before = False, store.damaged
        transcript = self._store.messages.transcript(chain.parts)
        known, calls = ({}, Counter[str]()) if slot.is_new else self._reconcile(writer, slot, transcript)
        entries = transcript.entries
        recorder = Recorder(store, writer.execute, (slot.number, chain.root), entries, slot.recorded)
        if not slot.is_new:
            recorder.forget_from_start()
        # A purged shard leaves gaps before the part that is new.
        lacking = (at for at, entry in enumerate(entries) if (entry.id, PIECES.index(entry.piece)) not in known)
        has_gap = next(lacking, len(entries)) < recorder.start
        earlier = set(entries[: recorder.start]) if has_gap else set()
        for entry, message, document in with_documents(transcript, entries[0 if has_gap else recorder.start :]):
            checksum = document.checksum
            old = known.get((document.message_id, document.piece))
            if old is None or old.checksum != checksum:
                if old:
                    writer.forget(old.id)
                writer.add(slot.number, document, checksum, chain.last_active)
            if document.tools and document.role == _ASSISTANT and not (old and slot.trusted):
                calls[document.tools] += 1
            if entry not in earlier:
                recorder.add(entry, message)
            yield
        recorder.finish()
        writer.execute(
            "UPDATE chains SET conversation = ?, signature = ?, revision = ?, rows = ?, tool_calls = ?, damaged = ?"
            " WHERE number = ?",
            *(chain.conversation, chain.signature, chain.revision, chain.rows),
            *(_calls_by_tool(calls), store.damaged, slot.number),
        )
        store.damaged |= damaged_before

    def _reconcile(
        self, writer: ShardWriter, slot: _Slot, transcript: Transcript
    ) -> tuple[dict[tuple[int, int], _IndexedDocument], Counter[str]]:
        """Hide the documents that left the transcript, and forget those whose rows are gone."""
        sql = "SELECT message_id, piece, id, shown, checksum, role, tools FROM docs WHERE chain = ?"
        known: dict[tuple[int, int], _IndexedDocument] = {}
        calls: Counter[str] = Counter()
        visible = {(entry.id, PIECES.index(entry.piece)) for entry in transcript.entries}
        undone = {entry.id for entry in transcript.undone} if slot.trusted else set()
        for message_id, piece, doc_id, shown, checksum, role, tools in self._index.file.query(sql, (slot.number,)):
            is_visible = (message_id, piece) in visible
            if not is_visible and message_id not in undone:
                writer.forget(doc_id)
                continue
            if bool(shown) != is_visible:
                writer.execute("UPDATE docs SET shown = ? WHERE id = ?", is_visible, doc_id)
            known[message_id, piece] = _IndexedDocument(doc_id, checksum)
            if slot.trusted and is_visible and tools and role == _ASSISTANT:
                calls[tools] += 1
        return known, calls

    def _drop_tainted_shards(self) -> None:
        with self._index.file.transaction(write=True) as connection:
            for (number,) in connection.execute("SELECT number FROM shards WHERE holds_deleted").fetchall():
                docs = f"FROM docs WHERE id >= {number << SHARD_BITS} AND id < {(number + 1) << SHARD_BITS}"
                connection.execute(f"UPDATE chains SET signature = NULL WHERE number IN (SELECT chain {docs})")
                connection.execute(f"DELETE {docs}")
                connection.execute("DELETE FROM shards WHERE number = ?", (number,))
                connection.execute(f"DROP TABLE {shard_table(number)}")
            write_meta(connection, state=None)


def _remove_chains(connection: sqlite3.Connection, roots: list[str]) -> None:
    docs = f"FROM docs WHERE chain IN (SELECT number FROM chains WHERE root {AMONG})"
    for sql in (
        f"UPDATE shards SET holds_deleted = 1 WHERE number IN (SELECT id >> {SHARD_BITS} {docs})",
        f"DELETE {docs}",
        f"DELETE FROM activity WHERE chain IN (SELECT number FROM chains WHERE root {AMONG})",
        f"DELETE FROM chains WHERE root {AMONG}",
    ):
        connection.execute(sql, (json.dumps(roots),))


class _Slots:
    """Read in advance, because the connection is busy with a batch while the next is decoded."""

    def __init__(self, connection: sqlite3.Connection, roots: list[str]) -> None:
        sql = f"SELECT root, number, revision, {', '.join(Recorded._fields)} FROM chains WHERE root {AMONG}"
        rows = connection.execute(sql, (json.dumps(roots),))
        self._known = {root: (number, revision, Recorded(*rest)) for root, number, revision, *rest in rows}
        ((free,),) = connection.execute("SELECT coalesce(max(number), 0) + 1 FROM chains")
        self._free_numbers = count(free)

    def take(self, chain: Chain) -> _Slot:
        if chain.root not in self._known:
            return _Slot(next(self._free_numbers), trusted=True, is_new=True)
        number, revision, recorded = self._known[chain.root]
        return _Slot(number, trusted=True, recorded=recorded) if revision == chain.revision else _Slot(number, False)


def _calls_by_tool(calls: Counter[str]) -> str:
    names: Counter[str] = Counter()
    for tools, times in calls.items():
        for name in filter(None, tools.split(TOOL_SEPARATOR)):
            names[name] += times
    return json.dumps(names) if names else ""
