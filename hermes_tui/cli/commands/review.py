"""`review` prints a week or another period in review, as Markdown."""

import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from datetime import date

from hermes_tui.api.review import period_in, review_of
from hermes_tui.cli.options import add_all_profiles, opened_all
from hermes_tui.cli.output import progress_bar
from hermes_tui.config.settings import Settings
from hermes_tui.export.review import review_markdown
from hermes_tui.query.language import dated_query
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "words", nargs="*", metavar="QUERY", help=_("filters; dates choose the period (default: this week)")
    )
    command.add_argument("--query", help=_("the same as QUERY"))
    about = _("mask keys and passwords (the default), or leave them whole")
    command.add_argument("--redact", action=BooleanOptionalAction, help=about)
    add_all_profiles(command)


def run(options: Namespace, settings: Settings) -> None:
    period, query = period_in(dated_query(*options.words, options.query), date.today())
    with opened_all(options) as archives:
        with progress_bar(_("Indexing")) as progress:
            for archive in archives:
                archive.update_index(progress)
        review = review_of(archives, query, period)
        sys.stdout.write(review_markdown(review, redact=options.redact is not False))
