"""`list` prints the conversations that some filters leave, the latest first."""

from argparse import ArgumentParser, Namespace
from typing import get_args

from hermes_tui.api.listing import list_completely
from hermes_tui.api.results import ListRequest
from hermes_tui.cli.conversations import advise, print_conversations
from hermes_tui.cli.options import add_all_profiles, add_listing_options, opened_all
from hermes_tui.cli.output import print_json, progress_bar, tell
from hermes_tui.config.settings import Settings
from hermes_tui.query.language import Order, parse_query
from hermes_tui.text.i18n import _, ngettext


def add_arguments(command: ArgumentParser) -> None:
    about = _("such as {examples}").format(examples="source:cli model:gpt after:2w before:2026-08 tag:work is:pinned")
    command.add_argument("words", nargs="*", metavar="FILTERS", help=about)
    command.add_argument("--all", action="store_true", help=_("also archived, hidden and automated conversations"))
    command.add_argument(
        "--sort", choices=get_args(Order), default="activity", help=_("the order; %(default)s by default")
    )
    add_all_profiles(command)
    add_listing_options(command)


def _left_out(count: int) -> str:
    return ngettext(
        "{n} archived, hidden or automated conversation was left out; --all shows it.",
        "{n} archived, hidden or automated conversations were left out; --all shows them.",
        count,
    )


def run(options: Namespace, settings: Settings) -> None:
    query = parse_query(" ".join(options.words))
    request = ListRequest(
        query, order=options.sort, everything=options.all, limit=options.limit or None, with_trash=True
    )
    with opened_all(options) as archives:
        with progress_bar(_("Indexing")) as progress:
            rows, left_out = list_completely(archives, request, progress)
        if options.json:
            from hermes_tui.api.public_json import list_json  # It brings in Hermes' pruning settings.

            print_json(list_json(rows))
        else:
            print_conversations(rows, labelled=options.all_profiles)
        if left_out:
            tell(_left_out(left_out))
        elif archives and not rows and not options.json and not query.is_empty:
            advise(archives[0], query)
