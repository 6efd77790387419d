"""Bringing the full-text index up to date. Work is committed in batches, so a build that is killed resumes."""

import itertools
import json
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from hermes_tui.archive.reading import Records
from hermes_tui.errors import ReportProgress
from hermes_tui.index.activity import Recorded, Recorder
from hermes_tui.index.catalogue import Catalogue, Chain
from hermes_tui.index.text.documents import PIECES, TOOL_SEPARATOR, SearchedMessage, with_documents
from hermes_tui.index.text.fts import Fts5, best_engine
from hermes_tui.index.text.text_index import OUTDATED, SHARD_BITS, TextIndex, drop_documents, shard_table
from hermes_tui.model.transcript import Transcript
from hermes_tui.query.language import ROLES
from hermes_tui.query.terms import indexed_form
from hermes_tui.system.log import note
from hermes_tui.system.sqlite import FileFailure

SHARD_SIZE = 16_384
_BATCH_BYTES = 16_000_000
_APPEND_BELOW = 4096
_ASSISTANT = ROLES.index("assistant")


class ShardWriter:
    """Collects changes, and commits each batch in one transaction while the caller decodes the next.

    New messages have shards of their own, so that an old shard never comes to look recent.
    """

    def __init__(self, connection: sqlite3.Connection, engine: Fts5 | None, profile: int, *, appending: bool) -> None:
        self._connection = connection
        self._engine = engine
        self._profile = profile
        self._appending = appending
        sql = "SELECT number, size FROM shards WHERE profile = ? AND takes_appends AND size < ? AND NOT holds_deleted"
        open_shard = connection.execute(sql, (profile, SHARD_SIZE)).fetchone() if appending else None
        self._number: int = open_shard[0] if open_shard else 0
        self._size: int = open_shard[1] if open_shard else 0
        # A build's first shard is small: its messages can be searched at once, and first pages read little else.
        self._capacity = SHARD_SIZE if appending else SHARD_SIZE // 4
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._start_batch()

    def _start_batch(self) -> None:
        self._statements: list[tuple[str, Sequence[object]]] = []
        self._docs: list[tuple[object, ...]] = []
        self._text = bytearray()
        self._spans: list[int] = []
        self._tools: set[str] = set()
        self._newest = 0.0

    @property
    def is_full(self) -> bool:
        return self._size + len(self._docs) >= self._capacity or len(self._text) > _BATCH_BYTES

    def execute(self, sql: str, *values: object) -> None:
        self._statements.append((sql, values))

    def forget(self, doc_id: int) -> None:
        """Take a document out. Its words stay in its shard until a purge."""
        self.execute("DELETE FROM docs WHERE id = ?", doc_id)
        self.execute("UPDATE shards SET holds_deleted = 1 WHERE number = ?", doc_id >> SHARD_BITS)

    def add(self, chain_number: int, document: SearchedMessage, checksum: int, last_active: float) -> None:
        message_id, piece, role, weight, tools, text = document
        encoded = indexed_form(text).encode()
        self._docs.append((len(self._docs), chain_number, weight, message_id, piece, role, tools, checksum))
        self._spans.append(len(self._text) << 32 | len(encoded))
        self._text += encoded
        self._tools.add(tools)
        if last_active > self._newest:
            self._newest = last_active

    def commit(self, *, in_background: bool = False) -> None:
        self.wait()
        if not self._connection.in_transaction:
            self._connection.execute("BEGIN IMMEDIATE")
        for sql, values in self._statements:
            self._connection.execute(sql, values)
        arguments = self._docs and (shard_table(self._open_shard()), self._write_docs(), self._text, self._spans)
        if arguments and self._engine:
            self._thread = threading.Thread(target=self._write_text, args=arguments, name="shard writer")
            self._thread.start()
        else:
            self._connection.commit()
        # A shard ends with its batch: a small batch to fill it up would leave decoding and writing taking turns.
        filled = self._size == self._capacity or len(self._text) > _BATCH_BYTES
        self._start_batch()
        if filled:
            self._number, self._size, self._capacity = 0, 0, SHARD_SIZE
        if not in_background:
            self.wait()

    def wait(self) -> None:
        """Wait until the last batch is committed."""
        if self._thread:
            self._thread.join()
        failure, self._thread, self._failure = self._failure, None, None
        if failure:
            raise failure

    def _open_shard(self) -> int:
        if not self._number:
            # FTS5 keeps a megabyte for each table that was written to, until the schema is loaded anew.
            self._connection.execute("PRAGMA writable_schema = RESET")
            cursor = self._connection.execute(
                "INSERT INTO shards VALUES (NULL, ?, 0, 0, ?, 0, '')", (self._profile, self._appending)
            )
            self._number = cursor.lastrowid or 0
            if self._engine:
                self._engine.create(self._connection, shard_table(self._number))
        return self._number

    def _write_docs(self) -> int:
        """Store the batch's rows of `docs`, and give the first one's id."""
        first = (self._number << SHARD_BITS) + self._size
        self._connection.executemany(f"INSERT INTO docs VALUES ({first} + ?, ?, 1, ?, ?, ?, ?, ?, ?)", self._docs)
        self._size += len(self._docs)
        sql = "UPDATE shards SET size = ?, newest = max(newest, ?) WHERE number = ?"
        self._connection.execute(sql, (self._size, self._newest, self._number))
        sql = "UPDATE shards SET tools = tools || :tools WHERE number = :shard AND NOT instr(tools, :tools)"
        self._connection.executemany(sql, [{"tools": tools, "shard": self._number} for tools in self._tools])
        return first

    def _write_text(self, table: str, first: int, text: bytearray, spans: list[int]) -> None:
        """Index the batch's texts. One statement cuts them out of one blob, so this thread never waits for the GIL."""
        sql = (
            f"INSERT INTO {table} (rowid, text)"
            " SELECT ? + key, CAST(substr(?, (value >> 32) + 1, value & 0xFFFFFFFF) AS TEXT) FROM json_each(?)"
        )
        try:
            self._connection.execute(sql, (first, text, json.dumps(spans)))
            # The cached statement would otherwise keep its copy of the blob.
            self._connection.execute(sql, (first, b"", "[]"))
            self._connection.commit()
        except Exception as error:
            self._failure = error


class _IndexedDocument(NamedTuple):
    id: int
    checksum: int


class _Indexed(NamedTuple):
    """What the index holds of a chain."""

    is_new: bool
    trusted: bool
    """Whether the text of the messages that were indexed before can be taken as unchanged."""
    recorded: Recorded


class Arriving(NamedTuple):
    """Messages that another process is copying into the archive while the index is built."""

    rows: int = 0
    rounds: Iterable[set[str]] = ()
    """Waits until more have come, and gives the sessions that still lack theirs."""


class Indexer:
    """Reads the chains that have changed, and writes their text and activity to the index."""

    def __init__(self, records: Records, catalogue: Catalogue, purge_others: Callable[[], None]) -> None:
        """`purge_others` removes what else was made from text that the index has just let go."""
        self._purge_others = purge_others
        self._records = records
        self._catalogue = catalogue
        self._index = TextIndex(catalogue)
        self._engine = best_engine()

    def run(self, progress: ReportProgress, arriving: Arriving, *, wait: bool, purge: bool, refill: bool) -> bool:
        """Index what is new. False if another process is at it and we were not to wait.

        Without `refill`, the other messages of a purged shard are left to the next run.
        """
        index = self._index
        lock = index.file.lock(f"index-{index.profile}")
        try:
            while not lock.acquire(0.3 if wait else 0):
                if not wait:
                    return False
                progress(0, index.backlog())
        except (OSError, sqlite3.Error) as error:
            raise FileFailure(index.file, error) from error
        try:
            is_new = not index.file.query("SELECT 1 FROM shards WHERE profile = ? LIMIT 1", (index.profile,))
            self._catch_up(progress, arriving)
            has_deleted_text = purge and index.holds_deleted_text()
            if has_deleted_text or is_new:  # A new index does not know what the one before it had.
                self._purge_others()
            if has_deleted_text:
                self._drop_shards_with_deleted_text()
                if refill:
                    self._catch_up(progress, Arriving())
                index.file.scrub()
        finally:
            lock.release()
        return True

    def _outdated(self, arriving: Arriving) -> Iterator[Chain]:
        """Yield each chain that the index lacks, once. What a batch has yet to commit still looks outdated."""
        seen: set[int] = set()
        for uncopied in itertools.chain(arriving.rounds, [set[str]()]):
            for chain in self._catalogue.chains(f"{OUTDATED} AND signature > ''"):
                if chain.number not in seen and uncopied.isdisjoint(chain.parts):
                    seen.add(chain.number)
                    yield chain

    def _catch_up(self, progress: ReportProgress, arriving: Arriving) -> None:
        backlog, profile, done = self._index.backlog() + arriving.rows, self._index.profile, 0
        note("index: about %d messages to read", backlog)
        with self._index.file.connection(write=True) as connection:
            writer = ShardWriter(connection, self._engine, profile, appending=backlog < _APPEND_BELOW)
            try:
                for chain in self._outdated(arriving):
                    with self._records.whole_transcript(chain.parts) as transcript:
                        for _message in self._update_chain(writer, chain, self._indexed(chain), transcript):
                            done += 1
                            if writer.is_full:
                                writer.commit(in_background=True)
                                progress(min(done, backlog), backlog)
                writer.commit()
            finally:
                writer.wait()
        with self._index.file.transaction(write=True) as connection:
            drop_documents(connection, profile)  # Of those that went while they were read.
            connection.execute("DELETE FROM chains WHERE profile = ? AND conversation IS NULL", (profile,))

    def _indexed(self, chain: Chain) -> _Indexed:
        has_documents = "EXISTS (SELECT 1 FROM docs WHERE chain = number)"
        sql = f"SELECT {has_documents}, indexed_revision, {', '.join(Recorded._fields)} FROM chains WHERE number = ?"
        for is_known, revision, *recorded in self._index.file.query(sql, (chain.number,)):
            is_trusted = revision == chain.revision
            return _Indexed(not is_known, is_trusted, Recorded(*recorded) if is_trusted and is_known else Recorded())
        return _Indexed(True, False, Recorded())

    def _update_chain(
        self, writer: ShardWriter, chain: Chain, slot: _Indexed, transcript: Transcript
    ) -> Iterator[None]:
        """Index a chain's messages and activity. It yields after each message, where the caller may commit."""
        known, calls = ({}, Counter[str]()) if slot.is_new else self._reconcile(writer, chain, slot, transcript)
        entries = transcript.entries
        recorder = Recorder(self._records, writer.execute, chain, entries, slot.recorded)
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
                writer.add(chain.number, document, checksum, chain.last_active)
            if document.tools and document.role == _ASSISTANT and not (old and slot.trusted):
                calls[document.tools] += 1
            if entry not in earlier:
                recorder.add(entry, message)
            yield
        recorder.finish()
        sql = "UPDATE chains SET (indexed, indexed_revision, indexed_rows, tool_calls) = (?, ?, ?, ?) WHERE number = ?"
        writer.execute(sql, chain.signature, chain.revision, chain.rows, _calls_by_tool(calls), chain.number)

    def _reconcile(
        self, writer: ShardWriter, chain: Chain, slot: _Indexed, transcript: Transcript
    ) -> tuple[dict[tuple[int, int], _IndexedDocument], Counter[str]]:
        """Hide the documents that left the transcript, and forget those whose rows are gone."""
        sql = "SELECT message_id, piece, id, shown, checksum, role, tools FROM docs WHERE chain = ?"
        known: dict[tuple[int, int], _IndexedDocument] = {}
        calls: Counter[str] = Counter()
        visible = {(entry.id, PIECES.index(entry.piece)) for entry in transcript.entries}
        undone = {entry.id for entry in transcript.undone} if slot.trusted else set()
        for message_id, piece, doc_id, shown, checksum, role, tools in self._index.file.query(sql, (chain.number,)):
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

    def _drop_shards_with_deleted_text(self) -> None:
        with self._index.file.transaction(write=True) as connection:
            sql = "SELECT number FROM shards WHERE profile = ? AND holds_deleted"
            for (number,) in connection.execute(sql, (self._index.profile,)).fetchall():
                docs = f"FROM docs WHERE id >= {number << SHARD_BITS} AND id < {(number + 1) << SHARD_BITS}"
                connection.execute(f"UPDATE chains SET indexed = NULL WHERE number IN (SELECT chain {docs})")
                connection.execute(f"DELETE {docs}")
                connection.execute("DELETE FROM shards WHERE number = ?", (number,))
                connection.execute(f"DROP TABLE IF EXISTS {shard_table(number)}")


def _calls_by_tool(calls: Counter[str]) -> str:
    names: Counter[str] = Counter()
    for tools, times in calls.items():
        for name in filter(None, tools.split(TOOL_SEPARATOR)):
            names[name] += times
    return json.dumps(names) if names else ""
