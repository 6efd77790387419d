"""Searching one profile or several, and making the snippets of what was found."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from math import inf
from operator import attrgetter

from hermes_tui.api.archive import Archive
from hermes_tui.api.filters import TrashRule, asks_for_trash, filter_condition, prepare_for, repeated_in
from hermes_tui.api.results import ConversationKey, ListRequest, ResultRow, Results
from hermes_tui.errors import CancelCheck, ReportProgress, never_cancelled, unreported
from hermes_tui.index.catalogue import NOTHING, Condition, among
from hermes_tui.index.text.lookup import Found, Lookup, open_lookup
from hermes_tui.index.text.matching import messages_of
from hermes_tui.model.records import Conversation
from hermes_tui.query.language import Query
from hermes_tui.query.snippets import Snippet, make_snippet
from hermes_tui.query.terms import Hit, Match, Term


class Searcher:
    """Runs queries in one profile."""

    def __init__(
        self, archive: Archive, check_cancelled: CancelCheck = never_cancelled, trash: TrashRule = "hidden"
    ) -> None:
        self._archive = archive
        self._check_cancelled = check_cancelled
        self._trash = trash

    def _open(self, query: Query) -> AbstractContextManager[Lookup]:
        in_trash = self._trash == "on request" and asks_for_trash(query)
        return open_lookup(self._archive.records, self._archive.catalogue, self._check_cancelled, scanning=in_trash)

    def find(
        self,
        query: Query,
        early_page: Callable[[Found], None] | None = None,
        limit: int | None = None,
        without: Condition = NOTHING,
    ) -> Found:
        """Find and rank the conversations that match.

        With `early_page`, for someone who is typing, it reports the newest first and does not wait for the index.
        """

        def run() -> Found:
            self._archive.text_index(self._check_cancelled, wait=not early_page)
            where = filter_condition(self._archive, query, self._check_cancelled, self._trash)
            with self._open(query) as lookup:
                for found in lookup.run(
                    query, where if without == NOTHING else where & ~without, early_pages=bool(early_page), limit=limit
                ):
                    if early_page and not found.final:
                        early_page(found)
            return self._with_named(found, query, where & ~without)

        return self._archive.run(run)

    def _with_named(self, found: Found, query: Query, where: Condition) -> Found:
        """Put first the conversation whose id is all that was typed."""
        if len(query.terms) != 1 or query.excluded:
            return found
        named = {
            key: Match((True, True, True, inf), last_active, key, surface, ())
            for key, last_active, surface in self._archive.catalogue.with_session(query.terms[0].text, where)
        }
        return found._replace(matches=[*named.values(), *(each for each in found.matches if each.id not in named)])

    def hits(self, query: Query, conversation_ids: Sequence[str]) -> list[Hit]:
        """List each message of these conversations that holds a term."""

        def run() -> list[Hit]:
            with self._open(query) as lookup:
                return lookup.every_hit(query, conversation_ids)

        return self._archive.run(run) if query.required else []

    def occurs(self, term: Term) -> bool:
        """Whether any conversation outside the trash holds a term."""

        def run() -> bool:
            with self._open(Query()) as lookup:
                pages = lookup.run(Query(required=((term,),)), Condition("NOT deleted"), early_pages=True)
                return any(page.matches for page in pages)

        return self._archive.run(run)


class VerifiedResults(Results):
    """Results whose snippets are compared with the agent's files before they are shown."""

    def load(
        self, start: int = 0, stop: int | None = None, check_cancelled: CancelCheck = never_cancelled
    ) -> list[ResultRow]:
        new = [key for key in self.keys[max(0, start) : stop] if key not in self.rows]
        for archive in {key.archive for key in new}:
            hits = (hit for key in new if key.archive is archive for hit in self.matches[key].hits)
            archive.syncer.compare_messages([hit.message_id for hit in hits])
        return super().load(start, stop, check_cancelled)


class _SearchResults(VerifiedResults):
    def _snippet(self, archive: Archive, conversation: Conversation) -> Snippet | None:
        """Make a row's snippet from the archive. None if the text has gone since it was indexed."""
        query = self.request.query
        match = self.matches[ConversationKey(archive, conversation.id)]
        for hit in match.hits:
            for _hit, message, text in messages_of(archive.records, [hit]):
                if found := make_snippet(hit.message_id, text, query.terms, message=message):
                    return found
        if not query.required or match.is_by_id:
            return Snippet(None, archive.preview(conversation), [])
        sessions = archive.records.sessions(conversation.chain + conversation.subagents).values()
        for title in filter(None, (conversation.title, *(session.title for session in sessions))):
            if found := make_snippet(None, title, query.terms):
                return found
        return None


def search(
    archives: Sequence[Archive],
    request: ListRequest,
    check_cancelled: CancelCheck = never_cancelled,
    early_page: Callable[[Results], None] | None = None,
) -> Results:
    """Search these profiles' index as it is. With `early_page`, report the first results while the rest is found."""
    started = time.perf_counter()

    def merged(earlier: Results, archive: Archive, found: Found) -> Results:
        matches = earlier.matches | {ConversationKey(archive, match.id): match for match in found.matches}
        if request.newest_first or earlier.matches:
            order = attrgetter("last_active") if request.newest_first else attrgetter("rank", "last_active")
            matches = dict(sorted(matches.items(), key=lambda each: order(each[1]), reverse=True))
        results = _SearchResults(request, final=found.final)
        results.matches = matches
        results.index_is_behind = earlier.index_is_behind or (bool(early_page) and archive.is_indexing())
        results.found = earlier.found + len(found.matches) + found.left_off
        results.counts.update(match.surface for match in matches.values())
        results.keys = [key for key, match in matches.items() if request.source in ("", match.surface)][: request.limit]
        results.seconds = time.perf_counter() - started
        return results

    def report(earlier: Results, archive: Archive, found: Found) -> None:
        if early_page and (page := merged(earlier, archive, found)).keys:
            early_page(page)

    results, limit = Results(request), None if request.newest_first or request.source else request.limit
    for archive, repeated in repeated_in(archives, request.query).items():
        early = partial(report, results, archive) if early_page else None
        results = merged(
            results,
            archive,
            Searcher(archive, check_cancelled, request.trash).find(request.query, early, limit, among(repeated)),
        )
    results.total = sum(archive.size() for archive in archives)
    return results


def sync_and_search(
    archives: Sequence[Archive], request: ListRequest, progress: ReportProgress = unreported
) -> Results:
    """Sync, search and load the rows. Those whose text has changed since it was indexed are left out."""
    for _attempt in range(2):
        for archive in archives:
            prepare_for(archive, request.query, progress)
        results = search(archives, request)
        if not (stale := {row.key for row in results.load() if not row.snippet}):
            break
    results.keys = [key for key in results.keys if key not in stale]
    results.found -= len(stale)
    return results


def hits_in(
    keys: Sequence[ConversationKey], query: Query, check_cancelled: CancelCheck = never_cancelled
) -> dict[ConversationKey, list[Hit]]:
    """List each message of these conversations that holds a term, in the order of their ids."""
    found: dict[ConversationKey, list[Hit]] = {key: [] for key in keys}
    for archive in {key.archive for key in keys}:
        own = {key.id: found[key] for key in keys if key.archive is archive}
        for hit in Searcher(archive, check_cancelled, "on request").hits(query, [*own]):
            own[hit.conversation].append(hit)
    return found
