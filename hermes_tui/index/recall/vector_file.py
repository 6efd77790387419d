"""The file of vectors. It holds no text, but a vector gives its text away, so it goes when the text does."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.index.catalogue import Catalogue, Chain
from hermes_tui.index.file import cache_file
from hermes_tui.index.recall.passages import MessageSpan

BLOCK_SIZE = 40
"""A row for each vector would make reading them slower than comparing them."""
_VERSION = 1
_TABLES = (
    "CREATE TABLE meta (state BLOB, checksum INT)",
    "CREATE TABLE finished (root TEXT PRIMARY KEY, state TEXT)",
    """CREATE TABLE blocks (
        root TEXT, number INT, conversation TEXT, scripts BLOB, vectors BLOB, places TEXT,
        PRIMARY KEY (root, number))""",
)
_INDEXED = "SELECT message_id, piece, checksum FROM docs JOIN chains ON chain = number WHERE (profile, root) = (?, ?)"


class Embedded(NamedTuple):
    places: tuple[MessageSpan, ...]
    script: int
    vector: bytes
    """As `quantised` gives it."""


def _state_of(chain: Chain) -> str:
    return json.dumps([chain.conversation, chain.signature, chain.revision])


def read_meta(connection: sqlite3.Connection) -> dict[str, Any]:
    """Read a file's own state. All else is trusted on its word, so it carries a checksum."""
    for encoded, checksum in connection.execute("SELECT CAST(state AS BLOB), checksum FROM meta").fetchall():
        if zlib.crc32(encoded or b"") != checksum:
            raise sqlite3.DatabaseError("unreadable meta table")
        return dict(json.loads(encoded))
    return {}


def write_meta(connection: sqlite3.Connection, **values: object) -> None:
    encoded = json.dumps(read_meta(connection) | values).encode()
    connection.execute("REPLACE INTO meta (rowid, state, checksum) VALUES (1, ?, ?)", (encoded, zlib.crc32(encoded)))


class VectorFile:
    def __init__(self, path: Path) -> None:
        self.file = cache_file(path, _VERSION, _TABLES)

    def close(self) -> None:
        self.file.close()

    def _meta(self, name: str) -> object:
        with self.file.transaction() as connection:
            return read_meta(connection).get(name)

    def allows(self, host: str) -> bool:
        return self._meta("allowed") == host

    def allow(self, host: str) -> None:
        with self.file.transaction(write=True) as connection:
            write_meta(connection, allowed=host)

    def start_afresh_unless(self, name: str, value: object) -> bool:
        """Vectors of different models or sizes cannot be compared. Returns whether the old ones had to go."""
        if (before := self._meta(name)) != value:
            with self.file.transaction(write=True) as connection:
                for table in ("blocks", "finished") if before else ():
                    connection.execute(f"DELETE FROM {table}")
                write_meta(connection, **{name: value})
        return before not in (None, value)

    def unfinished(self, catalogue: Catalogue) -> list[Chain]:
        """Newest first."""
        finished = dict(self.file.query("SELECT root, state FROM finished"))
        return [chain for chain in catalogue.chains() if finished.get(chain.root) != _state_of(chain)]

    def blocks_of(self, root: str) -> dict[int, list[Embedded]]:
        rows = self.file.query("SELECT number, scripts, vectors, places FROM blocks WHERE root = ?", (root,))
        with self.file.decoding():
            return {number: list(_unpacked(*rest)) for number, *rest in rows}

    def write_block(self, root: str, conversation: str, number: int, block: Sequence[Embedded]) -> None:
        scripts, vectors = bytes(each.script for each in block), b"".join(each.vector for each in block)
        with self.file.transaction(write=True) as connection:
            connection.execute(
                "REPLACE INTO blocks VALUES (?, ?, ?, ?, ?, ?)",
                (root, number, conversation, scripts, vectors, json.dumps([each.places for each in block])),
            )

    def finish(self, chain: Chain, blocks: int) -> None:
        with self.file.transaction(write=True) as connection:
            connection.execute("DELETE FROM blocks WHERE root = ? AND number >= ?", (chain.root, blocks))
            connection.execute(
                "UPDATE blocks SET conversation = ?1 WHERE root = ?2 AND conversation != ?1",
                (chain.conversation, chain.root),
            )
            connection.execute("REPLACE INTO finished VALUES (?, ?)", (chain.root, _state_of(chain)))

    def purge(self, text_index: sqlite3.Connection, profile: int) -> None:
        """Drop every block with a message that the text index, which must be current, no longer has as it was."""
        stale = []
        indexed: tuple[str, set[tuple[int, int, int]]] = ("", set())
        with self.file.transaction(write=True) as connection, self.file.decoding():
            for root, number, places in connection.execute("SELECT root, number, places FROM blocks ORDER BY root"):
                if indexed[0] != root:
                    indexed = root, set(text_index.execute(_INDEXED, (profile, root)))
                if any((p.message_id, p.piece, p.checksum) not in indexed[1] for own in _places(places) for p in own):
                    stale.append((root, number))
            connection.executemany("DELETE FROM blocks WHERE root = ? AND number = ?", stale)
            connection.executemany("DELETE FROM finished WHERE root = ?", [(root,) for root, _number in stale])
        self.file.scrub()


def _places(encoded: str) -> Iterable[tuple[MessageSpan, ...]]:
    return (tuple(map(MessageSpan._make, own)) for own in json.loads(encoded))


def _unpacked(scripts: bytes, vectors: bytes, places: str) -> Iterator[Embedded]:
    size = len(vectors) // len(scripts)
    for at, own in enumerate(_places(places)):
        yield Embedded(own, scripts[at], vectors[at * size : (at + 1) * size])


def purge_vectors(path: Path, catalogue: Catalogue) -> None:
    """Drop the vectors of text that has gone, also when embeddings have been turned off since."""
    if path.exists():
        with closing(VectorFile(path)) as vectors, catalogue.file.transaction() as connection:
            vectors.purge(connection, catalogue.profile)
