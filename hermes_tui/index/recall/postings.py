"""Reading from the index which messages hold which clues, within a budget that does not grow with the archive."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from hermes_tui.errors import CancelCheck
from hermes_tui.index.recall.vocabulary import ExpandedTerm
from hermes_tui.index.text.documents import Scope
from hermes_tui.index.text.fts import Fts5
from hermes_tui.index.text.text_index import SHARD_BITS, shard_table
from hermes_tui.query.matches import SPOKEN_WEIGHT, Hit
from hermes_tui.query.terms import Term
from hermes_tui.system.sqlite import AMONG

_BUDGET = 6000
"""How many hits are read for the rare clues together."""
_MOST_TOGETHER = 8
_HITS_TOGETHER = 700
_ENOUGH_TOGETHER = 20
_SHARDS_WHEN_PLENTY = 32
_IDS_BUDGET = 80_000
"""How many hits of the common clues are read as bare ids, which is much faster."""
_FULLEST_PAIRS = 1500
_AROUND = 12
_KIN = 0.6
_LONG_FROM_TOKENS = 120
_LENGTH_PENALTY = 0.4
_UNSPOKEN = 0.13
"""Times the weight of a tool's output, a summary or a notice."""

_Posting = tuple[int, int, int, bytes]
"""A document's chain, id, weight and stored length."""
Strengths = dict[int, float]
"""By document: how much it says that it holds a word. Little, for a long one or for a tool's."""


class IndexedChain(NamedTuple):
    root: str
    conversation: str
    rows: int


class Postings:
    def __init__(
        self,
        connection: sqlite3.Connection,
        engine: Fts5,
        profile: int,
        scope: Scope,
        allowed: Collection[str] | None,
        check_cancelled: CancelCheck,
    ) -> None:
        self._connection = connection
        self._engine = engine
        self._check_cancelled = check_cancelled
        self._condition, self._values = scope.sql()
        self._profile = profile
        shards = connection.execute("SELECT number FROM shards WHERE profile = ? ORDER BY newest DESC", (profile,))
        self._shards = [number for (number,) in shards]
        self._allowed: set[int] | None = None
        if allowed is not None:
            sql = f"SELECT number FROM chains WHERE profile = {profile} AND conversation {AMONG}"
            self._allowed = {number for (number,) in connection.execute(sql, (json.dumps([*allowed]),))}
        self._strength = lru_cache(maxsize=None)(self._strength_of)
        self.strengths: defaultdict[int, Strengths] = defaultdict(dict)
        """By position among the wanted."""
        self.chain_of: dict[int, int] = {}
        """By document."""
        self.chains_holding: dict[int, int] = {}
        """For each of the wanted that was read in full."""

    def _strength_of(self, weight: int, length: bytes) -> float:
        role = 1.0 if weight >= SPOKEN_WEIGHT else weight * _UNSPOKEN
        return float(role * max(1.0, self._engine.length(length) / _LONG_FROM_TOKENS) ** -_LENGTH_PENALTY)

    def _any_of(self, terms: Iterable[Term]) -> str:
        return " OR ".join(map(self._engine.phrase, terms))

    def _rows(self, shard: int, expression: str, rest: str, *values: object) -> list[_Posting]:
        self._check_cancelled()
        table = shard_table(shard)
        return self._connection.execute(
            f"SELECT d.chain, d.id, d.weight, {self._engine.stored_length(table)} FROM {table}"
            f" CROSS JOIN docs d ON d.id = {table}.rowid WHERE {table} MATCH ? AND {self._condition} {rest}",
            (expression, *self._values, *values),
        ).fetchall()

    def _note(self, postings: Iterable[_Posting], position: int, share: float = 1.0) -> None:
        strengths, chain_of, allowed = self.strengths[position], self.chain_of, self._allowed
        for chain, document, weight, length in postings:
            if allowed is None or chain in allowed:
                strengths[document], chain_of[document] = share * self._strength(weight, length), chain

    def _read(self, shard: int, wanted: ExpandedTerm, position: int, rest: str, *values: object) -> list[_Posting]:
        """The word itself is noted last, and so replaces its kin."""
        found: list[_Posting] = []
        for terms, share in ((wanted.kin, _KIN), (wanted.terms, 1.0)):
            if terms:
                self._note(postings := self._rows(shard, self._any_of(terms), rest, *values), position, share)
                found += postings
        return found

    def gather(self, wanted: Sequence[ExpandedTerm]) -> None:
        """Every hit of the rarest clues; and of the others, some messages that hold as many as can be had."""
        budget, common = _BUDGET, []
        for position, each in sorted(enumerate(wanted), key=lambda pair: pair[1].messages):
            if each.messages > budget or each.effort > 2 * _BUDGET:
                common += [position] * (each.clue.kind != "word pair")
                continue
            chains: list[int] = []
            for shard in self._shards:
                # The estimate may be far out.
                postings = self._read(shard, each, position, "LIMIT ?", max(0, 2 * _BUDGET - len(chains)))
                chains += [posting[0] for posting in postings]
            self.chains_holding[position] = len(set(chains))
            budget -= len(chains)
        together = min(len(common), _MOST_TOGETHER)
        while together and self._read_together(wanted, common[:together], ">=") < _ENOUGH_TOGETHER:
            if len(self.chain_of) < _ENOUGH_TOGETHER:
                self._read_together(wanted, common[:together], "<")
            together = together * 2 // 3
        telling = [position for position in common if wanted[position].clue.is_telling]
        are_apart = together < min(len(common), _MOST_TOGETHER)
        if are_apart and len(telling) >= max(2, sum(each.clue.is_telling for each in wanted) * 2 / 3):
            self._read_fullest(wanted, telling)

    def _read_fullest(self, wanted: Sequence[ExpandedTerm], positions: Sequence[int]) -> None:
        """Note the pairs of neighbouring messages, however old, that hold the most of these. The rarest go first."""
        budget, holding = float(_IDS_BUDGET), {}
        at_least: list[set[int]] = []  # The first messages of the pairs that hold one, two, three...
        for position in positions:
            if (budget := budget - wanted[position].messages) < 0:
                break
            holding[position] = ids = set[int]()
            for table in map(shard_table, self._shards):
                self._check_cancelled()
                sql = f"SELECT json_group_array(rowid) FROM {table} WHERE {table} MATCH ?"
                (found,) = self._connection.execute(sql, (self._any_of(wanted[position].terms),)).fetchone()
                ids.update(json.loads(found))
            pairs = ids.union([each - 1 for each in ids])
            at_least.append(set())
            for count in reversed(range(len(at_least))):
                at_least[count] |= at_least[count - 1] & pairs if count else pairs
        fullest = islice((first for level in at_least[:0:-1] for first in level), _FULLEST_PAIRS)
        by_shard = defaultdict(set)
        for document in (first + step for first in fullest for step in (0, 1)):
            by_shard[document >> SHARD_BITS].add(document)
        for shard in by_shard.keys() & self._shards:
            length = self._engine.stored_length(shard_table(shard))
            sql = f"SELECT d.chain, d.id, d.weight, {length} FROM docs d WHERE d.id {AMONG} AND {self._condition}"
            postings = self._connection.execute(sql, (json.dumps([*by_shard[shard]]), *self._values)).fetchall()
            for position, ids in holding.items():
                self._note((each for each in postings if each[1] in ids), position)

    def _read_together(
        self, wanted: Sequence[ExpandedTerm], positions: Sequence[int], weight: Literal[">=", "<"]
    ) -> int:
        """The newest messages that hold all of these, among speech or among the rest. Returns how many."""
        expression = self._engine.all_of([self._any_of(wanted[at].terms) for at in positions])
        allowed = () if self._allowed is None else (json.dumps([*self._allowed]),)
        rest = f"AND d.weight {weight} {SPOKEN_WEIGHT} {f'AND +d.chain {AMONG}' * len(allowed)} LIMIT ?"
        found, has_plenty = 0, len(self.chain_of) > _BUDGET // 2 and self._allowed is None
        for shard in self._shards[: _SHARDS_WHEN_PLENTY if has_plenty else None]:
            postings = self._rows(shard, expression, rest, *allowed, _HITS_TOGETHER - found)
            for position in positions:
                self._note(postings, position)
            if (found := found + len(postings)) >= _HITS_TOGETHER:
                break
        return found

    def by_chain(self, chains: Collection[int]) -> dict[int, dict[int, Strengths]]:
        """What was found in each of these, by position among the wanted."""
        found: dict[int, dict[int, Strengths]] = {chain: {} for chain in chains}
        for position, strengths in self.strengths.items():
            for document, strength in strengths.items():
                if (own := found.get(self.chain_of[document])) is not None:
                    own.setdefault(position, {})[document] = strength
        return found

    def complete(self, wanted: Sequence[ExpandedTerm], documents: Iterable[int]) -> None:
        """Look for the common clues around these documents."""
        common = {at: each for at, each in enumerate(wanted) if at not in self.chains_holding}
        for document in documents:
            shard = document >> SHARD_BITS
            around = f"AND {shard_table(shard)}.rowid BETWEEN ? AND ?"
            for position, each in common.items():
                self._read(shard, each, position, around, document - _AROUND, document + _AROUND)

    def chains(self, numbers: Collection[int]) -> dict[int, IndexedChain]:
        sql = f"SELECT number, root, conversation, rows FROM chains WHERE number {AMONG}"
        return {
            number: IndexedChain(*rest) for number, *rest in self._connection.execute(sql, (json.dumps([*numbers]),))
        }

    def census(self) -> tuple[int, float]:
        """How many chains there are, and their mean number of messages."""
        ((count, mean),) = self._connection.execute(
            "SELECT count(*), avg(rows) FROM chains WHERE profile = ? AND signature > ''", (self._profile,)
        )
        return count, mean or 1.0

    def hit(self, chain: IndexedChain, document: int) -> Hit:
        sql = "SELECT message_id, piece, weight FROM docs WHERE id = ?"
        return Hit(chain.conversation, chain.root, *self._connection.execute(sql, (document,)).fetchone())
