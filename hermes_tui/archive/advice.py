"""Ways out of an empty result."""

from typing import NamedTuple

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.search import Searcher
from hermes_tui.errors import Checkpoint, never_superseded
from hermes_tui.query.language import Query, unreadable_filter
from hermes_tui.text.i18n import _, ngettext

_EXAMPLE_VALUES = {"cost": ">1", "tokens": ">500k", "is": "pinned", "role": "user"}


class Advice(NamedTuple):
    """A way out of an empty result: replace `old` in the query with `new`."""

    text: str
    old: str
    new: str


def advice_for(archive: Archive, query: Query, checkpoint: Checkpoint = never_superseded) -> list[Advice]:
    """For a query that found nothing: the filter that hid results, and near spellings."""
    advice, searcher = [], Searcher(archive, checkpoint)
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
    for term in query.terms if not advice else ():
        if term.exact and not searcher.occurs(term):
            for word in searcher.near_spellings(term):
                advice.append(Advice(_("Did you mean “{name}”?").format(name=word), term.text, word))
    return advice
