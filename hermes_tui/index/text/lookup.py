"""Running a text query and ranking what it finds: a first page from the newest messages, then the complete answer."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from math import inf, log1p
from operator import attrgetter
from sys import intern
from typing import NamedTuple

from hermes_tui.archive.reading import Records
from hermes_tui.errors import CancelCheck
from hermes_tui.index.catalogue import Catalogue, Chain, Condition, among
from hermes_tui.index.text.documents import Scope
from hermes_tui.index.text.fts import best_engine
from hermes_tui.index.text.matching import COMMON_FROM, IndexReader, RowidRange, scan_chain
from hermes_tui.index.text.text_index import TextIndex
from hermes_tui.query.language import Query
from hermes_tui.query.terms import SPOKEN_WEIGHT, Hit, Match, Term

Facts = tuple[str, float | None, bool, str]
"""A conversation's id, its last activity, whether it is automated, and its source."""
LookUpFacts = Callable[[list[str]], Iterable[Facts]]
_LOOKED_UP_AT_ONCE = 200
_TITLE_BONUS = 3.0
_RECENCY_BONUS = 1.5
_RECENCY_HALVES_AFTER = 30 * 86400
_FIRST_PAGE_MESSAGES = 4000
_FIRST_PAGE_TITLES = 2000
_WIDER_BY = 8
_FULL_PAGE = 20
_NARROWED_BELOW = 1000
_FEW = 50
_FIRST_PAGE_CONFIRMATIONS = 150
_SCAN_REPORT_SECONDS = (0.02, 0.4)
_RANKED_AT_ONCE = 2000

_Wanted = tuple[tuple[Term, ...], Scope]
"""Terms that one message must hold together, and the messages to look in."""


class TermHits:
    """The best hit of one term, or of several together, in each conversation."""

    def __init__(self) -> None:
        self.best: dict[str, Hit] = {}
        """Its `messages` counts the other hits too."""
        self.titled: frozenset[str] = frozenset()

    def add(self, hits: Iterable[Hit]) -> None:
        best = self.best
        for hit in hits:
            if (before := best.setdefault(hit.conversation, hit)) is not hit:
                better = hit if hit.merit > before.merit else before
                best[hit.conversation] = better._replace(messages=before.messages + hit.messages)

    @property
    def conversations(self) -> set[str]:
        return self.best.keys() | self.titled


class Ranking:
    """Scores conversations by their hits, titles and age."""

    def __init__(self, keys: set[str], by_term: Sequence[TermHits], together: TermHits | None, now: float) -> None:
        self._by_term, self._together, self._now = by_term, together, now
        self._united = together.conversations if together else set()
        self._spoken: set[str] = set()
        self._scores = scores = dict.fromkeys(keys, 0.0)
        """Without recency, which needs the catalogue."""
        for term_hits in by_term:
            titled = term_hits.titled & keys
            for key in titled:
                scores[key] += _TITLE_BONUS
            for key, hit in term_hits.best.items():
                if key in scores:
                    scores[key] += hit.weight / 10 * (hit.relevance + log1p(hit.messages) / 2)
            self._spoken.update(titled, (key for key, hit in term_hits.best.items() if hit.weight >= SPOKEN_WEIGHT))

    def _rank(self, key: str, last_active: float | None, automated: bool) -> tuple[bool, bool, bool, float]:
        recency = _RECENCY_BONUS / (1 + max(0, self._now - (last_active or 0)) / _RECENCY_HALVES_AFTER)
        return not automated, key in self._united, key in self._spoken, self._scores[key] + recency

    def _match(self, key: str, last_active: float | None, automated: bool, surface: str) -> Match:
        hits = [term_hits.best[key] for term_hits in self._by_term if key in term_hits.best]
        if len(hits) > 1:
            hits.sort(key=lambda hit: hit.merit, reverse=True)
        if self._together and key in self._together.best:
            hits.insert(0, self._together.best[key])
        return Match(self._rank(key, last_active, automated), last_active or 0, key, intern(surface), tuple(hits))

    def of_all(self, facts_of: LookUpFacts) -> list[Match]:
        return sorted(starmap(self._match, facts_of(sorted(self._scores))), reverse=True)

    def best(self, facts_of: LookUpFacts, limit: int) -> list[Match]:
        """Give the start of `of_all`. It stops looking up facts once recency could lift no other that far."""
        waiting, matches = sorted(self._scores, key=self._scores.__getitem__, reverse=True), list[Match]()
        for tier in (self._spoken, self._united):
            waiting.sort(key=tier.__contains__, reverse=True)
        step, lowest = max(limit, _LOOKED_UP_AT_ONCE), (False, False, False, -inf)
        for start in range(0, len(waiting), step):
            if self._rank(waiting[start], self._now, False) < lowest:
                break
            contenders = [
                facts for facts in facts_of(waiting[start : start + step]) if self._rank(*facts[:3]) >= lowest
            ]
            matches = sorted([*matches, *starmap(self._match, contenders)], reverse=True)[:limit]
            if len(matches) == limit:
                lowest = matches[-1].rank
        return matches


class Found(NamedTuple):
    matches: list[Match]
    final: bool
    """False for an early page, which holds true results but not all."""
    left_off: int = 0
    """How many more there are, past the limit."""


class _QueryHits(dict[_Wanted, TermHits]):
    """The hits of each term of a query, and of its single terms together."""

    def __init__(self, query: Query, titled: Callable[[Term], frozenset[str]]) -> None:
        scope = Scope.of(query)
        single = tuple(group[0] for group in query.required if len(group) == 1)
        self.groups: list[list[_Wanted]] = [[((term,), scope) for term in group] for group in query.required]
        self.terms: list[_Wanted] = [((term,), scope) for term in query.terms]
        self.together: list[_Wanted] = [(single, scope)] if len(single) > 1 else []
        self.excluded: list[_Wanted] = [((term,), Scope()) for term in query.excluded]
        for terms, own_scope in self.terms + self.together + self.excluded:
            term_hits = self[terms, own_scope] = TermHits()
            if own_scope.covers_titles:
                term_hits.titled = frozenset.intersection(*map(titled, terms))

    def ranking(self, conversations: set[str]) -> Ranking:
        together = self[self.together[0]] if self.together else None
        return Ranking(conversations, [self[key] for key in self.terms], together, time.time())

    def holding(self, keys: Iterable[_Wanted]) -> set[str]:
        return set().union(*(self[key].conversations for key in keys))

    def satisfying(self, groups: Iterable[list[_Wanted]], within: set[str] | None = None) -> set[str] | None:
        """Give the conversations with a term from each group. None stands for all."""
        for group in groups:
            within = self.holding(group) if within is None else within & self.holding(group)
        return within


class Lookup:
    """Searches in one snapshot of the index. Only a term that has no token is looked for in the archive itself."""

    def __init__(
        self, records: Records, catalogue: Catalogue, reader: IndexReader | None, check_cancelled: CancelCheck
    ) -> None:
        self._records = records
        self._catalogue = catalogue
        self._reader = reader
        self._check_cancelled = check_cancelled
        self._shards = [RowidRange(number) for number, _size in reader.shards] if reader else []

    def run(self, query: Query, where: Condition, *, early_pages: bool, limit: int | None = None) -> Iterator[Found]:
        """Yield the complete answer, and with `early_pages` some true results before it."""
        blank = _QueryHits(query, lambda term: frozenset())
        unindexed = [key for key in blank if not self._reader or not all(term.tokens for term in key[0])]
        if query.excluded and self._reader:  # An excluded word may be in the messages that the index still lacks.
            where &= ~among(TextIndex(self._catalogue).unindexed())
        few = self._few_allowed(where)
        is_wide = early_pages and query.required and not unindexed and few is None
        if is_wide and (page := self._first_page(query, where)):
            yield Found(page, final=False)
        self._check_cancelled()
        query_hits = _QueryHits(query, self._catalogue.titled)
        possible = self._consult_index(query_hits, unindexed, self._shards, few)
        if unindexed:
            allowed = self._catalogue.ids(where if possible is None else where & among(possible))
            for scanned in self._scan(self._catalogue.chains_of(allowed), query_hits, unindexed):
                if early_pages and (page := self._rank(query_hits, where, scanned)):
                    yield Found(page, final=False)
        if limit and (found := query_hits.satisfying(query_hits.groups)) and len(found) > limit:
            found -= query_hits.holding(query_hits.excluded)
            if where != Condition():
                found.intersection_update(key for (key,) in self._catalogue.select("id", where))
            best = query_hits.ranking(found).best(lambda ids: self._facts(ids, Condition()), limit)
            yield Found(best, final=True, left_off=max(0, len(found) - limit))
        else:
            yield Found(self._rank(query_hits, where), final=True)

    def _few_allowed(self, where: Condition) -> set[str] | None:
        """Give the conversations that the filters leave, if they are so few that it pays to look only there."""
        if where == Condition():
            return None
        rows = self._catalogue.select("id", where, f"LIMIT {_FEW}")
        return {key for (key,) in rows} if len(rows) < _FEW else None

    def _first_page(self, query: Query, where: Condition) -> list[Match]:
        """Search only the newest titles and shards. Gives nothing if the complete answer is as quick."""

        def titled(term: Term) -> frozenset[str]:
            return self._catalogue.titled(term, newest=None if term in query.excluded else _FIRST_PAGE_TITLES)

        page: list[Match] = []
        for step, enough in enumerate((_FULL_PAGE, _FULL_PAGE, 1)):
            shards = self._newest_shards(_FIRST_PAGE_MESSAGES * _WIDER_BY**step)
            if len(page) >= enough or shards == self._shards:
                break
            query_hits = _QueryHits(query, titled)
            self._consult_index(query_hits, [], shards)
            page = self._rank(query_hits, where)
        return page

    def _newest_shards(self, messages: int) -> list[RowidRange]:
        newest = []
        for number, size in self._reader.shards if self._reader else ():
            if messages > 0:
                newest.append(RowidRange(number))
            messages -= size
        return newest

    def _consult_index(
        self,
        query_hits: _QueryHits,
        unindexed: list[_Wanted],
        shards: list[RowidRange],
        allowed: set[str] | None = None,
    ) -> set[str] | None:
        """Look the terms up, and give the conversations that can still match. None stands for all.

        Rare terms go first, so that the others need only be looked for where they can still matter.
        """
        if self._reader is None:
            return None
        indexed = [key for key in query_hits if key not in unindexed]
        # The very newest shard may hold only a few appended messages, which tell nothing.
        sample = self._newest_shards(_FIRST_PAGE_MESSAGES) if len(indexed) > 1 or allowed else []
        frequency = {key: self._reader.frequency(key[0], sample) for key in indexed}
        possible = allowed
        done: set[_Wanted] = set()
        for key in sorted(indexed, key=lambda key: (key not in query_hits.terms, frequency[key])):
            # An exclusion has to be complete even on an early page, or the page could hold a wrong result.
            ranges = self._shards if key in query_hits.excluded else shards
            limit = None if ranges == self._shards else _FIRST_PAGE_CONFIRMATIONS
            unscored = not possible or key in query_hits.excluded or frequency[key] >= COMMON_FROM
            if possible is not None and len(possible) < _NARROWED_BELOW and unscored:
                ranges = self._narrowed(ranges, key, possible)
            query_hits[key].add(self._indexed(key, ranges, possible, limit))
            done.add(key)
            possible = query_hits.satisfying((group for group in query_hits.groups if done.issuperset(group)), allowed)
        return possible

    def _narrowed(self, shards: list[RowidRange], key: _Wanted, conversations: set[str]) -> list[RowidRange]:
        has_prefix = any(term.prefix for term in key[0])
        holding = self._reader.ranges_holding(conversations, one_per_shard=has_prefix) if self._reader else []
        return [id_range for id_range in holding if RowidRange(id_range.shard) in shards]

    def _indexed(
        self, key: _Wanted, ranges: Sequence[RowidRange], within: set[str] | None = None, limit: int | None = None
    ) -> Iterable[Hit]:
        return self._reader.hits(*key, ranges, within=within, confirm_at_most=limit) if self._reader else ()

    def _scan(self, chains: Iterable[Chain], query_hits: _QueryHits, unindexed: list[_Wanted]) -> Iterator[set[str]]:
        """Read chains, newest first. Now and then, yields the conversations that have been read whole."""
        by_conversation: dict[str, list[Chain]] = {}
        for chain in chains:
            self._check_cancelled()
            by_conversation.setdefault(chain.conversation, []).append(chain)
        scanned: set[str] = set()
        report_at = time.monotonic() + _SCAN_REPORT_SECONDS[0]
        for conversation, own_chains in by_conversation.items():
            for chain in own_chains:
                for position, hit in scan_chain(self._records, chain, unindexed, self._check_cancelled):
                    query_hits[unindexed[position]].add([hit])
            scanned.add(conversation)
            if time.monotonic() > report_at:
                yield scanned
                report_at = time.monotonic() + _SCAN_REPORT_SECONDS[1]

    def _rank(self, query_hits: _QueryHits, where: Condition, within: set[str] | None = None) -> list[Match]:
        found, banned = query_hits.satisfying(query_hits.groups, within), query_hits.holding(query_hits.excluded)
        ids = set(self._catalogue.ids(where) if found is None else found) - banned
        return query_hits.ranking(ids).of_all(lambda keys: self._facts(keys, where))

    def _facts(self, ids: list[str], where: Condition) -> Iterator[Facts]:
        """Look up what ranking needs, a page at a time, so that a newer key need not wait for tens of thousands."""
        for start in range(0, len(ids), _RANKED_AT_ONCE):
            self._check_cancelled()
            page = among(ids[start : start + _RANKED_AT_ONCE])
            yield from self._catalogue.select("id, last_active, automated, surface", page & where)

    def every_hit(self, query: Query, conversations: Collection[str]) -> list[Hit]:
        """List each message of these conversations that holds a term of the query."""
        scope, conversations = Scope.of(query), set(conversations)
        indexed = [term for term in query.terms if self._reader and term.tokens]
        hits = [hit for term in indexed if self._reader for hit in self._reader.every_hit(term, scope, conversations)]
        unindexed = [((term,), scope) for term in query.terms if term not in indexed]
        for chain in self._catalogue.chains_of(conversations) if unindexed else ():
            hits += (hit for _position, hit in scan_chain(self._records, chain, unindexed, self._check_cancelled))
        once_each = {(hit.message_id, hit.piece): hit for hit in hits}.values() if len(query.terms) > 1 else hits
        return sorted(once_each, key=attrgetter("message_id"))


@contextmanager
def open_lookup(
    records: Records, catalogue: Catalogue, check_cancelled: CancelCheck, *, scanning: bool = False
) -> Iterator[Lookup]:
    """Begin a search. With `scanning` it reads the archive for every term, as the unindexed trash needs."""
    engine = None if scanning else best_engine()
    with catalogue.file.transaction() as connection:
        yield Lookup(
            records,
            catalogue,
            IndexReader(records, connection, engine, check_cancelled) if engine else None,
            check_cancelled,
        )
