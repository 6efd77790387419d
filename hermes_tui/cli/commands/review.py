"""`review`."""

import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from datetime import date

from hermes_tui.api.review import ReviewPeriod, period_in, review_of
from hermes_tui.cli.arguments import add_all_profiles
from hermes_tui.cli.opening import opened_all
from hermes_tui.cli.output import progress_bar
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError
from hermes_tui.export.review import review_markdown
from hermes_tui.query.language import parse_query, unreadable_filter
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("words", nargs="*", metavar="QUERY", help=_("on: names the period; this week by default"))
    command.add_argument("--query", help=_("every conversation that this query matches"))
    about = _("mask keys, tokens and passwords, which is the default")
    command.add_argument("--redact", action=BooleanOptionalAction, help=about)
    add_all_profiles(command)


def run(options: Namespace, settings: Settings) -> None:
    period, query = period_in(parse_query(" ".join([*options.words, options.query or ""])))
    for term in query.terms:
        if unreadable_filter(term.text) == "on":  # Or else it would report that nothing happened this week.
            message = _("“{filter}” is not understood. Try {example}.")
            raise UsageError(message.format(filter=term.text, example="on:last-week"))
    with opened_all(options) as archives:
        with progress_bar(_("Indexing")) as progress:
            for archive in archives:
                archive.update_index(progress)
        review = review_of(archives, query, period or ReviewPeriod.week_of(date.today()))
        sys.stdout.write(review_markdown(review, redact=options.redact is not False))
