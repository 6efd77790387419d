"""Writing to the full-text index, a batch at a time."""

import json
import sqlite3
import threading
from collections.abc import Sequence

from hermes_tui.index.text.documents import SearchedMessage
from hermes_tui.index.text.fts import Fts5
from hermes_tui.index.text.text_index import SHARD_BITS, shard_table
from hermes_tui.query.terms import indexed_form

SHARD_SIZE = 16_384
_BATCH_BYTES = 16_000_000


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
