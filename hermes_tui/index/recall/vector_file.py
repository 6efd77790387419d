"""Cuts conversations into passages, and stores their vectors.

The file holds no text, but a vector gives its text away, so it goes when the text does.
"""

import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.index.catalogue import Catalogue, Chain
from hermes_tui.index.file import cache_file
from hermes_tui.index.text.documents import SearchedMessage
from hermes_tui.model.decode import FIELD_SEPARATOR
from hermes_tui.query.language import ROLES
from hermes_tui.query.terms import SPOKEN_WEIGHT

PASSAGE_BYTES = 900
"""Under 512 tokens in any script, but for text that is no language."""
_PIECES_PER_MESSAGE = 6
_USER = ROLES.index("user")
_LAST_BREAK = re.compile(r".*[\n.。!！?？]", re.DOTALL)
BLOCK_SIZE = 40
"""A row for each vector would make reading them slower than comparing them."""
_VERSION = 1
_TABLES = (
    "CREATE TABLE meta (state BLOB)",
    "CREATE TABLE finished (root TEXT PRIMARY KEY, state TEXT)",
    """CREATE TABLE blocks (
        root TEXT, number INT, conversation TEXT, scripts BLOB, vectors BLOB, places TEXT,
        PRIMARY KEY (root, number))""",
)
_INDEXED = "SELECT message_id, piece, checksum FROM docs JOIN chains ON chain = number WHERE (profile, root) = (?, ?)"


class MessageSpan(NamedTuple):
    """A part of one message."""

    message_id: int
    piece: int
    checksum: int
    start: int
    length: int


class EmbeddingInput(NamedTuple):
    places: tuple[MessageSpan, ...]
    text: str


class Embedded(NamedTuple):
    places: tuple[MessageSpan, ...]
    script: int
    vector: bytes
    """As `quantised` gives it."""


def opening_of(text: str) -> str:
    """Cut a text to what fits in a passage, up to the end of a sentence if there is one in its second half."""
    fitting = text[:PASSAGE_BYTES].encode()[:PASSAGE_BYTES].decode(errors="ignore")
    sentences = _LAST_BREAK.match(fitting) if len(fitting) < len(text) else None
    return sentences[0] if sentences and 2 * sentences.end() > len(fitting) else fitting


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    start = 0
    while piece := opening_of(text[start : start + PASSAGE_BYTES + 1]):
        yield start, piece
        start += len(piece)


def passages(documents: Iterable[SearchedMessage], mask: Callable[[str], str]) -> list[EmbeddingInput]:
    """Join each prompt with its reply, in pieces that a small model can take. Tool output is left out.

    A message is masked whole, since a cut could leave half a secret that no longer looks like one.
    """
    found: list[EmbeddingInput] = []
    for document in documents:
        said = mask(document.text.partition(FIELD_SEPARATOR)[0]) if document.weight >= SPOKEN_WEIGHT else ""
        for start, text in islice(_pieces(said.rstrip()), _PIECES_PER_MESSAGE):
            place = MessageSpan(document.message_id, document.piece, document.checksum, start, len(text))
            joined = f"{found[-1].text}\n{text}" if found and document.role != _USER else ""
            if 0 < len(joined.encode()) <= PASSAGE_BYTES:
                found[-1] = EmbeddingInput((*found[-1].places, place), joined)
            elif text.strip():
                found.append(EmbeddingInput((place,), text))
    return found


def _state_of(chain: Chain) -> str:
    return json.dumps([chain.conversation, chain.signature, chain.revision])


class VectorFile:
    """One profile's vectors, in blocks, and the chains that have all of theirs."""

    def __init__(self, path: Path) -> None:
        self.file = cache_file(path, _VERSION, _TABLES)

    def close(self) -> None:
        self.file.close()

    def _settings(self) -> dict[str, Any]:
        with self.file.decoding():
            return next((json.loads(state) for (state,) in self.file.query("SELECT CAST(state AS BLOB) FROM meta")), {})

    def setting(self, name: str) -> object:
        return self._settings().get(name)

    def change_setting(self, name: str, value: object) -> None:
        with self.file.transaction(write=True) as connection:
            connection.execute(
                "REPLACE INTO meta (rowid, state) VALUES (1, ?)", [json.dumps(self._settings() | {name: value})]
            )

    def start_afresh_unless(self, name: str, value: object) -> bool:
        """Drop all vectors if they are of another model or size. Returns whether it did."""
        if (before := self.setting(name)) != value:
            with self.file.transaction(write=True) as connection:
                for table in ("blocks", "finished") if before else ():
                    connection.execute(f"DELETE FROM {table}")
                self.change_setting(name, value)
        return before not in (None, value)

    def unfinished(self, catalogue: Catalogue) -> list[Chain]:
        """List the chains that lack vectors, newest first."""
        finished = dict(self.file.query("SELECT root, state FROM finished"))
        return [chain for chain in catalogue.chains() if finished.get(chain.root) != _state_of(chain)]

    def blocks_of(self, root: str) -> dict[int, list[Embedded]]:
        rows = self.file.query("SELECT number, scripts, vectors, places FROM blocks WHERE root = ?", (root,))
        with self.file.decoding():
            return {number: list(_unpacked(*rest)) for number, *rest in rows}

    def places_of(self, root: str, block: int, position: int) -> tuple[MessageSpan, ...]:
        """Give the messages of one passage, or none if its block has changed."""
        sql = "SELECT json_extract(places, ?) FROM blocks WHERE root = ? AND number = ?"
        with self.file.decoding():
            rows = self.file.query(sql, (f"$[{position}]", root, block))
            return tuple(MessageSpan(*each) for (places,) in rows for each in json.loads(places or "[]"))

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
