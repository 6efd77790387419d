"""Finding the messages that hold some terms: through the index where it can serve, by reading where it cannot."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from hermes_tui.history.decode import searched_text
from hermes_tui.history.transcript import decode_piece
from hermes_tui.index.catalogue import Chain
from hermes_tui.index.documents import PIECES, SPOKEN_WEIGHT, Scope, documents
from hermes_tui.index.fts import Fts5
from hermes_tui.index.terms import Term
from hermes_tui.index.text_index import AMONG, SHARD_BITS, shard_table
from hermes_tui.store.store import Store
from hermes_tui.text.fold import fold

Checkpoint = Callable[[], None]
"""Called between short steps; raises `Superseded` to stop the search."""
_SCORED_BELOW = 200
_CONFIRM_BATCH = 100


class Hit(NamedTuple):
    """One matching message; or, for a common word, the best of several in a chain."""

    conversation: str
    chain: str
    message_id: int
    piece: int
    weight: int
    relevance: float = 1.0
    """BM25 relative to the other hits, where it was worth computing."""
    messages: int = 1

    @property
    def merit(self) -> tuple[bool, float]:
        return self.weight >= SPOKEN_WEIGHT, self.weight * self.relevance


def texts_of(store: Store, hits: Sequence[Hit]) -> Iterator[tuple[Hit, str]]:
    """The searched text of each hit as the database has it now; nothing for a row that is gone."""
    rows = store.messages.rows([hit.message_id for hit in hits])
    for hit in hits:
        row = rows.get(hit.message_id)
        yield hit, searched_text(decode_piece(row, PIECES[hit.piece])) if row else ""


def scan_chain(
    store: Store, chain: Chain, wanted: Sequence[tuple[Sequence[Term], Scope]], checkpoint: Checkpoint
) -> Iterator[tuple[int, Hit]]:
    """Read a chain once, and yield each hit with the position in `wanted` that it satisfies."""
    checkpoint()
    for count, document in enumerate(documents(store.messages.transcript(chain.parts))):
        if count % 64 == 63:
            checkpoint()
        folded = fold(document.text)
        for position, (terms, scope) in enumerate(wanted):
            if scope.holds(document) and all(term.occurs_in(folded) for term in terms):
                yield (
                    position,
                    Hit(chain.conversation, chain.root, document.message_id, document.piece, document.weight),
                )


class IndexReader:
    """Queries over one snapshot of the index."""

    def __init__(self, store: Store, connection: sqlite3.Connection, engine: Fts5, checkpoint: Checkpoint) -> None:
        self._store = store
        self._connection = connection
        self._engine = engine
        self._checkpoint = checkpoint
        self.shards: list[tuple[int, int]] = connection.execute(
            "SELECT number, size FROM shards ORDER BY newest DESC"
        ).fetchall()

    def hits(
        self,
        terms: Sequence[Term],
        scope: Scope,
        shards: Sequence[int],
        *,
        within: Collection[str] | None = None,
        confirm_at_most: int | None = None,
    ) -> Iterator[Hit]:
        """Hits for messages that hold all of `terms`. `within` lets us skip confirming other conversations."""
        exact = all(term.exact for term in terms)
        for number in shards:
            self._checkpoint()
            if exact:
                yield from self._shard_hits(shard_table(number), terms, scope)
                continue
            limit = "" if confirm_at_most is None else f"LIMIT {confirm_at_most}"
            candidates = self._each(shard_table(number), terms, scope, "1.0", limit)
            yield from self._confirmed(
                [hit for hit in candidates if within is None or hit.conversation in within], terms
            )

    def _match(self, table: str, terms: Sequence[Term], scope: Scope) -> tuple[str, list[str]]:
        condition, values = scope.sql()
        expression = " ".join(map(self._engine.phrase, terms))
        return f"{table} MATCH ? AND {condition}", [expression, *values]

    def _each(self, table: str, terms: Sequence[Term], scope: Scope, relevance: str, rest: str = "") -> list[Hit]:
        condition, values = self._match(table, terms, scope)
        rows = self._connection.execute(
            f"SELECT c.conversation, c.root, d.message_id, d.piece, d.weight, {relevance}, 1 FROM {table}"
            f" CROSS JOIN docs d ON d.id = {table}.rowid CROSS JOIN chains c ON c.number = d.chain"
            f" WHERE {condition} {rest}",
            values,
        )
        return list(map(Hit._make, rows))

    def _shard_hits(self, table: str, terms: Sequence[Term], scope: Scope) -> list[Hit]:
        condition, values = self._match(table, terms, scope)
        rows = self._connection.execute(
            f"SELECT c.conversation, c.root, message_id, piece, best, 1.0, hits FROM"
            f" (SELECT d.chain, d.message_id, d.piece, max(d.weight) AS best, count(*) AS hits FROM {table}"
            f" CROSS JOIN docs d ON d.id = {table}.rowid WHERE {condition} GROUP BY d.chain)"
            f" CROSS JOIN chains c ON c.number = chain",
            values,
        )
        grouped = list(map(Hit._make, rows))
        if not 1 < sum(hit.messages for hit in grouped) < _SCORED_BELOW:
            return grouped
        scored = self._each(table, terms, scope, self._engine.relevance(self._connection, table))
        # Each shard has statistics of its own, so scores are comparable only after scaling.
        mean = sum(hit.relevance or 0 for hit in scored) / len(scored)
        return [hit._replace(relevance=(hit.relevance or 0) / mean if mean > 0 else 1.0) for hit in scored]

    def _confirmed(self, candidates: Sequence[Hit], terms: Sequence[Term]) -> Iterator[Hit]:
        for start in range(0, len(candidates), _CONFIRM_BATCH):
            self._checkpoint()
            for hit, text in texts_of(self._store, candidates[start : start + _CONFIRM_BATCH]):
                folded = fold(text)
                if all(term.occurs_in(folded) for term in terms):
                    yield hit

    def every_hit(self, term: Term, scope: Scope, conversations: Collection[str]) -> Iterator[Hit]:
        """One hit for each matching message of these conversations."""
        chains = f"(SELECT number FROM chains WHERE conversation {AMONG})"
        spans = self._connection.execute(
            f"SELECT id >> {SHARD_BITS}, min(id), max(id), group_concat(DISTINCT chain) FROM docs"
            f" WHERE chain IN {chains} GROUP BY 1",
            (json.dumps([*conversations]),),
        ).fetchall()
        for number, first, last, chain_numbers in spans:
            self._checkpoint()
            table = shard_table(number)
            rest = f"AND {table}.rowid BETWEEN {first} AND {last} AND +d.chain IN ({chain_numbers})"
            candidates = self._each(table, [term], scope, "1.0", rest)
            yield from candidates if term.exact else self._confirmed(candidates, [term])

    def vocabulary(self, initial: str, most_shards: int) -> dict[str, int]:
        counts: dict[str, int] = {}
        for number, _size in self.shards[:most_shards]:
            self._checkpoint()
            for word, rows in self._engine.vocabulary(self._connection, shard_table(number), initial):
                counts[word] = counts.get(word, 0) + rows
        return counts
