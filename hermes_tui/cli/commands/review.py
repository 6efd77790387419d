"""`review`."""

import sys
from argparse import ArgumentParser, Namespace
from datetime import date

from hermes_tui.api.indexing import update_index
from hermes_tui.api.masking import Masking
from hermes_tui.api.review import ReviewPeriod, period_in, review_of
from hermes_tui.cli.opening import opened
from hermes_tui.cli.output import progress_bar
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError
from hermes_tui.export.review import review_markdown
from hermes_tui.query.language import parse_query, unreadable_filter
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("words", nargs="*", metavar="QUERY", help=_("on: names the period; this week by default"))
    command.add_argument("--redact", action="store_true", help=_("mask keys, tokens and passwords"))


def run(options: Namespace, settings: Settings) -> None:
    period, query = period_in(parse_query(" ".join(options.words)))
    for term in query.terms:
        if unreadable_filter(term.text) == "on":  # Or else it would report that nothing happened this week.
            message = _("“{filter}” is not understood. Try {example}.")
            raise UsageError(message.format(filter=term.text, example="on:last-week"))
    with opened(options) as archive:
        with progress_bar(_("Indexing")) as progress:
            update_index(archive, progress)
        masking = Masking(archive, on=options.redact)
        review = review_of(archive, query, period or ReviewPeriod.week_of(date.today()))
        if options.redact:
            for key in review.headings:
                masking.learn(review.conversations[key])
            # A heading may be a prompt that was cut, and half a secret no longer looks like one.
            named = (review.conversations[key] for key in review.headings)
            whole = {each.id: masking.text(each.title or archive.first_prompt(each)) or _("(empty)") for each in named}
            review = review._replace(headings=whole)
        sys.stdout.writelines(review_markdown(review, masking.text))
