"""Search, as the app and the commands use it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.selection import filter_condition
from hermes_tui.errors import Checkpoint
from hermes_tui.history.records import Conversation
from hermes_tui.index.catalogue import Condition, among
from hermes_tui.index.matching import Hit, texts_of
from hermes_tui.index.query import Query, unreadable_filter
from hermes_tui.index.ranking import Match
from hermes_tui.index.search import Found, Search, open_search
from hermes_tui.index.snippets import Snippet, make_snippet
from hermes_tui.index.terms import Term
from hermes_tui.text.i18n import _, ngettext

_EXAMPLE_VALUES = {"cost": ">1", "tokens": ">500k", "is": "pinned", "role": "user"}


class Advice(NamedTuple):
    """A way out of an empty result: replace `old` in the query with `new`."""

    text: str
    old: str
    new: str


class Searcher:
    def __init__(self, archive: Archive, checkpoint: Checkpoint = lambda: None) -> None:
        self._archive = archive
        self._checkpoint = checkpoint

    def _open(self, *, patient: bool = True) -> AbstractContextManager[Search]:
        archive = self._archive
        return open_search(archive.store, archive.catalogue, archive.index, self._checkpoint, patient=patient)

    def find(self, query: Query, early_page: Callable[[Found], None] | None = None) -> Found:
        """With `early_page` the search is for a person who is waiting: it reports early and skips a large backlog."""

        def run() -> Found:
            where = filter_condition(self._archive, query, self._checkpoint)
            with self._open(patient=not early_page) as search:
                for found in search.run(query, where, early_pages=bool(early_page), patient=not early_page):
                    if early_page and not found.final:
                        early_page(found)
            return found

        return self._archive.cached(run)

    def condition(self, query: Query) -> Condition:
        """Everything that a query matches, text or not."""
        if query.has_text:
            return among([match.id for match in self.find(query).matches])
        return self._archive.cached(lambda: filter_condition(self._archive, query, self._checkpoint))

    def hits(self, query: Query, conversation_ids: Sequence[str]) -> list[Hit]:
        def run() -> list[Hit]:
            with self._open() as search:
                return search.every_hit(query, conversation_ids)

        return self._archive.cached(run) if query.required else []

    def snippet(self, query: Query, match: Match, conversation: Conversation) -> Snippet | None:
        """Made from the database, never from the index. None means that the text was changed under the index."""
        for hit in match.hits:
            for _hit, text in texts_of(self._archive.store, [hit]):
                if found := make_snippet(hit.message_id, text, query.terms):
                    return found
        if not query.required:
            return Snippet(None, self._archive.preview(conversation), [])
        sessions = self._archive.store.sessions.by_id(conversation.chain + conversation.subagents)
        for title in filter(None, (conversation.title, *(session.title for session in sessions))):
            if found := make_snippet(None, title, query.terms):
                return found
        return None

    def distrust(self, conversation_ids: Sequence[str]) -> None:
        if index := self._archive.index:
            self._archive.cached(lambda: index.distrust(conversation_ids) if self._archive.index else None)

    def advice(self, query: Query) -> list[Advice]:
        """For a query that found nothing: the filter that hid results, and near spellings."""
        advice = []
        for term in query.terms:
            if key := unreadable_filter(term.text):
                example = f"{key}:{_EXAMPLE_VALUES.get(key, '2w')}"
                text = _("“{filter}” is not understood. Try {example}.").format(filter=term.text, example=example)
                advice.append(Advice(text, term.text, example))
        for dropped in query.filters:
            rest = query._replace(filters=tuple(each for each in query.filters if each is not dropped))
            if not rest.is_empty and (count := len(self._quick(rest))):
                found = ngettext("{n} conversation", "{n} conversations", count)
                text = _("Without {filter}: {found}").format(filter=dropped.written, found=found)
                advice.append(Advice(text, dropped.written, ""))
        for term in query.terms if not advice else ():
            if term.exact and not self._occurs(term):
                for word in self._near_spellings(term):
                    advice.append(Advice(_("Did you mean “{name}”?").format(name=word), term.text, word))
        return advice

    def _occurs(self, term: Term) -> bool:
        def run() -> bool:
            with self._open(patient=False) as search:
                pages = search.run(Query(required=((term,),)), Condition(), early_pages=True, patient=False)
                return any(page.matches for page in pages)

        return self._archive.cached(run)

    def _near_spellings(self, term: Term) -> list[str]:
        def run() -> list[str]:
            with self._open() as search:
                return search.near_spellings(term)

        return self._archive.cached(run)

    def _quick(self, query: Query) -> list[Match]:
        return self.find(query, lambda found: None).matches
