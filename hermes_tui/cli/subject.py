"""What `stats` and `activity` are asked about: a session, a query, or both."""

from argparse import ArgumentParser, Namespace
from typing import NamedTuple

from hermes_tui.api.across import admitted, holder_of
from hermes_tui.api.archive import Archive, Family, NoSession
from hermes_tui.cli.output import tell
from hermes_tui.errors import UsageError
from hermes_tui.query.language import DATE_FILTERS, Query, parse_query, unreadable_filter
from hermes_tui.text.i18n import _


class Subject(NamedTuple):
    archives: list[Archive]
    query: Query
    family: Family | None = None

    @property
    def conversation(self) -> str | None:
        return self.family and self.family.conversation.id


def add_subject(command: ArgumentParser, only_help: str) -> None:
    command.add_argument(
        "words", nargs="*", metavar="SESSION|QUERY", help=_("an id, the start of an id or a title; otherwise a query")
    )
    command.add_argument("--query", help=_("every conversation that this query matches"))
    extent = command.add_mutually_exclusive_group()
    extent.add_argument("--only", action="store_true", help=only_help)
    extent.add_argument("--whole", action="store_true", help=_("all of each conversation that matches"))


def _query(*texts: str) -> Query:
    query = parse_query(" ".join(filter(None, texts)))
    for term in query.terms:
        if (key := unreadable_filter(term.text)) in DATE_FILTERS:  # Or else the answer would be that nothing happened.
            message = _("“{filter}” is not understood. Try {example}.")
            raise UsageError(message.format(filter=term.text, example=f"{key}:last-week"))
    return query


def subject_of(archives: list[Archive], options: Namespace) -> Subject:
    """The words are a session's name if there is such a session, and otherwise a part of the query."""
    words = " ".join(options.words)
    if not options.words:
        return Subject(archives, _query(options.query))
    try:
        holder, family, _named = holder_of(admitted(archives, _query(options.query)), words)
    except NoSession:
        if not words.strip():  # A script's empty variable must not stand for everything.
            raise
        query = _query(words, options.query)
        if not query.filters:
            tell(_("No session has that name, so it is taken as a query."))
        return Subject(archives, query)
    return Subject([holder], _query(options.query), family)
