"""Ways out of an empty result."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.search import Searcher
from hermes_tui.errors import CancelCheck, never_cancelled
from hermes_tui.query.language import Query, unreadable_filter
from hermes_tui.query.terms import Term
from hermes_tui.text.i18n import _, ngettext

_EXAMPLE_VALUES = {"cost": ">1", "tokens": ">500k", "is": "pinned", "role": "user"}
_SPELLINGS_TRIED = 4
_LONG_WORD = 7


class Advice(NamedTuple):
    """A way out of an empty result: replace `old` in the query with `new`."""

    text: str
    old: str
    new: str


def advice_in(
    archives: Sequence[Archive], query: Query, check_cancelled: CancelCheck = never_cancelled
) -> list[Advice]:
    """Give the advice of the first profile that has any."""
    return next(filter(None, (advice_for(each, query, check_cancelled) for each in archives)), [])


def advice_for(archive: Archive, query: Query, check_cancelled: CancelCheck = never_cancelled) -> list[Advice]:
    """For a query that found nothing: the filter that hid results, and a spelling with which it finds something."""
    advice, searcher = [], Searcher(archive, check_cancelled)
    for term in query.terms:
        if key := unreadable_filter(term.text):
            example = f"{key}:{_EXAMPLE_VALUES.get(key, '2w')}"
            text = _("“{filter}” is not understood. Try {example}.").format(filter=term.text, example=example)
            advice.append(Advice(text, term.text, example))
    for dropped in query.filters:
        rest = query._replace(filters=tuple(each for each in query.filters if each is not dropped))
        if not rest.is_empty and (count := len(searcher.find(rest, early_page=lambda page: None).matches)):
            found = ngettext("{n} conversation", "{n} conversations", count)
            text = _("Without {filter}: {found}").format(filter=dropped.written, found=found)
            advice.append(Advice(text, dropped.written, ""))
    return advice or list(_spelling_advice(archive, searcher, query, check_cancelled))


def _spelling_advice(
    archive: Archive, searcher: Searcher, query: Query, check_cancelled: CancelCheck
) -> Iterator[Advice]:
    """Several unknown words are more likely a description than a slip."""
    unknown = list(islice((term for term in query.terms if term.exact and not searcher.occurs(term)), 2))
    for word in _near_spellings(archive, unknown[0], check_cancelled) if len(unknown) == 1 else ():
        if _finds_something(searcher, _respelt(query, unknown[0], Term(word))):
            yield Advice(_("Did you mean “{name}”?").format(name=word), unknown[0].text, word)
            return


def _near_spellings(archive: Archive, term: Term, check_cancelled: CancelCheck) -> list[str]:
    """Words one slip away. In a short word, a slip that changes the first letter more likely makes another word."""
    from hermes_tui.index.recall.vocabulary import open_vocabulary
    from hermes_tui.index.text.fts import best_engine
    from hermes_tui.query.wordforms import REPAIRED_FROM

    def run() -> list[str]:
        if best_engine() is None or term.tokens != [term.text]:
            return []
        with open_vocabulary(archive.catalogue, check_cancelled) as words:
            return words.corrections(term.text)[:_SPELLINGS_TRIED]

    word = term.text
    return [
        other
        for other in archive.run(run)
        if len(word) >= _LONG_WORD
        or sorted(other) == sorted(word)
        or (other[0] == word[0] and len(other) > REPAIRED_FROM)
    ]


def _respelt(query: Query, old: Term, new: Term) -> Query:
    return query._replace(
        required=tuple(tuple(new if term == old else term for term in group) for group in query.required)
    )


def _finds_something(searcher: Searcher, query: Query) -> bool:
    return bool(searcher.find(query, early_page=lambda page: None).matches)
