"""Scores conversations by a description's words: BM25 over each, plus its best passage, plus its title.

Tool output counts less than speech, and so do long messages and sub-agents. A score is about the share of the
description that a conversation covers, so it also says whether a match is weak.
"""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from math import exp, inf, log
from typing import NamedTuple

from hermes_tui.index.catalogue import Catalogue, Condition
from hermes_tui.index.recall.ranking import Candidate, Ranking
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
_K1, _B = 1.2, 0.75
_WHOLE, _PASSAGE, _TITLE = 1 / 3, 2 / 3, 0.4
_NEIGHBOURS = ((-2, 0.5), (-1, 0.7), (1, 0.7), (2, 0.5))
"""How much a term counts for a message when it stands so many messages away."""
_SUBAGENT = 0.7
_SCRAPS_FROM = 0.3
_SHORTLIST = 30
_MOST_TITLES = 2000


class IndexedChain(NamedTuple):
    root: str
    conversation: str
    rows: int


class Postings:
    """Reads the hits of `terms` in each chain, within budgets that do not grow with the archive.

    Rare terms are read in full. Common ones are looked for in three ways: all together in one message, as many as
    possible in a prompt and its reply, and around the best passages. A message is known by its id in the text index.
    """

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

    def chain_sizes(self) -> tuple[int, float]:
        """Give the number of the profile's chains, and their mean number of messages."""
        sql = "SELECT count(*), avg(rows) FROM chains WHERE profile = ? AND signature > ''"
        ((count, mean),) = self._index.query(sql, self._index.profile)
        return count, mean or 1.0

    def hit(self, chain: IndexedChain, message: int) -> Hit:
        (place,) = self._index.query("SELECT message_id, piece, weight FROM docs WHERE id = ?", message)
        return Hit(chain.conversation, chain.root, *place)


class _Scored(NamedTuple):
    score: float
    chain: int = 0
    """The conversation's best, or zero if only its title has a term."""
    middle: int = 0
    """The message in the middle of that chain's best passage."""


def _idf(holding: float, total: float) -> float:
    """Weigh a term by its rarity, as if one more held it: in a small archive, one occurrence says little."""
    holding = min(holding, total)
    return log(1 + (total - holding + 0.5) / (holding + 1.5))


def _weight(term: ExpandedTerm, holding: int | None, chains: int, messages: int) -> float:
    """Weigh a term that is in so many chains, or with None one that is too common to have been counted."""
    if holding is None:
        # A word comes in bursts of about two messages. One that is in every chain still tells passages apart.
        estimate = chains * (1 - exp(-term.messages / (2 * chains or 1)))
        rarity = max(_idf(estimate, chains), _idf(term.messages, messages) / 2)
    else:
        rarity = _idf(holding, chains)
    return rarity * term.asked.weight * term.sureness


def _titles_holding(catalogue: Catalogue, where: Condition, terms: Sequence[ExpandedTerm]) -> dict[str, set[int]]:
    """Find the conversations with some of the terms in a title, each with the positions of those."""
    forms = [(at, form) for at, term in enumerate(terms) if term.asked.kind != "character" for form in term.forms]
    starts = {form.text[:4].partition(" ")[0] for at, form in forms if terms[at].asked.is_keyword}
    any_start = " OR ".join(["instr(titles, ?)"] * len(starts)) or "0"
    # On its own, the inner query reads only the narrow index of titles.
    inner = f"SELECT id FROM conversations WHERE profile = {catalogue.profile} AND ({any_start})"
    where = Condition(f"id IN ({inner})", tuple(starts)) & where
    rows = catalogue.select("id, titles", where, f"ORDER BY last_active DESC LIMIT {_MOST_TITLES}")
    held = ((key, {at for at, form in forms if form.text in titles and form.occurs_in(titles)}) for key, titles in rows)
    return {key: positions for key, positions in held if positions}


class WordScorer:
    """Finds the conversations of one profile that meet `where` and hold some of the terms."""

    def __init__(self, index: Vocabulary, terms: Sequence[ExpandedTerm], ranking: Ranking, where: Condition) -> None:
        catalogue, scope = ranking.catalogue, Scope.of(ranking.description.filters)
        allowed = None if where == Condition() else [key for (key,) in catalogue.select("id", where)]
        self._terms, self._ranking = terms, ranking
        self._postings = postings = Postings(index, terms, scope, allowed)
        self._chains = postings.chains()
        self._titles = _titles_holding(catalogue, where, terms) if scope.covers_titles else {}
        chains, self._mean_rows = postings.chain_sizes()
        weights = [
            _weight(term, postings.chains_holding.get(at), chains, index.messages) for at, term in enumerate(terms)
        ]
        self._weights = [weight / (sum(weights) or 1) for weight in weights]

    def _bm25(self, hits: Hits, rows: int) -> float:
        damping, score = _K1 * (1 - _B + _B * rows / self._mean_rows), 0.0
        for at, own in hits.items():
            count = sum(own.values())
            score += self._weights[at] * max(own.values()) * count * (_K1 + 1) / (count + damping)
        return score

    def _passages(self, hits: Hits, neighbours: Sequence[tuple[int, float]] = _NEIGHBOURS) -> dict[int, float]:
        """Score each message that has a hit, with its neighbours: a question and its answer share the terms."""
        scores = dict.fromkeys(sorted({message for own in hits.values() for message in own}), 0.0)
        for at, own in hits.items():
            near = dict(own)
            for step, share in neighbours if len(hits) > 1 else ():
                for message, strength in own.items():
                    if message + step in scores and near.get(message + step, 0) < strength * share:
                        near[message + step] = strength * share
            for message, strength in near.items():
                scores[message] += self._weights[at] * strength
        return scores

    def _score(self, chains: Iterable[int]) -> dict[str, _Scored]:
        """Score conversations by the best of these chains, and by their titles."""
        scored: dict[str, _Scored] = {}
        for chain in chains:
            (root, key, rows), hits = self._chains[chain], self._postings.by_chain[chain]
            passages = self._passages(hits)
            middle = max(passages, key=passages.__getitem__)
            score = (_WHOLE * self._bm25(hits, rows) + _PASSAGE * passages[middle]) * (1 if root == key else _SUBAGENT)
            if key not in scored or score > scored[key].score:
                scored[key] = _Scored(score, chain, middle)
        for key, positions in self._titles.items():
            score, chain, middle = scored.get(key, _Scored(0))
            scored[key] = _Scored(score + _TITLE * sum(self._weights[at] for at in positions), chain, middle)
        return scored

    def candidates(self, most: int | None) -> list[Candidate]:
        """Score all that have a hit, look for the common terms in the best of them, and score those again."""
        scored = self._score(self._chains)
        ranked = self._ranking.ranked({key: each.score for key, each in scored.items()}, {})
        shortlist = [match.id for match in ranked[: most and max(_SHORTLIST, 2 * most)]]
        self._postings.read_around(filter(None, (scored[key].middle for key in shortlist[:_SHORTLIST])))
        scored = self._score(filter(None, (scored[key].chain for key in shortlist)))
        held = {key: {*self._postings.by_chain[scored[key].chain], *self._titles.get(key, ())} for key in shortlist}
        best = max((scored[key].score for key in shortlist if self._is_on_subject(held[key])), default=inf)
        return [
            self._candidate(key, scored[key], held[key])
            for key in shortlist
            if any(self._terms[at].asked.is_keyword for at in held[key]) or scored[key].score >= best * _SCRAPS_FROM
        ]

    def _is_on_subject(self, held: Collection[int]) -> bool:
        """Whether these terms are more than chance. Of many characters, one is in every Chinese text."""
        characters = {at for at, term in enumerate(self._terms) if term.asked.kind == "character"}
        enough = 1 if len(characters) <= 3 else 2
        return len(characters.intersection(held)) >= enough or any(self._terms[at].asked.is_keyword for at in held)

    def _candidate(self, key: str, scored: _Scored, held: Collection[int]) -> Candidate:
        alone = self._passages(self._postings.by_chain[scored.chain], neighbours=())
        messages = dict.fromkeys([scored.middle, *heapq.nlargest(2, alone, key=alone.__getitem__)])
        hits = tuple(self._postings.hit(self._chains[scored.chain], each) for each in messages if each)
        terms = (self._terms[at] for at in sorted(held, key=self._weights.__getitem__, reverse=True))
        marked = tuple(each for term in terms if term.asked.kind != "word pair" for each in term.forms + term.relatives)
        return Candidate(key, scored.score, hits, marked, len(held))
