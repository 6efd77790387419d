"""Reads which messages hold a description's terms, within budgets that do not grow with the archive.

Rare terms are read in full. Common ones are looked for in three ways: all together in one message, as many as possible
in a prompt and its reply, and around the best passages.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from hermes_tui.index.catalogue import Condition
from hermes_tui.index.recall.vocabulary import ExpandedTerm, Vocabulary
from hermes_tui.index.text.documents import Scope
from hermes_tui.index.text.text_index import SHARD_BITS, shard_table
from hermes_tui.query.terms import SPOKEN_WEIGHT, Hit, Term
from hermes_tui.system.sqlite import AMONG

_RARE_HITS = 6000
_COMMON_TERMS, _COMMON_HITS = 8, 300_000
_HITS_TOGETHER = 500
_FEW_CHAINS = 10
_FULLEST_PAIRS = 1000
_AROUND = 12
_RELATIVE = 0.6
_LONG_FROM_TOKENS, _LENGTH_PENALTY = 120, 0.4
_UNSPOKEN = 0.13
"""Times the weight of a tool's output, a summary or a notice."""
_ANY = Condition()

_Row = tuple[int, int, int, bytes]
"""A message's id in the index, its chain, its weight and its stored length."""
Hits = dict[int, dict[int, float]]
"""By a term's position and then by message, how much the hit says: little, in a long message or a tool's."""


class IndexedChain(NamedTuple):
    root: str
    conversation: str
    rows: int


class Postings:
    """The hits of `terms` in each chain. A message is known by its id in the text index."""

    def __init__(
        self, index: Vocabulary, terms: Sequence[ExpandedTerm], scope: Scope, conversations: Collection[str] | None
    ) -> None:
        self._index, self._terms, self._strength = index, terms, cache(self._strength_of)
        self.by_chain: dict[int, Hits] = defaultdict(lambda: defaultdict(dict))
        self.chains_holding: dict[int, int] = {}
        """For each rare term, counted before `conversations` narrows them."""
        self._scope, self._allowed = Condition(*scope.sql()), None
        if conversations is not None:
            sql = f"SELECT number FROM chains WHERE profile = {index.profile} AND conversation {AMONG}"
            self._allowed = {number for (number,) in index.query(sql, json.dumps([*conversations]))}
        common = self._read_rare()[:_COMMON_TERMS]
        if self._allowed is not None:
            self._scope &= Condition(f"+d.chain {AMONG}", (json.dumps([*self._allowed]),))
        if common:
            self._read_common(common, Condition(f"d.weight >= {SPOKEN_WEIGHT}") if scope == Scope() else _ANY)

    def _strength_of(self, weight: int, length: bytes) -> float:
        role = 1.0 if weight >= SPOKEN_WEIGHT else weight * _UNSPOKEN
        return float(role * max(1.0, self._index.engine.length(length) / _LONG_FROM_TOKENS) ** -_LENGTH_PENALTY)

    def _any_of(self, words: Iterable[Term]) -> str:
        return " OR ".join(map(self._index.engine.phrase, words))

    def _select(
        self, shard: int, match: str, where: Condition = _ANY, limit: int = -1, columns: str = ""
    ) -> list[_Row]:
        """Read the messages of a shard that match an expression of the index, or without one only `where`."""
        table, source, where = shard_table(shard), "docs d", where & self._scope
        columns = columns or f"d.id, d.chain, d.weight, {self._index.engine.stored_length(table)}"
        if match:
            source = f"{table} t CROSS JOIN docs d ON d.id = t.rowid"
            where &= Condition(f"{table} MATCH ?", (match,))
        return self._index.query(f"SELECT {columns} FROM {source} WHERE {where.sql} LIMIT ?", *where.values, limit)

    def _note(self, at: int, rows: Iterable[_Row], share: float = 1.0) -> None:
        for message, chain, weight, length in rows:
            if self._allowed is None or chain in self._allowed:
                self.by_chain[chain][at][message] = share * self._strength(weight, length)

    def _read(self, at: int, shard: int, where: Condition = _ANY, limit: int = -1) -> list[_Row]:
        """Note a term's hits in a shard. Its own forms come last, and so replace its relatives."""
        found: list[_Row] = []
        for words, share in ((self._terms[at].relatives, _RELATIVE), (self._terms[at].forms, 1.0)):
            if words:
                self._note(at, rows := self._select(shard, self._any_of(words), where, limit), share)
                found += rows
        return found

    def _read_rare(self) -> list[int]:
        """Read every hit of the rarest terms. Returns the others, rarest first."""
        budget, common = _RARE_HITS, []
        for at, term in sorted(enumerate(self._terms), key=lambda each: each[1].messages):
            if term.messages <= budget:
                rows: list[_Row] = []
                for shard in self._index.shards:  # The estimate may be far out.
                    rows += self._read(at, shard, limit=max(0, 2 * _RARE_HITS - len(rows)))
                self.chains_holding[at], budget = len({row[1] for row in rows}), budget - len(rows)
            elif term.asked.kind != "word pair":
                common.append(at)
        return common

    def _read_common(self, common: Sequence[int], speech: Condition) -> None:
        """Read a sample of the common terms' hits. Speech comes first, since tool output holds every word."""
        is_ambiguous = self._read_together(common, speech) == _HITS_TOGETHER
        keywords = [at for at, term in enumerate(self._terms) if term.asked.is_keyword]
        are_most_common = len(set(keywords).intersection(common)) > max(1, len(keywords) / 2)
        if (are_most_common and not is_ambiguous) or len(self.by_chain) < _FEW_CHAINS:
            self._read_fullest_pairs(common, speech)
        if len(self.by_chain) < _FEW_CHAINS:
            self._read_together(common, _ANY)

    def _read_together(self, common: Sequence[int], where: Condition) -> int:
        """Read the newest messages that hold all of these terms. Returns how many."""
        match, rows = self._index.engine.all_of([self._any_of(self._terms[at].forms) for at in common]), list[_Row]()
        for shard in self._index.shards:
            rows += self._select(shard, match, where, _HITS_TOGETHER - len(rows))
        for at in common:
            self._note(at, rows)
        return len(rows)

    def _read_fullest_pairs(self, common: Sequence[int], speech: Condition) -> None:
        """Read the pairs of neighbouring messages that hold the most of these terms. Bare ids are quick to count."""
        holding = {at: set[int]() for at in common}
        messages = self._index.messages * _COMMON_HITS / sum(self._terms[at].messages for at in common)
        for shard, size in self._index.shards.items():
            for at in common if messages > 0 else ():
                ((ids, *_rest),) = self._select(
                    shard, self._any_of(self._terms[at].forms), speech, columns="json_group_array(d.id)"
                )
                holding[at].update(json.loads(str(ids)))
            messages -= size
        counts = Counter[int]()  # By the first message of a pair.
        for own in holding.values():
            counts.update(own.union([each - 1 for each in own]))
        firsts = sorted(counts, key=counts.__getitem__, reverse=True)[:_FULLEST_PAIRS]
        by_shard, rows = defaultdict(list), []
        for message in {*firsts, *(each + 1 for each in firsts)}:
            by_shard[message >> SHARD_BITS].append(message)
        for shard in by_shard.keys() & self._index.shards:
            rows += self._select(shard, "", Condition(f"d.id {AMONG}", (json.dumps(by_shard[shard]),)))
        for at, own in holding.items():
            self._note(at, (row for row in rows if row[0] in own))

    def read_around(self, messages: Iterable[int]) -> None:
        """Look for the common terms near these messages."""
        for message in messages:
            near = Condition("t.rowid BETWEEN ? AND ?", (message - _AROUND, message + _AROUND))
            for at in range(len(self._terms)) - self.chains_holding.keys():
                self._read(at, message >> SHARD_BITS, near)

    def chains(self) -> dict[int, IndexedChain]:
        """Describe the chains that have a hit."""
        sql = f"SELECT number, root, conversation, rows FROM chains WHERE number {AMONG}"
        rows = self._index.query(sql, json.dumps([*self.by_chain]))
        return {number: IndexedChain(*rest) for number, *rest in rows}

    def census(self) -> tuple[int, float]:
        """Give the number of the profile's chains, and their mean number of messages."""
        sql = "SELECT count(*), avg(rows) FROM chains WHERE profile = ? AND signature > ''"
        ((count, mean),) = self._index.query(sql, self._index.profile)
        return count, mean or 1.0

    def hit(self, chain: IndexedChain, message: int) -> Hit:
        (place,) = self._index.query("SELECT message_id, piece, weight FROM docs WHERE id = ?", message)
        return Hit(chain.conversation, chain.root, *place)
