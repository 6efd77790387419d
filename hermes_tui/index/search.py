"""Running a text query: a first page from the newest messages, then the complete answer."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hermes_tui.index.catalogue import Catalogue, Chain, Condition, among
from hermes_tui.index.documents import Scope
from hermes_tui.index.matching import Checkpoint, Hit, IndexReader, scan_chain
from hermes_tui.index.query import Query
from hermes_tui.index.ranking import Match, Tally, rank
from hermes_tui.index.terms import Term
from hermes_tui.index.text_index import TextIndex
from hermes_tui.store.store import Store

_FIRST_PAGE_MESSAGES = 8000
_FIRST_PAGE_CONFIRMATIONS = 150
_READ_UNINDEXED_BELOW = 1500
_SCAN_REPORT_SECONDS = (0.02, 0.4)
_SUGGESTION_SHARDS = 16

_Wanted = tuple[tuple[Term, ...], Scope]


class Found(NamedTuple):
    matches: list[Match]
    final: bool
    """False for an early page, which holds true results but not all."""
    partial: bool = False
    """Whether messages that the index still lacks were left out."""


class Search:
    """One snapshot of the index, and the chains that it does not cover."""

    def __init__(
        self,
        store: Store,
        catalogue: Catalogue,
        reader: IndexReader | None,
        unindexed: list[Chain] | None,
        checkpoint: Checkpoint,
    ) -> None:
        self._store = store
        self._catalogue = catalogue
        self._reader = reader
        self._checkpoint = checkpoint
        self._unindexed = unindexed or []
        self._stale = {chain.root for chain in self._unindexed}

    def ignore_chains(self, roots: Iterable[str]) -> None:
        self._stale.update(roots)

    def run(self, query: Query, where: Condition, *, early_pages: bool, patient: bool) -> Iterator[Found]:
        """An impatient search does not read a large backlog, and says that it is partial."""
        scope = Scope.of(query)
        single = tuple(group[0] for group in query.required if len(group) == 1)
        wanted: list[_Wanted] = [((term,), Scope()) for term in query.excluded]
        wanted += [((term,), scope) for term in query.terms]
        wanted += [(single, scope)] if len(single) > 1 else []
        titles = {term: self._catalogue.titled(term) for term in {*query.terms, *query.excluded}}

        def fresh_tallies() -> dict[_Wanted, Tally]:
            tallies = {key: Tally() for key in wanted}
            for (terms, each_scope), tally in tallies.items():
                tally.titled = set.intersection(*map(titles.__getitem__, terms)) if each_scope.covers_titles else set()
            return tallies

        def results(tallies: dict[_Wanted, Tally], within: set[str] | None = None) -> list[Match]:
            return self._rank(query, where, tallies, tallies.get((single, scope)) if len(single) > 1 else None, within)

        served = [key for key in dict.fromkeys(wanted) if self._reader and all(term.tokens for term in key[0])]
        unserved = [key for key in dict.fromkeys(wanted) if key not in served]
        shards, newest = self._shards()
        if early_pages and newest != shards and query.required and not unserved:
            sample = fresh_tallies()
            for key in served:
                # An exclusion has to be complete even now, or the page could hold a wrong result.
                excluding = key[0][0] in query.excluded
                limit = None if excluding else _FIRST_PAGE_CONFIRMATIONS
                sample[key].add(self._indexed(key, shards if excluding else newest, None, limit))
            if page := results(sample):
                yield Found(page, final=False)

        tallies, possible = fresh_tallies(), None
        for key in sorted(served, key=lambda key: not all(term.exact for term in key[0])):
            tallies[key].add(self._indexed(key, shards, possible, None))
            if key[1] == scope and len(key[0]) == 1 and key[0][0] in single:
                found = tallies[key].conversations | {chain.conversation for chain in self._unindexed}
                possible = found if possible is None else possible & found
        partial = not patient and sum(chain.rows for chain in self._unindexed) > _READ_UNINDEXED_BELOW
        chains = [] if partial else self._unindexed
        if unserved:
            allowed = where if possible is None else where & among(possible)
            chains = self._catalogue.chains(conversations=self._catalogue.ids(allowed))
            partial = False
        for scanned in self._scan(chains, tallies, unserved):
            if early_pages and (page := results(tallies, scanned)):
                yield Found(page, final=False)
        yield Found(results(tallies), final=True, partial=partial)

    def _shards(self) -> tuple[list[int], list[int]]:
        """All shards, and enough of the newest for a first page."""
        every: list[int] = []
        newest: list[int] = []
        covered = 0
        for number, size in self._reader.shards if self._reader else ():
            every.append(number)
            newest += [number] if covered < _FIRST_PAGE_MESSAGES else []
            covered += size
        return every, newest

    def _indexed(
        self, key: _Wanted, shards: Sequence[int], within: set[str] | None, limit: int | None
    ) -> Iterable[Hit]:
        hits = self._reader.hits(*key, shards, within=within, confirm_at_most=limit) if self._reader else ()
        return (hit for hit in hits if hit.chain not in self._stale) if self._stale else hits

    def _scan(self, chains: list[Chain], tallies: dict[_Wanted, Tally], unserved: list[_Wanted]) -> Iterator[set[str]]:
        """Read chains, newest first. Now and then, yields the conversations that have been read whole."""
        by_conversation: dict[str, list[Chain]] = {}
        for chain in sorted(chains, key=lambda chain: -chain.last_active):
            by_conversation.setdefault(chain.conversation, []).append(chain)
        scanned: set[str] = set()
        report_at = time.monotonic() + _SCAN_REPORT_SECONDS[0]
        for conversation, own_chains in by_conversation.items():
            for chain in own_chains:
                keys = list(tallies) if chain.root in self._stale else unserved
                for position, hit in scan_chain(self._store, chain, keys, self._checkpoint):
                    tallies[keys[position]].add([hit])
            scanned.add(conversation)
            if unserved and time.monotonic() > report_at:
                yield scanned
                report_at = time.monotonic() + _SCAN_REPORT_SECONDS[1]

    def _rank(
        self,
        query: Query,
        where: Condition,
        tallies: dict[_Wanted, Tally],
        together: Tally | None,
        within: set[str] | None,
    ) -> list[Match]:
        scope = Scope.of(query)
        for group in query.required:
            found = set().union(*(tallies[(term,), scope].conversations for term in group))
            within = found if within is None else within & found
        banned = set().union(*(tallies[(term,), Scope()].conversations for term in query.excluded))
        chosen = ~among(banned) if within is None else among(within - banned)
        facts = self._catalogue.select("id, last_active, automated, surface", chosen & where)
        return rank(facts, [tallies[(term,), scope] for term in query.terms], together, time.time())

    def every_hit(self, query: Query, conversations: Collection[str]) -> list[Hit]:
        """Each message of these conversations that holds a term of the query."""
        scope = Scope.of(query)
        served = [term for term in query.terms if self._reader and term.tokens]
        hits = [hit for term in served if self._reader for hit in self._reader.every_hit(term, scope, conversations)]
        hits = [hit for hit in hits if hit.chain not in self._stale]
        for chain in self._catalogue.chains(conversations=conversations):
            terms = [term for term in query.terms if chain.root in self._stale or term not in served]
            if terms:
                scanned = scan_chain(self._store, chain, [((term,), scope) for term in terms], self._checkpoint)
                hits += (hit for _position, hit in scanned)
        return sorted({(hit.message_id, hit.piece): hit for hit in hits}.values(), key=lambda hit: hit.message_id)

    def near_spellings(self, term: Term, most: int = 3) -> list[str]:
        """Words like `term` that really occur. The vocabulary alone could offer deleted text."""
        from difflib import get_close_matches

        word = term.text
        if self._reader is None or len(word) < 3 or term.tokens != [word]:
            return []
        counts: dict[str, int] = {}
        for initial in dict.fromkeys(word[:2]):
            counts |= self._reader.vocabulary(initial, _SUGGESTION_SHARDS)
        similar = [other for other in counts if abs(len(other) - len(word)) <= 2 and other != word]
        close = get_close_matches(word, similar, n=most * 2, cutoff=0.72)
        shards = self._shards()[0]
        return [other for other in close if any(self._indexed(((Term(other),), Scope()), shards, None, None))][:most]


@contextmanager
def open_search(
    store: Store, catalogue: Catalogue, index: TextIndex | None, checkpoint: Checkpoint
) -> Iterator[Search]:
    if index is None:
        yield Search(store, catalogue, None, None, checkpoint)
        return
    with index.file.transaction() as connection:
        backlog = index.backlog(catalogue, connection)
        search = Search(
            store, catalogue, IndexReader(store, connection, index.engine, checkpoint), backlog.outdated, checkpoint
        )
        search.ignore_chains(backlog.gone)
        yield search
