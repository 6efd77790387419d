"""Declaring the arguments that several commands take, and reading the session or query that they name."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from typing import NamedTuple

from hermes_tui.api.across import admitted, holder_of
from hermes_tui.api.archive import Archive, Family, NoSession
from hermes_tui.cli.output import tell
from hermes_tui.errors import UsageError
from hermes_tui.query.language import DATE_FILTERS, Query, parse_query, unreadable_filter
from hermes_tui.text.i18n import N_, _

SESSION_HELP = N_("an id, the start of an id, or a title")


class Subject(NamedTuple):
    """What `stats` or `activity` is asked about: a query, and perhaps one conversation."""

    archives: list[Archive]
    query: Query
    family: Family | None = None

    @property
    def conversation(self) -> str | None:
        return self.family and self.family.conversation.id


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise ArgumentTypeError(_("give a whole number, zero or more"))
    return int(text)


def add_flag(command: _ActionsContainer, flag: str, about: str) -> None:
    command.add_argument(flag, action="store_true", help=about)


def add_json(command: _ActionsContainer) -> None:
    add_flag(command, "--json", _("print JSON"))


def add_all_profiles(command: ArgumentParser) -> None:
    add_flag(command, "--all-profiles", _("cover every profile of every agent and machine"))


def add_query(command: ArgumentParser) -> None:
    command.add_argument("--query", help=_("cover every conversation that matches this query"))


def add_listing_options(command: ArgumentParser, limit: int = 50) -> None:
    about = _("print at most N results (default: %(default)s; 0 for all)")
    command.add_argument("--limit", type=whole_number, default=limit, metavar="N", help=about)
    add_json(command)


def describe_actions(command: ArgumentParser, default: str, actions: dict[str, str]) -> None:
    """Add to a command's help what it does by default, and a line for each of its actions."""
    lines = [f"  {name:22}{about}" for name, about in actions.items()]
    command.description = "\n".join([command.description or "", "", default, "", _("actions:"), *lines])


def add_subject(command: ArgumentParser, only_help: str) -> None:
    about = _("an id, the start of an id or a title; any other words are a query")
    command.add_argument("words", nargs="*", metavar="SESSION|QUERY", help=about)
    add_query(command)
    extent = command.add_mutually_exclusive_group()
    add_flag(extent, "--only", only_help)
    add_flag(extent, "--whole", _("cover the whole of each conversation that matches"))


def dated_query(*texts: str | None) -> Query:
    """Parse the texts as one query, and refuse a mistyped date, which would look as if nothing had happened."""
    query = parse_query(" ".join(filter(None, texts)))
    for term in query.terms:
        if (key := unreadable_filter(term.text)) in DATE_FILTERS:
            message = _("“{filter}” is not understood. Try {example}.")
            raise UsageError(message.format(filter=term.text, example=f"{key}:last-week"))
    return query


def subject_of(archives: list[Archive], options: Namespace) -> Subject:
    """Take the words as a session's name if there is such a session, and otherwise as a part of the query."""
    words, query = " ".join(options.words), dated_query(options.query)
    if not options.words:
        return Subject(archives, query)
    try:
        holder, family, _named = holder_of(admitted(archives, query), words)
    except NoSession:
        if not words.strip():  # A script's empty variable must not stand for everything.
            raise
        query = dated_query(words, options.query)
        if not query.filters:
            tell(_("No session has that name, so it is taken as a query."))
        return Subject(archives, query)
    return Subject([holder], query, family)
