"""Suggests ways out of an empty result."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.search import Searcher
from hermes_tui.errors import CancelCheck, never_cancelled
from hermes_tui.query.language import ROLES, STATES, Query, unreadable_filter
from hermes_tui.query.terms import Term
from hermes_tui.text.i18n import _, ngettext

_EXAMPLE_VALUES = {"cost": ">1", "tokens": ">500k"}
_CHOICES = {"is": STATES, "role": ROLES}
_SPELLINGS_TRIED = 4
_SHORT_WORD, _LONG_WORD = 4, 7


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
    """Name the filter that hid a query's results, or a spelling with which it finds something."""
    searcher = Searcher(archive, check_cancelled)
    advice = [_filter_advice(key, term.text) for term in query.terms if (key := unreadable_filter(term.text))]
    for dropped in query.filters:
        rest = query._replace(filters=tuple(each for each in query.filters if each is not dropped))
        if not rest.is_empty and (count := len(searcher.find(rest, early_page=lambda page: None).matches)):
            found = ngettext("{n} conversation", "{n} conversations", count)
            text = _("Without {filter}: {found}").format(filter=dropped.written, found=found)
            advice.append(Advice(text, dropped.written, ""))
    return advice or list(_spelling_advice(archive, searcher, query, check_cancelled))


def _filter_advice(key: str, written: str) -> Advice:
    """Suggest the value that is close to the one written, or else list those that the filter takes."""
    value = _EXAMPLE_VALUES.get(key, "2w")
    if choices := _CHOICES.get(key):
        if not (close := get_close_matches(written.partition(":")[2], choices, 1, cutoff=0.7)):
            text = _("“{filter}” is not understood. The choices are: {choices}.")
            return Advice(text.format(filter=written, choices=", ".join(choices)), written, "")
        (value,) = close
    text = _("“{filter}” is not understood. Try {example}.").format(filter=written, example=f"{key}:{value}")
    return Advice(text, written, f"{key}:{value}")


def _spelling_advice(
    archive: Archive, searcher: Searcher, query: Query, check_cancelled: CancelCheck
) -> Iterator[Advice]:
    """Correct the one unknown word. Several are more likely a description than a typo."""
    from hermes_tui.index.recall.vocabulary import open_vocabulary
    from hermes_tui.index.text.fts import best_engine

    unknown = list(islice((term for term in query.terms if term.exact and not searcher.occurs(term)), 2))
    if len(unknown) != 1 or best_engine() is None or unknown[0].tokens != [typed := unknown[0].text]:
        return

    def corrections() -> list[str]:
        with open_vocabulary(archive.catalogue, check_cancelled) as words:
            return words.corrections(typed)[:_SPELLINGS_TRIED]

    for word in archive.run(corrections):
        # In a short word, a typo that changes the first letter more likely makes another word.
        if (
            len(typed) >= _LONG_WORD
            or sorted(word) == sorted(typed)
            or (word[0] == typed[0] and len(word) > _SHORT_WORD)
        ):
            required = tuple(
                tuple(Term(word) if term in unknown else term for term in group) for group in query.required
            )
            if searcher.find(query._replace(required=required), early_page=lambda page: None).matches:
                yield Advice(_("Did you mean “{name}”?").format(name=word), typed, word)
                return
