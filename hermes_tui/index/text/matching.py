"""Finding the messages that hold some terms: through the index where it can serve, by reading where it cannot."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from hermes_tui.archive.reading import Records
from hermes_tui.errors import CancelCheck
from hermes_tui.index.catalogue import Chain
from hermes_tui.index.text.documents import PIECES, Scope, documents
from hermes_tui.index.text.fts import Fts5
from hermes_tui.index.text.text_index import SHARD_BITS, shard_table
from hermes_tui.model.decode import searched_text
from hermes_tui.model.records import Message
from hermes_tui.model.transcript import decode_piece
from hermes_tui.query.terms import Hit, Term
from hermes_tui.system.sqlite import AMONG
from hermes_tui.text.fold import fold

COMMON_FROM = 200
"""With so many hits in a shard, a term is not worth scoring by BM25."""
_SKIPPED_FROM = 200
_ALL_CONFIRMED_BELOW = 50
_CONFIRM_BATCH = 100


class RowidRange(NamedTuple):
    """A range of one shard's documents; without ids, all of them."""

    shard: int
    first: int = 0
    last: int = 0


def messages_of(records: Records, hits: Sequence[Hit]) -> Iterator[tuple[Hit, Message | None, str]]:
    """Read each hit's message and searched text from the archive. A row that is gone gives neither."""
    rows = records.rows([hit.message_id for hit in hits])
    for hit in hits:
        message = decode_piece(row, PIECES[hit.piece]) if (row := rows.get(hit.message_id)) else None
        yield hit, message, searched_text(message) if message else ""


def texts_of(records: Records, hits: Sequence[Hit]) -> Iterator[tuple[Hit, str]]:
    return ((hit, text) for hit, _message, text in messages_of(records, hits))


def scan_chain(
    records: Records, chain: Chain, wanted: Sequence[tuple[Sequence[Term], Scope]], check_cancelled: CancelCheck
) -> Iterator[tuple[int, Hit]]:
    """Read a chain once, and yield each hit with the position in `wanted` that it satisfies."""
    check_cancelled()
    for count, document in enumerate(documents(records.transcript(chain.parts))):
        if count % 64 == 63:
            check_cancelled()
        folded = fold(document.text)
        for position, (terms, scope) in enumerate(wanted):
            if scope.holds(document) and all(term.occurs_in(folded) for term in terms):
                yield (
                    position,
                    Hit(chain.conversation, chain.root, document.message_id, document.piece, document.weight),
                )


class IndexReader:
    """Finds hits in one snapshot of the index."""

    def __init__(
        self, records: Records, connection: sqlite3.Connection, engine: Fts5, check_cancelled: CancelCheck
    ) -> None:
        self._records = records
        self._connection = connection
        self._engine = engine
        self._check_cancelled = check_cancelled
        sql = "SELECT number, size, tools FROM shards WHERE profile = ? ORDER BY newest DESC"
        rows = connection.execute(sql, (records.profile,)).fetchall()
        self.shards: list[tuple[int, int]] = [(number, size) for number, size, _tools in rows]
        self._tools: dict[int, str] = {number: tools for number, _size, tools in rows}

    def frequency(self, terms: Sequence[Term], sample: Sequence[RowidRange]) -> int:
        """Count the messages of these shards that hold the terms."""
        expression, tables = " ".join(map(self._engine.phrase, terms)), (shard_table(each.shard) for each in sample)
        counts = (f"SELECT count(*) FROM {table} WHERE {table} MATCH ?" for table in tables)
        return sum(self._connection.execute(sql, (expression,)).fetchone()[0] for sql in counts)

    def ranges_holding(self, conversations: Collection[str], *, one_per_shard: bool) -> list[RowidRange]:
        """Find where these conversations' messages lie. A prefix is expanded anew for each range, so it wants few."""
        docs = "FROM docs WHERE chain = c.number"
        in_shard = f"{docs} AND id >= s.number << {SHARD_BITS} AND id < (s.number + 1) << {SHARD_BITS}"
        spans = self._connection.execute(
            f"SELECT (SELECT min(id) {in_shard}) AS first, (SELECT max(id) {in_shard})"
            " FROM chains c CROSS JOIN shards s"
            f" ON s.number BETWEEN (SELECT min(id) {docs}) >> {SHARD_BITS} AND (SELECT max(id) {docs}) >> {SHARD_BITS}"
            f" WHERE c.profile = ? AND conversation {AMONG} AND first NOT NULL",
            (self._records.profile, json.dumps([*conversations])),
        )
        ranges: list[RowidRange] = []
        for first, last in sorted(spans):
            shard, before = first >> SHARD_BITS, ranges[-1] if ranges else None
            if before and before.shard == shard and (one_per_shard or first - before.last < _SKIPPED_FROM):
                ranges[-1] = before._replace(last=max(last, before.last))
            else:
                ranges.append(RowidRange(shard, first, last))
        return ranges

    def hits(
        self,
        terms: Sequence[Term],
        scope: Scope,
        ranges: Sequence[RowidRange],
        *,
        within: Collection[str] | None = None,
        confirm_at_most: int | None = None,
    ) -> Iterator[Hit]:
        """Yield hits for messages that hold all of `terms`. Outside `within`, none needs to be confirmed."""
        exact = all(term.exact for term in terms)
        for id_range in ranges:
            self._check_cancelled()
            if not scope.takes_tools(self._tools[id_range.shard]):
                continue
            if exact:
                yield from self._best_hits(id_range, terms, scope)
                continue
            limit = "" if confirm_at_most is None else f"LIMIT {confirm_at_most}"
            candidates = self._each(id_range, terms, scope, "1.0", limit)
            candidates = [hit for hit in candidates if within is None or hit.conversation in within]
            confirm = self._confirmed if len(candidates) < _ALL_CONFIRMED_BELOW else self._best_confirmed
            yield from confirm(candidates, terms)

    def _matching(self, id_range: RowidRange, terms: Sequence[Term], scope: Scope) -> tuple[str, str, list[object]]:
        """Give the tables, the condition and the parameters of a query."""
        table, (condition, tools) = shard_table(id_range.shard), scope.sql()
        values: list[object] = [" ".join(map(self._engine.phrase, terms)), *tools]
        if id_range.last:
            condition += f" AND {table}.rowid BETWEEN ? AND ?"
            values += (id_range.first, id_range.last)
        return f"{table} CROSS JOIN docs d ON d.id = {table}.rowid", f"{table} MATCH ? AND {condition}", values

    def _each(
        self, id_range: RowidRange, terms: Sequence[Term], scope: Scope, relevance: str, rest: str = ""
    ) -> list[Hit]:
        tables, condition, values = self._matching(id_range, terms, scope)
        rows = self._connection.execute(
            f"SELECT c.conversation, c.root, d.message_id, d.piece, d.weight, {relevance}, 1"
            f" FROM {tables} CROSS JOIN chains c ON c.number = d.chain WHERE {condition} {rest}",
            values,
        )
        return list(map(Hit._make, rows))

    def _best_hits(self, id_range: RowidRange, terms: Sequence[Term], scope: Scope) -> list[Hit]:
        """Give each chain's best hit; for a rare term, every hit with its BM25 score."""
        grouped = self._grouped(id_range, terms, scope)
        if id_range.last or len(grouped) >= COMMON_FROM or not 1 < sum(hit.messages for hit in grouped) < COMMON_FROM:
            return grouped
        return self._scored(id_range, terms, scope)

    def _grouped(self, id_range: RowidRange, terms: Sequence[Term], scope: Scope) -> list[Hit]:
        tables, condition, values = self._matching(id_range, terms, scope)
        rows = self._connection.execute(
            "SELECT c.conversation, c.root, message_id, piece, best, 1.0, hits FROM"
            " (SELECT d.chain, d.message_id, d.piece, max(d.weight) AS best, count(*) AS hits"
            f" FROM {tables} WHERE {condition} GROUP BY d.chain) CROSS JOIN chains c ON c.number = chain",
            values,
        )
        return list(map(Hit._make, rows))

    def _scored(self, id_range: RowidRange, terms: Sequence[Term], scope: Scope) -> list[Hit]:
        scored = self._each(
            id_range, terms, scope, self._engine.relevance(self._connection, shard_table(id_range.shard))
        )
        # Each shard has statistics of its own, so scores are comparable only after scaling.
        mean = sum(hit.relevance or 0 for hit in scored) / max(1, len(scored))
        return [hit._replace(relevance=(hit.relevance or 0) / mean if mean > 0 else 1.0) for hit in scored]

    def _confirmed(self, candidates: Sequence[Hit], terms: Sequence[Term]) -> Iterator[Hit]:
        """Keep the candidates whose text really holds the terms. Tokens drop punctuation, so they cannot tell."""
        for start in range(0, len(candidates), _CONFIRM_BATCH):
            self._check_cancelled()
            for hit, text in texts_of(self._records, candidates[start : start + _CONFIRM_BATCH]):
                folded = fold(text)
                if all(term.occurs_in(folded) for term in terms):
                    yield hit

    def _best_confirmed(self, candidates: Sequence[Hit], terms: Sequence[Term]) -> Iterator[Hit]:
        """Confirm one hit in each chain. The candidates that this spares us count as hits, for the ranking only."""
        waiting: dict[str, list[Hit]] = {}
        for hit in sorted(candidates, key=lambda hit: -hit.weight):
            waiting.setdefault(hit.chain, []).append(hit)
        tries = 1
        while waiting:
            for hit in self._confirmed([hit for own in waiting.values() for hit in own[:tries]], terms):
                if own := waiting.pop(hit.chain, None):
                    yield hit._replace(messages=1 + len(own[tries:]) // tries)
            waiting = {chain: own[tries:] for chain, own in waiting.items() if len(own) > tries}
            tries *= 2

    def every_hit(self, term: Term, scope: Scope, conversations: Collection[str]) -> Iterator[Hit]:
        """Yield a hit for each matching message of these conversations."""
        sql = f"SELECT number, conversation, root FROM chains WHERE profile = ? AND conversation {AMONG}"
        rows = self._connection.execute(sql, (self._records.profile, json.dumps([*conversations])))
        names = {number: (conversation, root) for number, conversation, root in rows}
        for id_range in self.ranges_holding(conversations, one_per_shard=term.prefix):
            self._check_cancelled()
            tables, condition, values = self._matching(id_range, [term], scope)
            rows = self._connection.execute(
                f"SELECT d.chain, d.message_id, d.piece, d.weight FROM {tables} WHERE {condition}", values
            )
            candidates = [
                Hit(*names[chain], key, piece, weight) for chain, key, piece, weight in rows if chain in names
            ]
            yield from candidates if term.exact else self._confirmed(candidates, [term])
